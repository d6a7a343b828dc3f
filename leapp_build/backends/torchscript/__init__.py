"""The `jit-script` and `jit-trace` backends, which write TorchScript `.pt` files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.graph import Graph
    from leapp_build.ir.tensors import Array

_LOWERED = "model.pt"


class _TorchScript(Backend):
    refits = True

    def unsupported(self, graph: Graph, params: Mapping[str, Any]) -> Sequence[str]:
        from leapp_build.backends.torchscript.source import uncompilable

        return [graph.all_ops()[index].target for index in uncompilable(graph)]

    def warm_up(self) -> None:
        import leapp_build.backends.torchscript.lowering  # noqa: F401

    def warm_up_binding(self) -> None:
        self.warm_up()

    def lower(self, job: ExportJob, folder: Path) -> None:
        from leapp_build.backends.torchscript.lowering import lower

        lower(job, self.name, folder / _LOWERED)

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        from leapp_build.aten.private.export import replace_script_tensors
        from leapp_build.backends.layout import weight_tensors

        replace_script_tensors(lowered / _LOWERED, weight_tensors(job.graph, weights), folder / f"{name}.pt")
        return job.model("jit", f"{name}.pt")


class JitScript(_TorchScript):
    name = "jit-script"


class JitTrace(_TorchScript):
    name = "jit-trace"
