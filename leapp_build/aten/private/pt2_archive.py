"""Where and how a `.pt2` archive keeps its weights."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping

import torch

from leapp_build.errors import ExportError

_INDEX = "model_weights_config.json"
_STATE_DICTS = ("serialized_state_dict.pt", "data/weights/model.pt")  # Until torch 2.7, and in 2.8.


def weight_records(records: Mapping[str, bytes], tensors: Mapping[str, torch.Tensor]) -> dict[str, bytes | memoryview]:
    """The records to overwrite, so that the archive holds `tensors` as its weights."""
    home = next((name for name in records if name.endswith((_INDEX, *_STATE_DICTS))), None)
    if home is None:
        raise ExportError(
            f"torch {torch.__version__} keeps the weights of a .pt2 file in a way that this version does not know",
            hint="upgrade leapp-build, or choose another backend",
        )
    return (_as_records if home.endswith(_INDEX) else _as_state_dict)(home, records[home], tensors)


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
