"""Runs ExecuTorch files. It imports torch, so it is itself imported only for such a file."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.errors import UsageError
from leapp_build.ir.tensors import Array

_BINDINGS = "executorch.extension.pybindings.portable_lib"


def runtime(threads: int = 1) -> Any:
    """A process has one pool of threads. Only its first user may size it, as loaded models point into it."""
    is_first = _BINDINGS not in sys.modules
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That its API is experimental.
        from executorch.runtime import Runtime

        found = Runtime.get()
    if is_first:
        sys.modules[_BINDINGS]._unsafe_reset_threadpool(threads)
    return found


class ExecuTorchModel:
    def __init__(self, path: Path, threads: int, device: str) -> None:
        if device != "cpu":
            raise UsageError(f"an ExecuTorch model cannot run on the device `{device}`", hint="use cpu")
        self._program = runtime(threads).load_program(path.read_bytes())
        self._method = self._program.load_method("forward")

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        # Copies both ways: the results lie in memory that the next call reuses.
        tensors = [to_tensor(np.array(array, order="C")) for array in arrays]
        return [to_array(each).copy() for each in self._method.execute(tensors)]
