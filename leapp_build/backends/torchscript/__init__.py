"""The `jit-script` and `jit-trace` backends, which write TorchScript `.pt` files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.graph import Graph
    from leapp_build.ir.tensors import Array


class _TorchScript(Backend):
    refits = True
    traces: ClassVar[bool]

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        raise NotImplementedError


class JitScript(_TorchScript):
    name = "jit-script"
    traces = False


class JitTrace(_TorchScript):
    name = "jit-trace"
    traces = True
