"""From a bundle to the files of one language. C is compiled and proved on the way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from leapp_build.bundle.assemble import with_local_models
from leapp_build.codegen.c.program import Program
from leapp_build.codegen.engine import CompiledPlan
from leapp_build.codegen.interface import Interface
from leapp_build.codegen.proof import failures_of
from leapp_build.codegen.render import HARNESS, Sources, c_sources, cpp_sources, write_sources
from leapp_build.codegen.selftest import SelfTest
from leapp_build.errors import Diagnostic, UsageError, ValidationError
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Origin
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.runtime.checksums import SUMS_FILE, parse_sums
from leapp_build.runtime.spec import Spec, read_spec

_MARK = b"leapp-build generated this file"


@dataclass(frozen=True)
class Traced:
    """What a build knows beyond the bundle, by node."""

    parts: Mapping[str, Part] = field(default_factory=dict)
    tolerances: Mapping[str, Tolerances] = field(default_factory=dict)
    origins: Mapping[str, Sequence[Origin]] = field(default_factory=dict)
    """Of the nodes whose files we exported."""


def generate_into(folder: Path, spec: Spec, language: str, name: str | None, tolerance: Tolerance) -> list[str]:
    """For a finished bundle. Returns the names of the files, and writes none unless all is well."""
    for file in spec.run_files:
        file.check()
    sources, failures = _generate(Interface(spec, name), language, folder, Traced(), tolerance)
    if failures:
        raise ValidationError(*failures)
    sums = folder.resolve().parent / SUMS_FILE
    published = {name for _, name, _ in parse_sums(sums.read_text("utf-8", "replace"))} if sums.is_file() else set()
    for path in filter(Path.exists, (folder / each for each in sources)):
        if f"{folder.resolve().name}/{path.name}" in published:
            problem = f"{path} is part of a bundle, which would fail its checksums if it changed"
            raise UsageError(problem, hint="use that code, or give `-o` a folder outside the bundle")
        if _MARK not in path.read_bytes()[:1000]:
            hint = "give `-o` a folder of its own, or move that file"
            raise UsageError(f"the code would overwrite {path}, which leapp did not write", hint=hint)
    write_sources(sources, folder)
    return list(sources)


def add_to_bundle(path: Path, languages: Sequence[str], traced: Traced) -> list[Diagnostic]:
    """For the spec of a bundle that is being built. Returns where the code fails to compute what it should."""
    spec = read_spec(path)
    outside = {name: part for name, part in traced.parts.items() if part.model.external}
    moved = with_local_models(replace(spec, models={name: spec.models[name] for name in outside}), outside, path.parent)
    api, failures = Interface(replace(spec, models={**spec.models, **moved.models})), []
    for language in languages:
        sources, found = _generate(api, language, path.parent / language, traced, Tolerance())
        write_sources(sources, path.parent / language)
        failures += found
    return failures


def _generate(
    api: Interface, language: str, folder: Path, traced: Traced, default: Tolerance
) -> tuple[Sources, list[Diagnostic]]:
    spec, limits = api.spec, {each.key: default for each in api.made}
    for node, part in traced.parts.items():
        limits |= {f"{node}/{saved}": traced.tolerances[node].of(port) for port, saved in part.model.outputs.items()}
    if language == "cpp":
        return cpp_sources(api, SelfTest.of(spec, limits), folder), []
    program = Program(api, traced.origins)
    selftest = SelfTest.of(spec, limits)
    sources = c_sources(api, program, selftest)
    failures = failures_of(CompiledPlan(api, sources), selftest, traced.parts, traced.tolerances, limits)
    del sources[HARNESS]
    return sources, failures
