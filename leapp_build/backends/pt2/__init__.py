"""The `exported-program` backend, which writes `torch.export` `.pt2` files."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.builder import smallest_graph
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.graph import Graph
    from leapp_build.ir.tensors import Array

_LOWERED = "model.pt2"


class ExportedProgram(Backend):
    name = "exported-program"
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "strict": {
            "type": "boolean",
            "description": "Passed to `torch.export.export`. The default is torch's own.",
        },
    }
    refits = True

    def unsupported(self, graph: Graph, params: Mapping[str, Any]) -> Sequence[str]:
        from leapp_build.aten.interpreter import unknown_targets

        return unknown_targets(graph)

    def warm_up(self) -> None:
        """torch imports most of the exporter during its first export."""
        with tempfile.TemporaryDirectory() as folder:
            self.lower(ExportJob(smallest_graph()), Path(folder))

    def warm_up_binding(self) -> None:
        import leapp_build.backends.pt2.binding  # noqa: F401

    def lower(self, job: ExportJob, folder: Path) -> None:
        from leapp_build.backends.pt2.lowering import lower

        lower(job, self.name, folder / _LOWERED)

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        import torch

        from leapp_build.backends.pt2.binding import bind

        bind(job.graph, lowered / _LOWERED, weights, folder / f"{name}.pt2")
        return job.model("pt2", f"{name}.pt2", torch_version=str(torch.__version__))
