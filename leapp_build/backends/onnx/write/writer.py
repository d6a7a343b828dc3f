"""Writes an ONNX file one tensor at a time. `onnx.save` would hold three copies of the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from leapp_build.backends.onnx.write.plan import Stored
from leapp_build.ir.tensors import Array, numpy_dtype

_SMALLEST_EXTERNAL = 1024
"""Shape inference reads the values of small integer tensors, and cannot read them from a side file."""
_ALIGNMENT = 64
_MAPPING_ALIGNMENT, _SMALLEST_MAPPED = 1 << 16, 1 << 20


def byte_size(stored: Stored) -> int:
    return math.prod(stored.shape) * numpy_dtype(stored.dtype).itemsize


def write_model(
    model: onnx.ModelProto,
    tensors: Sequence[Stored],
    value_of: Callable[[Stored], Array],
    path: Path,
    side_file: str | None,
) -> bool:
    """Write `model` with `tensors` as its initializers. Returns whether the side file was needed."""
    heads = {each: _head(each) for each in tensors}
    outside = [each for each in tensors if side_file and _may_be_external(each)]
    if outside:
        with path.with_name(str(side_file)).open("wb") as file:
            for each in outside:
                alignment = _MAPPING_ALIGNMENT if byte_size(each) >= _SMALLEST_MAPPED else _ALIGNMENT
                file.write(bytes(-file.tell() % alignment))
                heads[each].data_location = onnx.TensorProto.EXTERNAL
                for key, value in (("location", side_file), ("offset", file.tell()), ("length", byte_size(each))):
                    heads[each].external_data.add(key=key, value=str(value))
                _write_array(file, value_of(each), each)

    pieces: list[tuple[bytes, Stored | None]] = [(model.graph.SerializeToString(), None)]
    for each, head in heads.items():
        size = 0 if head.external_data else byte_size(each)
        start = head.SerializeToString()
        start += b"" if head.external_data else _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, size)
        start = _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + size) + start
        pieces.append((start, None if head.external_data else each))
    shell = onnx.ModelProto()
    shell.CopyFrom(model)
    shell.ClearField("graph")
    total = sum(len(start) + (byte_size(each) if each else 0) for start, each in pieces)
    with path.open("wb") as file:
        file.write(shell.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, total))
        for start, inside in pieces:
            file.write(start)
            if inside:
                _write_array(file, value_of(inside), inside)
    return bool(outside)


def _may_be_external(stored: Stored) -> bool:
    may_hold_sizes = len(stored.shape) < 2 and "float" not in stored.dtype
    return byte_size(stored) >= (_SMALLEST_EXTERNAL if may_hold_sizes else _ALIGNMENT)


def _head(stored: Stored) -> onnx.TensorProto:
    data_type = onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(stored.dtype))
    return onnx.TensorProto(name=stored.name, dims=stored.shape, data_type=data_type)


def _field(number: int, length: int) -> bytes:
    """What protobuf puts before a field of `length` bytes."""
    encoded = bytearray([number << 3 | 2])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _write_array(file: BinaryIO, array: Array, stored: Stored) -> None:
    if (array.dtype.name, array.shape) != (stored.dtype, stored.shape):
        raise ValueError(f"{stored.name} is {array.dtype}{array.shape}, not {stored.dtype}{stored.shape}")
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
