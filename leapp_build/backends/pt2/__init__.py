"""The `exported-program` backend, which writes `torch.export` `.pt2` files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.tensors import Array


class ExportedProgram(Backend):
    name = "exported-program"
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "strict": {
            "type": "boolean",
            "description": "Passed to `torch.export.export`. The default is torch's own.",
        },
    }
    refits = True

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        raise NotImplementedError
