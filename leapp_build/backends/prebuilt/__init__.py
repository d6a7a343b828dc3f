"""The `none` backend: a model that was exported elsewhere, or a placeholder without one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.tensors import Array


class Prebuilt(Backend):
    name = "none"
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "model_path": {
            "type": ["string", "null"],
            "description": "An existing `.onnx`, `.pt` or `.pt2` file. Without one, the node is a placeholder.",
            "examples": ["models/policy.onnx"],
        },
        "copy_original_model": {
            "type": "boolean",
            "default": False,
            "description": "Copy the model into the bundle. Otherwise the spec points to it where it lies.",
        },
    }
    packages = ()

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        raise NotImplementedError
