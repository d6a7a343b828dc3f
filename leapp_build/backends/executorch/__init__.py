"""The `executorch` backend, which writes `.pte` files for PyTorch's runtime on small devices."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.errors import ExportError
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.graph import Graph
    from leapp_build.ir.tensors import Array


class ExecuTorch(Backend):
    """XNNPACK stores the weights in its own form, so `bind` does all the work and new weights are no refit."""

    name = "executorch"
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "delegate": {
            "type": "string",
            "enum": ["xnnpack", "portable"],
            "description": "`xnnpack`, the default, runs what it can. `portable` uses only ExecuTorch's plain kernels.",
        },
    }
    packages = ("torch", "executorch")

    def unsupported(self, graph: Graph, params: Mapping[str, Any]) -> Sequence[str]:
        from leapp_build.aten.interpreter import unknown_targets

        return unknown_targets(graph)

    def warm_up_binding(self) -> None:
        with contextlib.suppress(ImportError):
            import leapp_build.backends.executorch.program  # noqa: F401

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        if importlib.util.find_spec("executorch") is None:
            raise ExportError("the `executorch` backend needs ExecuTorch", hint="pip install 'leapp-build[executorch]'")
        from importlib.metadata import version

        from leapp_build.backends.executorch.program import write

        write(job, weights, folder / f"{name}.pte")
        return job.model("pte", f"{name}.pte", executorch_version=version("executorch").partition("+")[0])
