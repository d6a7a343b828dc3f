"""Which checkpoints a bundle came from: the files of weights that its traces were seen to read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from leapp_build.engine.steps.trace import DeclaredTrace, TraceStep
from leapp_build.engine.store.digests import ABSENT
from leapp_build.ir.pipeline import CheckpointFile

_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".jit", ".safetensors", ".bin", ".zip", ".npz", ".pkl", ".onnx", ".tar")


def checkpoints_of(traces: Sequence[TraceStep]) -> tuple[CheckpointFile, ...]:
    return tuple(each for step in traces for each in sorted(set(_read_by(step)), key=lambda each: each.path))


def _read_by(step: TraceStep) -> Iterator[CheckpointFile]:
    project, named, data = step.context.project, set(), set()
    if isinstance(step, DeclaredTrace):
        recipe = step.recipe
        paths = (recipe.weights and recipe.weights.path, recipe.module, recipe.prebuilt)
        named = {project.locate(path) for path in paths if path}
        arrays = [path for each in recipe.inputs for path in (each.samples, each.initial)]
        arrays += [each.initial for each in recipe.state]
        found = (path for path in arrays if isinstance(path, str))
        data = {file for path in found for file in (project.locate(path), *step.context.fingerprints.matches(path))}
    for question, digest in step.result.observed.items():
        if question.kind != "file" or digest == ABSENT:
            continue
        path = project.locate(question.subject)
        if path in named or (path.lower().endswith(_SUFFIXES) and path not in data):
            shown = os.path.relpath(path, project.root) if os.path.isabs(question.subject) else question.subject
            yield CheckpointFile(Path(shown).as_posix(), digest, step.task.node)
