"""The inputs and outputs that a model file declares, and which of a node's ports each one is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FilePort:
    """`dtype` and `shape` are None where the file does not tell. A size that it leaves open is text."""

    name: str
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None


def match_ports(
    ports: Sequence[str], in_file: Sequence[FilePort], side: str, by_name: bool = True
) -> list[tuple[str | None, FilePort]] | None:
    """Each of `in_file` with its port, if it has one. None if a port finds no place.

    Equal names go together first, then a state with its `_in` or `_out` in the file. The rest go by position, which
    takes as many ports as the file has.
    """
    rest, named = list(ports), {}
    for suffix in ("", "_in" if side == "input" else "_out") if by_name else ():
        for index, each in enumerate(in_file):
            if index not in named and (name := each.name.removesuffix(suffix)) in rest:
                named[index] = rest.pop(rest.index(name))
    if rest and len(ports) != len(in_file):
        return None
    return [(named.get(index) or (rest.pop(0) if rest else None), each) for index, each in enumerate(in_file)]


def file_ports(runtime: str, path: Path) -> tuple[list[FilePort], list[FilePort]]:
    """The inputs and the outputs. Either is empty where the format does not tell."""
    if runtime == "onnx":
        import onnx

        return onnx_ports(onnx.load(path, format="protobuf", load_external_data=False).graph)
    if runtime == "pt2":
        import torch

        from leapp_build.aten.tensors import dtype_name

        program = torch.export.load(path)
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        return [
            FilePort(str(name), dtype_name(value.dtype), tuple(n if isinstance(n, int) else "?" for n in value.shape))
            for name in program.graph_signature.user_inputs
            if isinstance(value := values.get(str(name)), torch.Tensor)
        ], []
    return [], []


def onnx_ports(graph: Any) -> tuple[list[FilePort], list[FilePort]]:
    from onnx.helper import tensor_dtype_to_np_dtype

    def port(value: Any) -> FilePort:
        tensor = value.type.tensor_type
        shape = tuple(size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in tensor.shape.dim)
        dtype = tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
        return FilePort(value.name, dtype, shape if tensor.HasField("shape") else None)

    weights = {tensor.name for tensor in graph.initializer}
    return [port(each) for each in graph.input if each.name not in weights], list(map(port, graph.output))
