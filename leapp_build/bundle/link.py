"""`link: true`: a second bundle, whose one node is the whole pipeline. The ONNX backend joins the models."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from leapp_build.backends.onnx.link.models import link_models
from leapp_build.backends.onnx.link.ports import plan_linking
from leapp_build.bundle.assemble import Draw, assemble, with_local_models
from leapp_build.bundle.saved import as_saved
from leapp_build.errors import Diagnostic, ValidationError
from leapp_build.ir.files import Part, TraceFiles
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.samples import Run, Tick, save_samples
from leapp_build.ir.target import Target
from leapp_build.ir.tensors import save_tensors
from leapp_build.ir.verdict import Tolerances, Verdict
from leapp_build.runtime.spec import read_spec
from leapp_build.validate.linked import Recorded, validate_linked


def assemble_linked(
    pipeline: Pipeline, parts: Mapping[str, Part], folder: Path, *, target: Target, draw: Draw | None = None
) -> tuple[Diagnostic, ...]:
    """Makes the linked bundle in the new `folder`. Returns warnings."""
    saved = as_saved(pipeline, parts)
    linking = plan_linking(saved)
    folder.mkdir()
    linked, model = link_models(saved, parts, linking, folder)
    recorded = Recorded(parts, linking)
    with tempfile.TemporaryDirectory(prefix="leapp-link-", ignore_cleanup_errors=True) as scratch:
        trace = TraceFiles.under(Path(scratch), 0)
        save_tensors(recorded.initial(), trace.initial)
        save_samples([Run("trace", [Tick(each, {}) for each in recorded.outer_inputs()])], trace.samples)
        part = Part(linked.nodes[0], trace, model, folder)
        linked = replace(linked, checkpoints=pipeline.checkpoints)
        return assemble(linked, {linked.name: part}, folder, target=target, draw=draw)


def check_linked(
    spec: Path, linked_spec: Path, pipeline: Pipeline, parts: Mapping[str, Part], tolerances: Mapping[str, Tolerances]
) -> Verdict:
    """Compares the linked bundle with the unlinked one, which `parts` describe. `tolerances` is by node."""
    recorded = Recorded(parts, plan_linking(as_saved(pipeline, parts)))
    unlinked = with_local_models(read_spec(spec), parts, spec.parent)
    return validate_linked(unlinked, read_spec(linked_spec), recorded, tolerances)


def add_linked(
    pipeline: Pipeline,
    parts: Mapping[str, Part],
    folder: Path,
    tolerances: Mapping[str, Tolerances],
    *,
    strict: bool,
    target: Target,
    draw: Draw | None,
) -> list[Diagnostic]:
    """`folder` is inside the unlinked bundle. Returns warnings, and unless `strict` a failed check is one of them."""
    notes, spec = assemble_linked(pipeline, parts, folder, target=target, draw=draw), f"{pipeline.name}.yaml"
    verdict = check_linked(folder.parent / spec, folder / spec, pipeline, parts, tolerances)
    if verdict.failures and strict:
        raise ValidationError(*verdict.failures)
    return [*notes, *verdict.notes, *(replace(failure, level="warning") for failure in verdict.failures)]
