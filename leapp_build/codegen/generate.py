"""From a bundle to the files of one language. C is compiled and proved on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from leapp_build.codegen.c.program import Program
from leapp_build.codegen.compiler import find_compiler
from leapp_build.codegen.engine import CompiledPlan
from leapp_build.codegen.interface import Interface
from leapp_build.codegen.proof import failures_of
from leapp_build.codegen.render import HARNESS, Sources, c_sources, cpp_sources
from leapp_build.codegen.selftest import SelfTest
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.graph import load_origins
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.runtime.spec import Spec


@dataclass(frozen=True)
class Traced:
    """What a build knows beyond the bundle, by node."""

    parts: Mapping[str, Part] = field(default_factory=dict)
    tolerances: Mapping[str, Tolerances] = field(default_factory=dict)


def generate(
    spec: Spec, language: str, traced: Traced, name: str | None = None, default: Tolerance | None = None
) -> tuple[Sources, list[Diagnostic]]:
    """The files, and where they fail to compute what they should. `default` is for outputs that were not traced."""
    api = Interface(spec, name)
    limits = {each.key: default or Tolerance() for each in api.made}
    for node, part in traced.parts.items():
        limits |= {f"{node}/{saved}": traced.tolerances[node].of(port) for port, saved in part.model.outputs.items()}
    if language == "cpp":
        return cpp_sources(api, SelfTest.of(spec, limits)), []
    origins = {node: load_origins(part.trace.origins) for node, part in traced.parts.items() if _has_graph(part)}
    program = Program(api, origins)
    find_compiler()
    selftest = SelfTest.of(spec, limits)
    sources = c_sources(api, program, selftest)
    failures = failures_of(CompiledPlan(api, sources), selftest, traced.parts, traced.tolerances, limits)
    del sources[HARNESS]
    return sources, failures


def _has_graph(part: Part) -> bool:
    return part.trace.origins.exists()
