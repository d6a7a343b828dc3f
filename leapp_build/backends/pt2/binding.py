"""Puts weights into a `.pt2` archive. Loading the program to save it again would import the whole exporter."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path

import torch

from leapp_build.backends.archive import read_records, write_records
from leapp_build.backends.layout import weight_tensors
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array

_INDEX = "model_weights_config.json"
_STATE_DICTS = ("serialized_state_dict.pt", "data/weights/model.pt")  # Until torch 2.7, and in 2.8.


def bind(graph: Graph, lowered: Path, weights: Mapping[str, Array], path: Path) -> None:
    records, tensors = read_records(lowered), weight_tensors(graph, weights)
    home = next((name for name in records if name.endswith((_INDEX, *_STATE_DICTS))), None)
    if home is None:
        raise ExportError(
            f"torch {torch.__version__} keeps the weights of a .pt2 file in a way that this version does not know",
            hint="upgrade leapp-build, or choose another backend",
        )
    replace = _as_records if home.endswith(_INDEX) else _as_state_dict
    write_records({**records, **replace(home, records[home], tensors)}, path)


def _as_records(home: str, content: bytes, tensors: Mapping[str, torch.Tensor]) -> dict[str, bytes | memoryview]:
    index = json.loads(content)
    records: dict[str, bytes | memoryview] = {}
    for name, tensor in tensors.items():
        entry = index["config"][name]
        entry["tensor_meta"]["sizes"] = [{"as_int": size} for size in tensor.shape]
        entry["tensor_meta"]["strides"] = [{"as_int": stride} for stride in tensor.stride()]
        raw = tensor.view(-1).view(torch.uint8).numpy().data if tensor.numel() else b""
        records[home.removesuffix(_INDEX) + entry["path_name"]] = raw
    return {**records, home: json.dumps(index).encode()}


def _as_state_dict(home: str, content: bytes, tensors: Mapping[str, torch.Tensor]) -> dict[str, bytes | memoryview]:
    state = torch.load(io.BytesIO(content), weights_only=True)
    for name, tensor in tensors.items():
        state[name].data = tensor
    torch.save(state, saved := io.BytesIO())
    return {home: saved.getbuffer()}
