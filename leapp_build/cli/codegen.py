"""Turn a bundle of ONNX models into C, or into a C++ class over ONNX Runtime.

It needs no project and no torch. The C is compiled and compared with the bundle before it is written.

  leapp codegen build/walk/walk.yaml -o firmware/walk
  leapp codegen build/walk --language cpp --name left_arm -o controller/left_arm
"""

from __future__ import annotations

import argparse
from pathlib import Path

from leapp_build.cli.options import add_tolerance_options, tolerance_of
from leapp_build.cli.terminal import show, status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=Path, metavar="SPEC", help="a bundle's spec, or its folder")
    where = "where the files go (default: a folder named after the language, beside the spec)"
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help=where)
    parser.add_argument("--language", choices=["c", "cpp"], default="c", help="(default: c)")
    parser.add_argument("--name", help="what the files, types and functions are named after (default: the spec)")
    add_tolerance_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.codegen.generate import generate_into
    from leapp_build.runtime.spec import read_spec

    tolerance, spec = tolerance_of(args), read_spec(args.spec)
    show(spec.pipeline.notes)
    folder = args.output or spec.path.parent / args.language
    status("Generated", f"{folder}: {', '.join(generate_into(folder, spec, args.language, args.name, tolerance))}")
    return 0
