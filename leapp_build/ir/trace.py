"""A trace in memory, and the folder in which it reaches the later stages."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from leapp_build.ir.files import PIPELINE_FILE, TraceFiles
from leapp_build.ir.graph import Graph, Origin, save_origins
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.samples import Run, save_samples
from leapp_build.ir.serial import to_data
from leapp_build.ir.tensors import Array, save_tensors


@dataclass(frozen=True)
class NodeTrace:
    graph: Graph | None
    """None for a node that is prebuilt, disabled or refused."""
    origins: tuple[Origin, ...]
    weights: Mapping[str, Array]
    samples: Sequence[Run]
    initial: Mapping[str, Array]
    """The first value of each input that a feedback edge feeds."""


@dataclass(frozen=True)
class Trace:
    pipeline: Pipeline
    nodes: Mapping[str, NodeTrace]

    def save(self, folder: Path) -> None:
        (folder / PIPELINE_FILE).write_text(json.dumps(to_data(self.pipeline)), encoding="utf-8")
        for index, node in enumerate(self.pipeline.nodes):
            traced, files = self.nodes[node.name], TraceFiles.under(folder, index)
            if traced.graph is not None:
                traced.graph.save(files.graph)
            save_origins(traced.origins, files.origins)
            save_tensors(traced.weights, files.weights)
            save_samples(traced.samples, files.samples)
            save_tensors(traced.initial, files.initial)
