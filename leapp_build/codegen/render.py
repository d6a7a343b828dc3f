"""Fills in the templates of templates/codegen/."""

from __future__ import annotations

import functools
import math
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from leapp_build.codegen import text
from leapp_build.codegen.c.program import Program
from leapp_build.codegen.interface import Interface
from leapp_build.codegen.models import OnnxFile
from leapp_build.codegen.selftest import SelfTest
from leapp_build.errors import ExportError
from leapp_build.resources import TEMPLATES
from leapp_build.runtime.checksums import file_digests

Sources = dict[str, str]
"""The text of each file, by its name."""
HARNESS = "leapp-harness.c"


def c_sources(api: Interface, program: Program, selftest: SelfTest | None) -> Sources:
    files = {f"{api.stem}.h": "c.h", f"{api.stem}.c": "c.c", "example.c": "c.example", "CMakeLists.txt": "c.cmake"}
    return _render(files | {HARNESS: "harness.c"}, api=api, program=program, selftest=selftest)


def cpp_sources(api: Interface, selftest: SelfTest, folder: Path) -> Sources:
    """`folder` is where they will lie, from which the example finds the bundle."""
    bundle = Path(os.path.relpath(api.spec.path.parent.resolve(), folder.resolve())).as_posix()
    files = {f"{api.stem}.hpp": "cpp.hpp", f"{api.stem}.cpp": "cpp.cpp", "example.cpp": "cpp.example"}
    context = {"api": api, "selftest": selftest, "models": list(_cpp_models(api)), "sha256": _sha256_tables()}
    return _render(files | {"CMakeLists.txt": "cpp.cmake"}, bundle=bundle, **context)


def write_sources(sources: Sources, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in sources.items():
        (folder / name).write_bytes(content.encode("ascii"))


def _cpp_models(api: Interface) -> Iterator[dict[str, Any]]:
    for call in api.calls:
        saved = api.spec.models[call.node.name]
        file = OnnxFile.read(saved.files[0].path, call.node)
        if file.takes_weights:
            problem = f"the model of `{call.node.name}` takes inputs that are not its ports"
            raise ExportError(problem, hint="turn `weights_as_inputs` off")
        # A prebuilt model that stays outside the bundle may lie elsewhere while the bundle is built.
        published = Path(str(saved.parameters["model_path"])).parent
        checksums = {
            (published / os.path.relpath(path, file.path.parent)).as_posix(): file_digests(path, "sha256")[0]
            for path in file.files
        }
        yield {"inputs": file.inputs, "outputs": file.outputs, "checksums": checksums}


def _sha256_tables() -> dict[str, list[str]]:
    """The first bits of the fractions of the primes' square and cube roots."""
    primes = [n for n in range(2, 312) if all(n % d for d in range(2, n))]
    roots = {"start": map(math.sqrt, primes[:8]), "rounds": (n ** (1 / 3) for n in primes)}
    return {name: [f"0x{int(root % 1 * 2**32):08x}" for root in each] for name, each in roots.items()}


def _render(templates: Mapping[str, str], **context: Any) -> Sources:
    return {name: _environment().get_template(f"{each}.j2").render(context) for name, each in templates.items()}


def _wrapped(line: str) -> str:
    """Breaks a long call or signature after its commas."""
    indent = " " * (len(line) - len(line.lstrip()) + 8)
    pieces = line.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(pieces, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines).replace("\0", " ")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=text.comment, string=text.string, literal=text.literal, wrapped=_wrapped)
    environment.filters.update(initializer=text.initializer, c_type=text.C_TYPES.__getitem__)
    return environment
