"""Options that several commands share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from leapp_build.errors import UsageError
from leapp_build.ir.verdict import Tolerance

if TYPE_CHECKING:
    from leapp_build.manifest.model import Manifest


def add_project_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--file", type=Path, help="the manifest (default: leapp.yaml, here or in a folder above)")
    parser.add_argument(
        "--set", action="append", default=[], type=assignment, metavar="NAME=VALUE", help="give a variable a value"
    )


def add_target_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="PIPELINE[/NODE]", help="only these (default: every pipeline)")
    add_project_options(parser)
    parser.add_argument("--cache", metavar="URL", help="a shared cache: a folder or a URL (also LEAPP_CACHE)")


def add_work_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j", "--jobs", type=positive, default=0, metavar="N", help="tasks at once (default: the cores)"
    )
    parser.add_argument("-k", "--keep-going", action="store_true", help="after a failure, build what does not need it")
    parser.add_argument("--locked", action="store_true", help="fail if an interface differs from leapp.lock")
    parser.add_argument("--cache-read-only", action="store_true", help="take from the shared cache, and add nothing")


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=Path, metavar="SPEC", help="a bundle's spec, or its folder")
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="threads for each model (default: 1)")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    parser.add_argument(
        "--provider",
        action="append",
        dest="providers",
        metavar="NAME",
        help="an ONNX Runtime execution provider, in place of the device's; repeat it in order of preference",
    )
    parser.add_argument("--engine", choices=["c"], help="compile and run the bundle's C, in place of its model files")
    parser.add_argument("--json", action="store_true", help="print the result to stdout as one JSON object")


def add_tolerance_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: 0.001, more in half precision)")
    parser.add_argument("--atol", type=float, help="absolute tolerance (default: 1e-05, more in half precision)")


def tolerance_of(args: argparse.Namespace) -> Tolerance:
    if not all(each is None or 0 <= each < math.inf for each in (args.rtol, args.atol)):
        raise UsageError("--rtol and --atol must be finite and not negative")
    return Tolerance.given(args.rtol, args.atol)


def manifest_file(args: argparse.Namespace) -> Path:
    from leapp_build.manifest.load import find_manifest

    return find_manifest(args.file or Path())


def load_project(
    args: argparse.Namespace, *, memo: bool = False, on_glob: Callable[[str], None] | None = None
) -> Manifest:
    """With `memo`, a leapp.yaml that has passed the schema is noted in `.leapp/` and not checked again."""
    from leapp_build.engine.store.local import FORMAT, STATE_FOLDER
    from leapp_build.manifest.load import load_manifest

    path = manifest_file(args)
    folder = path.parent / STATE_FOLDER / FORMAT / "manifests" if memo else None
    return load_manifest(path, variables=dict(args.set), memo=folder, on_glob=on_glob)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"`{text}` should be NAME=VALUE")
    return name, value


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` should be a whole number from 1 up")
    return int(text)
