"""Compiles generated code as strictly as a user might, and runs many ONNX models in one program."""

import resource
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import yaml

from leapp_build.codegen.c.program import Program
from leapp_build.codegen.interface import Interface
from leapp_build.codegen.render import HARNESS, c_sources, write_sources
from leapp_build.runtime.spec import read_spec

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wvla", "-Werror"]
STRICT = ["-std=c99", *WARNINGS]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# For a huge program. It leaves out the checks of pointers, which repeat the address sanitizer's and compile slowly.
QUICK_SANITIZERS = [
    *(*SANITIZERS, "-fno-sanitize=null,alignment,pointer-overflow", "-fsanitize-undefined-trap-on-error"),
    "--param=asan-instrumentation-with-call-threshold=0",
]

# Each port is an allocation of its own, so that the sanitizer sees a step past its end.
DRIVER = """
#include "%(harness)s"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int (*const nodes[])(LeappMemory *, void **) = {%(nodes)s};
static LeappMemory memory;

int main(void)
{
    for (int64_t head[3], size[64]; fread(head, 8, 3, stdin) == 3;) {
        void *ports[64];
        for (int i = 0; i < head[2]; i++) {
            if (!fread(size + i, 8, 1, stdin)) return 1;
            ports[i] = malloc(size[i]);
            if (i < head[1] && size[i] && !fread(ports[i], size[i], 1, stdin)) return 1;
        }
        memset(&memory, 0xff, sizeof memory);
        putchar(nodes[head[0]](&memory, ports));
        for (int i = 0; i < head[2]; i++) {
            if (i >= head[1]) fwrite(ports[i], 1, size[i], stdout);
            free(ports[i]);
        }
    }
    return 0;
}
"""


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(*command, status=0, **options):
    def unlimited():  # The address sanitizer reserves terabytes.
        resource.setrlimit(resource.RLIMIT_DATA, (resource.getrlimit(resource.RLIMIT_DATA)[1],) * 2)

    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, preexec_fn=unlimited, **options)
    assert done.returncode == status, (done.stderr or done.stdout).decode(errors="replace")[:6000]
    return done.stdout


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: list
    outputs: list

    def with_constants(self, places):
        """The inputs at these places become weights."""
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for at in sorted(places, reverse=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(self.inputs[at], model.graph.input[at].name))
            del model.graph.input[at]
        return Case(model, [each for at, each in enumerate(self.inputs) if at not in places], self.outputs)


def bundle_of(folder, cases):
    """With a node for each case, and no edges."""

    def ports(prefix, arrays):
        return [{"name": f"{prefix}{at}", "dtype": a.dtype.name, "shape": list(a.shape)} for at, a in enumerate(arrays)]

    models = {}
    for name, case in cases.items():
        onnx.save(case.model, folder / f"{name}.onnx")
        parameters = {"model_path": f"{name}.onnx", "backend": "onnx"}
        models[name] = {"inputs": ports("in", case.inputs), "outputs": ports("out", case.outputs)}
        models[name]["parameters"] = parameters
    sides = {
        side: {name: [port["name"] for port in model[side]] for name, model in models.items()}
        for side in ("inputs", "outputs")
    }
    (folder / "cases.yaml").write_text(yaml.dump({"models": models, "pipeline": sides}, Dumper=yaml.CSafeDumper))
    return read_spec(folder / "cases.yaml")


def run_cases(folder, cases, *flags, compiler="cc"):
    """For each case, its outputs or else the status that its tick ended with."""
    api = Interface(bundle_of(folder, cases))
    write_sources(c_sources(api, Program(api, {}), None), folder)
    names = [call.node.name for call in api.calls]
    nodes = ", ".join(f"LeappNode{at}" for at in range(len(names)))
    (folder / "driver.c").write_text(DRIVER % {"harness": HARNESS, "nodes": nodes})
    run(compiler, *STRICT, *flags, folder / "driver.c", "-lm", "-o", folder / "driver")

    given = []
    for at, case in enumerate(map(cases.get, names)):
        given.append(np.array([at, len(case.inputs), len(case.inputs) + len(case.outputs)], "int64"))
        given += [part for each in case.inputs for part in (np.int64(each.nbytes), each)]
        given += [np.int64(each.nbytes) for each in case.outputs]
    data, results = memoryview(run(folder / "driver", input=b"".join(each.tobytes() for each in given))), {}
    for name in names:
        status, data, arrays = data[0], data[1:], []
        for each in cases[name].outputs:
            arrays.append(np.frombuffer(data[: each.nbytes], each.dtype).reshape(each.shape))
            data = data[each.nbytes :]
        results[name] = status or arrays
    return results


def differences(cases, results, rtol=1e-3, atol=1e-7):
    """By case. NaN must be where it is expected, and integers must be exact."""
    found = {}
    for name, case in cases.items():
        if isinstance(results[name], int):
            found[name] = f"status {results[name]}"
            continue
        for got, wanted in zip(results[name], case.outputs, strict=True):
            same = np.isclose(got, wanted, rtol, atol, equal_nan=True) if got.dtype.kind == "f" else got == wanted
            if not same.all():
                found[name] = f"{got[~same][:4]}, expected {wanted[~same][:4]}"
    return found
