"""Runs TorchScript and pt2 files. It imports torch, so it is itself imported only for such a file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.errors import UsageError
from leapp_build.ir.tensors import Array
from leapp_build.runtime.values import Function
from leapp_build.trees import leaves, record_members


def load_torch_model(runtime: str, path: Path, threads: int, device: str) -> Function:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"torch cannot use the device `{device}`: {error}") from error
    module = load_script(path, device) if runtime == "jit" else _load_program(path, device)
    target = None if device == "cpu" else device

    def call(arrays: Sequence[Array]) -> Sequence[Array]:
        # Copies both ways: a model may write to its arguments, or return one of them or a constant of its own.
        tensors = [to_tensor(np.array(array, order="C"), target) for array in arrays]
        callers_threads = torch.get_num_threads()
        if callers_threads != threads:
            torch.set_num_threads(threads)
        try:
            # The optimising executor would stall the first ticks and change the arithmetic of later ones.
            with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                results = leaves(module(*tensors), record_members)
                return [to_array(torch.as_tensor(each)).copy() for each in results if each is not None]
        finally:
            if callers_threads != threads:
                torch.set_num_threads(callers_threads)

    return call


def load_script(path: Path | str, device: str = "cpu") -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`torch\.jit\.load` is deprecated")  # The caller did not choose that call.
        try:
            return torch.jit.load(str(path), map_location=device)
        except AttributeError as error:
            if "PYTORCH_JIT" not in os.environ:
                raise
            raise UsageError(f"torch cannot load {path} while `PYTORCH_JIT` is off", hint="unset it") from error


def _load_program(path: Path, device: str) -> Any:
    with path.open("rb") as file:  # By path, torch insists on the suffix .pt2.
        program = torch.export.load(file)
    if device != "cpu":
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    return program.module()
