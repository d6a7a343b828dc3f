"""The two ONNX backends. They differ only in which of torch's exporters translates the operations."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.backends.onnx.options import DYNAMO_PARAMS, TORCHSCRIPT_PARAMS
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.backends.onnx.translate.exporter import Exporter
    from leapp_build.ir.graph import Graph
    from leapp_build.ir.tensors import Array


class OnnxBackend(Backend):
    packages = ("torch", "onnx", "onnx-ir", "onnxscript", "onnxruntime")
    refits = True
    binds_with_torch = False
    exporter_module: ClassVar[str]

    @property
    def exporter(self) -> Exporter:
        return importlib.import_module(self.exporter_module)

    def reads_module_paths(self, params: Mapping[str, Any]) -> bool:
        return bool(params.get("modules_as_functions"))

    def warm_up(self) -> None:
        """One conversion fills every table that is built on first use."""
        importlib.import_module("leapp_build.backends.onnx.lower")
        from leapp_build.ir.builder import smallest_graph

        self.unsupported(smallest_graph(), {})

    def warm_up_binding(self) -> None:
        importlib.import_module("leapp_build.backends.onnx.write.bind")

    def unsupported(self, graph: Graph, params: Mapping[str, Any]) -> Sequence[str]:
        from leapp_build.backends.onnx.convert import unsupported

        return unsupported(ExportJob(graph, params), self.exporter)

    def lower(self, job: ExportJob, folder: Path) -> None:
        from leapp_build.backends.onnx.lower import lower

        lower(job, self.exporter, folder)

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        from leapp_build.backends.onnx.write.bind import bind

        return bind(job, lowered, weights, name, folder)


class OnnxDynamo(OnnxBackend):
    name = "onnx-dynamo"
    params = DYNAMO_PARAMS
    exporter_module = "leapp_build.backends.onnx.translate.dynamo"


class OnnxTorchScript(OnnxBackend):
    name = "onnx-torchscript"
    params = TORCHSCRIPT_PARAMS
    exporter_module = "leapp_build.backends.onnx.translate.torchscript"
