"""Runs TorchScript and pt2 files. It imports torch, so it is itself imported only for such a file."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.script import program_writes_to_itself, writes_to_itself
from leapp_build.aten.private.tf32 import without_tf32
from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.errors import UsageError
from leapp_build.ir.tensors import Array
from leapp_build.trees import leaves, record_members


class TorchModel:
    def __init__(self, runtime: str, path: Path, threads: int, device: str) -> None:
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UsageError(f"torch cannot use the device `{device}`: {error}") from error
        self._load = load_script if runtime == "jit" else _load_program
        self._threads, self._device, self._has_run = threads, device, False
        self._arithmetic = contextlib.nullcontext if device == "cpu" else without_tf32
        self.module = self._load(path, device)
        self.hides_state = writes_to_itself(self.module) if runtime == "jit" else program_writes_to_itself(self.module)
        # Such state may be anywhere, even in a constant of the code, and the file may have changed by the next reset.
        self._saved = path.read_bytes() if self.hides_state else b""

    def reset(self) -> None:
        if self.hides_state and self._has_run:
            self.module, self._has_run = self._load(io.BytesIO(self._saved), self._device), False

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        # Copies both ways: a model may write to its arguments, or return one of them or a constant of its own.
        target = None if self._device == "cpu" else self._device
        tensors = [to_tensor(np.array(array, order="C"), target) for array in arrays]
        callers_threads, self._has_run = torch.get_num_threads(), True
        if callers_threads != self._threads:
            torch.set_num_threads(self._threads)
        try:
            # The optimising executor would stall the first ticks and change the arithmetic of later ones.
            with torch.no_grad(), self._arithmetic(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                results = leaves(self.module(*tensors), record_members)
                return [to_array(torch.as_tensor(each)).copy() for each in results if each is not None]
        finally:
            if callers_threads != self._threads:
                torch.set_num_threads(callers_threads)


def load_script(path: Path | str | io.BytesIO, device: str = "cpu") -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`torch\.jit\.load` is deprecated")  # The caller did not choose that call.
        try:
            return torch.jit.load(path if isinstance(path, io.BytesIO) else str(path), map_location=device)
        except AttributeError as error:
            if "PYTORCH_JIT" not in os.environ:
                raise
            raise UsageError(f"torch cannot load {path} while `PYTORCH_JIT` is off", hint="unset it") from error


def _load_program(path: Path | io.BytesIO, device: str) -> Any:
    with path.open("rb") if isinstance(path, Path) else path as file:  # By path, torch insists on the suffix .pt2.
        program = torch.export.load(file)
    if device != "cpu":
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    return program.module()
