"""Reads a checkpoint in any of the formats that people save, without running code from it."""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.errors import TraceError, missing_file_hint
from leapp_build.ir.file_kinds import WEIGHTS, FileKind, advice, file_kind
from leapp_build.ir.recipe import Checkpoint
from leapp_build.runtime.torch_models import load_script

_DEEPEST_KEY = 4
_NUMBERS = "?bBhHiIlLqQefdFD"


def read_checkpoint(checkpoint: Checkpoint, title: str = "") -> Any:
    """Mapped into memory where the format allows, so that loading costs the module's own size only."""
    path, title = Path(checkpoint.path), title or f"the checkpoint {checkpoint.path}"
    if not path.exists():
        raise TraceError(f"{title} does not exist", where=checkpoint.where, hint=missing_file_hint(checkpoint.path))
    kind = file_kind(path)
    if kind not in (*WEIGHTS, FileKind.TORCHSCRIPT):
        hint = advice(kind, path, "`weights` takes a file from `torch.save`, safetensors or `numpy.savez`")
        raise TraceError(f"{title} is {kind.value}", where=checkpoint.where, hint=hint)
    try:
        return _load(path, kind, checkpoint.weights_only)
    except (ImportError, AttributeError):
        raise  # From the classes that the user chose to unpickle.
    except Exception as error:
        if objects := _refused_objects(error):
            problem = f"{title} holds Python objects ({objects}), and loading those can run any code"
            hint = "save only the state_dict or, if you trust the file, set `weights_only: false` under `weights`"
        else:
            problem = f"{title} is incomplete or damaged: {str(error).partition(chr(10))[0] or type(error).__name__}"
            hint = advice(FileKind.DAMAGED, path, "")
        raise TraceError(problem, where=checkpoint.where, hint=hint) from error


def sections(content: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Each mapping in the checkpoint under its dotted key, the whole first."""
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if isinstance(content, Mapping):
        yield key, content
    if isinstance(content, Mapping | list | tuple) and depth < _DEEPEST_KEY:
        for name, inner in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from sections(inner, f"{key}.{name}" if key else str(name), depth + 1)


def _load(path: Path, kind: FileKind, weights_only: bool) -> Any:
    if kind is FileKind.SAFETENSORS:
        from safetensors.torch import load_file

        return load_file(path)
    if kind is FileKind.TORCHSCRIPT:
        return load_script(path).state_dict()
    if kind is FileKind.NPZ:
        with np.load(path, allow_pickle=not weights_only) as arrays:
            return dict(arrays)
    with torch.serialization.safe_globals(_numpy_globals()):
        if kind is FileKind.CHECKPOINT:
            return torch.load(str(path), map_location="cpu", weights_only=weights_only, mmap=zipfile.is_zipfile(path))
        with zipfile.ZipFile(path) as archive:
            return torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=weights_only)


def _numpy_globals() -> list[Any]:
    """What NumPy 1 and 2 pickle numbers and arrays of numbers with. An array of objects stays refused."""
    makers: list[Any] = [np.float32(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    named = [(make, f"numpy.{core}.multiarray.{make.__name__}") for make in makers for core in ("core", "_core")]
    allowed = torch.serialization.get_safe_globals()  # Leaving `safe_globals` would take these from the user.
    wanted = [*named, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in _NUMBERS}]
    return [each for each in wanted if each not in allowed]


def _refused_objects(error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError):
        found = re.search(r"GLOBAL (\S+)|but got <class '([^']+)'>|Unsupported operand", str(error))
        return (found[1] or found[2] or "in a newer pickle protocol") if found else ""
    return "an array of objects" if isinstance(error, ValueError) and "allow_pickle" in str(error) else ""
