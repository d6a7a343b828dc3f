#!/usr/bin/env bash
# Lays out ONNX Runtime for C++ in the environment of PYTHON, where the tests and benchmarks look for it.
# The wheel has the library and no headers, so those come from conda-forge.
# Usage: tools/onnxruntime-sdk.sh PYTHON
set -euo pipefail
root="$("$1" -c 'import sys; print(sys.prefix)')/onnxruntime"
wheel="$("$1" -c 'import importlib.util as u; print(u.find_spec("onnxruntime").submodule_search_locations[0])')"

rm -rf "$root"
micromamba create --quiet --yes --no-deps --prefix "$root" --channel conda-forge 'onnxruntime-cpp=1.24.2=*_cpu'
rm -r "$root/lib"
mkdir "$root/lib"
ln -s "$wheel"/capi/libonnxruntime.so.* "$root/lib/libonnxruntime.so.1"
ln -s libonnxruntime.so.1 "$root/lib/libonnxruntime.so"
