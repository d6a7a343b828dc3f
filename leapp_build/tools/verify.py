"""Proves a bundle on the machine at hand. It needs only what the runtime needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leapp_build.bundle.reference import read_reference
from leapp_build.errors import BundleError, Diagnostic, Location
from leapp_build.ir.samples import Tick
from leapp_build.ir.verdict import Check, Tolerance, Verdict
from leapp_build.runtime.checksums import SUMS_FILE, Artifact, parse_sums
from leapp_build.runtime.models import RUNTIMES
from leapp_build.runtime.plan import LoadOptions, Plan, open_plan
from leapp_build.runtime.sizes import zeros
from leapp_build.runtime.spec import Spec, read_spec
from leapp_build.validate.compare import compare
from leapp_build.validate.tolerances import for_dtypes


@dataclass(frozen=True)
class Verification:
    spec: Path
    files: int
    """How many files were compared with a checksum."""
    ticks: int
    """How many reference ticks were replayed."""
    verdict: Verdict


def verify_bundle(path: Path, tolerance: Tolerance, options: LoadOptions) -> Verification:
    spec = read_spec(path)
    named = [*spec.run_files, *filter(None, [spec.reference_ticks])]
    listed, problems = _read_sums(spec, named)
    files = {replace(file, md5=None) if file.sha256 else file: None for file in (*named, *listed)}
    failures = [*problems, *(failure for file in files for failure in _check(file, spec))]
    covered = {file.path for file in files if file.sha256 or file.md5}
    notes = [*spec.pipeline.notes, *_uncovered(spec, covered)]

    ticks: list[Tick] = []
    verdict = Verdict()
    if unrunnable := [f"`{name}`" for name, model in spec.models.items() if model.runtime not in RUNTIMES]:
        problem = f"nothing was run, as there is no onnx, jit, pt2 or pte model for {', '.join(unrunnable)}"
        notes.append(Diagnostic(problem, level="warning"))
    elif not failures:  # A file that fails its checksum is never loaded.
        try:
            plan = open_plan(spec, options)
            if ticks := read_reference(spec):
                verdict = _replay(plan, ticks, tolerance)
            else:
                ports = spec.ports("input")
                next(plan.replay([{str(each): zeros(ports[each]) for each in spec.inputs}]))
                problem = "the bundle loads and runs, but it has no reference ticks to compare its outputs with"
                notes.append(Diagnostic(problem, hint="`leapp build` and `leapp run` write them", level="warning"))
        except BundleError as error:
            failures += error.diagnostics
    return Verification(
        spec.path, len(covered), len(ticks), Verdict(verdict.checks, (*failures, *verdict.failures), tuple(notes))
    )


def _read_sums(spec: Spec, named: Sequence[Artifact]) -> tuple[list[Artifact], list[Diagnostic]]:
    folder = spec.path.parent
    path = folder / SUMS_FILE
    ours = (spec.document.get("system information") or {}).get("exporter") == "leapp-build"
    hint = "copy the whole bundle again, or rebuild it"
    try:
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None
    except OSError as error:
        return [], [Diagnostic(f"cannot read {path}: {error.strerror}")]
    if text is None:
        return [], [Diagnostic(f"{path} is missing, so the spec itself cannot be checked", hint=hint)] if ours else []
    files, problems = [], []
    for number, name, digest in parse_sums(text):
        if name is None:
            return [], [Diagnostic("this is not a checksum line", Location(str(path), number), hint)]
        files.append(Artifact(folder / name, digest))
    inside = {spec.path, *(file.path for file in named if file.path.parent == folder)}
    if ours and (absent := sorted(inside - {file.path for file in files})):
        problems.append(Diagnostic(f"{path} does not list {', '.join(each.name for each in absent)}", hint=hint))
    return files, problems


def _check(file: Artifact, spec: Spec) -> Iterator[Diagnostic]:
    try:
        file.check()
    except BundleError as error:
        hint = f"the spec changed after the build; if that was meant, update its line in {SUMS_FILE}"
        yield from (replace(each, hint=hint) if file.path == spec.path else each for each in error.diagnostics)


def _uncovered(spec: Spec, covered: set[Path]) -> Iterator[Diagnostic]:
    """NVIDIA's LEAPP gives no checksum for the spec, the initial values or a model's `.data` file."""
    used = [spec.path, *(file.path for file in spec.run_files)]
    used += [side for each in used if (side := each.with_name(f"{each.name}.data")).is_file()]
    if names := [each.name for each in dict.fromkeys(used) if each not in covered]:
        yield Diagnostic(f"no checksum covers {', '.join(names)}", level="warning")


def _replay(plan: Plan, ticks: Sequence[Tick], tolerance: Tolerance) -> Verdict:
    results = list(plan.replay(tick.inputs for tick in ticks))
    checks, failures = [], []
    for key in results[0]:
        wanted = [tick.outputs[key] for tick in ticks]
        own = for_dtypes(tolerance, [wanted[0].dtype.name], wanted)
        found = [compare(got[key], want, own) for got, want in zip(results, wanted, strict=True)]
        errors, margins = tuple(each.error for each in found), tuple(each.margin for each in found)
        checks.append(Check(key, "closed loop", own, errors, margins))
        hint = "this machine computes something else than the one that built the bundle; compare providers and versions"
        problems = [f"`{key}` on reference tick {at} {each.problem}" for at, each in enumerate(found) if each.problem]
        failures += [Diagnostic(problem, hint=hint) for problem in problems[:1]]
    return Verdict(tuple(checks), tuple(failures))
