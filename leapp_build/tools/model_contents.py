"""The operations and stored tensors of a model file, in a form that two files of one backend can be compared in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.errors import BundleError
from leapp_build.ir.tensors import Array


@dataclass
class Contents:
    ops: list[tuple[str, str, tuple[int, ...]]] = field(default_factory=list)
    """The operator, its attributes and the number of each operand. Inner values' names do not count."""
    weights: dict[str, Callable[[], Array]] = field(default_factory=dict)
    """Each is read when it is called, as a model may be larger than memory."""
    _numbers: dict[Hashable, int] = field(default_factory=dict)

    def add(self, operator: str, attributes: Any, operands: Iterable[Hashable], results: Iterable[Hashable]) -> None:
        self.ops.append((operator, str(attributes), self.number(operands)))
        self.number(results)

    def number(self, values: Iterable[Hashable]) -> tuple[int, ...]:
        return tuple(self._numbers.setdefault(value, len(self._numbers)) for value in values)


def read_contents(runtime: str, path: Path) -> Contents:
    contents = Contents()
    try:
        READERS[runtime](path, contents)
    except Exception as error:
        raise BundleError(f"cannot look inside {path}: {error}") from error
    return contents


def _read_onnx(path: Path, contents: Contents) -> None:
    import onnx

    def keep(name: str, tensor: onnx.TensorProto) -> None:
        contents.weights[name] = functools.partial(onnx.numpy_helper.to_array, tensor, str(path.parent))

    def read_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                keep(node.output[0], node.attribute[0].t)
                continue
            plain = [each.name if each.HasField("g") else each.SerializeToString() for each in node.attribute]
            contents.add(node.op_type, plain, node.input, node.output)
            for body in (each.g for each in node.attribute if each.HasField("g")):
                contents.number(each.name for each in body.input)
                for initializer in body.initializer:
                    keep(f"{node.output[0]}/{initializer.name}", initializer)
                read_nodes(body.node)
                contents.add("", "", (each.name for each in body.output), ())

    model = onnx.load(path, format="protobuf", load_external_data=False)
    contents.number(each.name for each in model.graph.input)
    for initializer in model.graph.initializer:
        keep(initializer.name, initializer)
    read_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    contents.add("", "", (each.name for each in model.graph.output), ())


def _read_jit(path: Path, contents: Contents) -> None:
    import torch

    from leapp_build.runtime.torch_models import load_script

    def read_block(block: Any) -> None:
        contents.number(value.unique() for value in block.inputs())
        for node in block.nodes():
            attributes = node.output().toIValue() if node.kind() == "prim::Constant" else ""
            if isinstance(attributes, torch.Tensor):
                tensors[f"constant {len(tensors)}"], attributes = attributes, ""
            operands, results = ([value.unique() for value in each] for each in (node.inputs(), node.outputs()))
            contents.add(
                node.kind(), node.s("name") if node.kind() == "prim::GetAttr" else attributes, operands, results
            )
            for inner in node.blocks():
                read_block(inner)
        contents.add("", "", (value.unique() for value in block.outputs()), ())

    module = load_script(path)
    tensors = dict(module.state_dict())
    graph = module.inlined_graph
    read_block(graph)
    _keep_tensors(tensors, contents)


def _read_pt2(path: Path, contents: Contents) -> None:
    import torch

    with path.open("rb") as file:
        program = torch.export.load(file)
    modules: Iterable[Any] = program.graph_module.modules()
    for node in (node for module in modules for node in module.graph.nodes):
        arguments = torch.fx.map_arg((node.args, node.kwargs), lambda operand: contents.number([operand]))
        contents.add(str(node.target) if node.op == "call_function" else "", arguments, (), [node])
    _keep_tensors({**program.state_dict, **program.constants}, contents)


def _keep_tensors(tensors: Mapping[str, Any], contents: Contents) -> None:
    import torch

    from leapp_build.aten.tensors import to_array

    for name, tensor in tensors.items():
        if isinstance(tensor, torch.Tensor):
            contents.weights[name] = functools.partial(to_array, tensor)


READERS = {"onnx": _read_onnx, "jit": _read_jit, "pt2": _read_pt2}
