"""Looks into the code of a saved model, which torch shows only through private classes."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch

from leapp_build.trees import leaves

_FRESH = ("prim::Param", "prim::NumToTensor")
_PACKING = ("prim::ListConstruct", "prim::TupleConstruct", "prim::DictConstruct")


def writes_to_itself(module: Any) -> bool:
    """Whether `forward` may leave something behind for its next call. In doubt, it may."""
    return any(node.kind() == "prim::SetAttr" or any(map(_outlasts, _written(node))) for node in _forward_nodes(module))


def program_writes_to_itself(module: torch.fx.GraphModule) -> bool:
    """The same for the module of an exported program."""
    held: set[Any] = set()
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        arguments = zip(schema.arguments if schema else (), node.args, strict=False)
        shared = [each for each, given in arguments if each.alias_info and _holds_any(given, held)]
        if any(each.alias_info.is_write for each in shared):
            return True
        picks = node.target is operator.getitem and node.args[0] in held
        if node.op == "get_attr" or shared or picks:
            held.add(node)
    return any(program_writes_to_itself(each) for each in module.children() if isinstance(each, torch.fx.GraphModule))


def _holds_any(argument: Any, nodes: set[Any]) -> bool:
    return any(isinstance(each, torch.fx.Node) and each in nodes for each in leaves(argument))


def random_operators(module: Any) -> list[str]:
    drawing = (node for node in _forward_nodes(module) if node.kind().startswith("aten::") and _draws(node))
    return list(dict.fromkeys(node.kind().removeprefix("aten::") for node in drawing))


def named_devices(module: Any) -> list[str]:
    """Those other than the CPU that the code itself asks for, which `map_location` does not move."""
    found = (_device(node) for node in _forward_nodes(module))
    return list(dict.fromkeys(name for name in found if name not in (None, "cpu")))


def move_code_to_cpu(module: Any) -> None:
    """Call it before the module first runs."""
    for each in module.modules():
        for name in each._c._method_names():
            for node in _nodes(each._c._get_method(name).graph):
                if node.kind() == "prim::Constant" and _device(node):
                    node.s_("value", "cpu")


def _forward_nodes(module: Any) -> Iterator[Any]:
    graph = module.forward.inlined_graph
    yield from _nodes(graph)  # The nodes live only as long as `graph`.


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _schema(node: Any) -> Any:
    return None if node.schema() == "(no schema)" else torch._C.parse_schema(node.schema())


def _arguments(node: Any) -> list[tuple[Any, Any]]:
    return list(zip(schema.arguments, node.inputs(), strict=False)) if (schema := _schema(node)) else []


def _written(node: Any) -> list[Any]:
    return [value for each, value in _arguments(node) if each.alias_info and each.alias_info.is_write]


def _outlasts(value: Any) -> bool:
    """Whether it may be, or be a view of, something that the module holds."""
    node = value.node()
    if node.kind() in _PACKING or node.kind() == "prim::TupleUnpack":
        return any(_outlasts(each) for each in node.inputs() if "Tensor" in str(each.type()))
    if node.kind() in _FRESH:
        return node.owningBlock().owningNode() is not None  # What a loop carries may be anything.
    if (schema := _schema(node)) is None:
        return str(value.type()) not in ("int", "float", "bool")
    aliased = [given for each, given in _arguments(node) if each.alias_info]
    return any(each.alias_info for each in schema.returns) and any(map(_outlasts, aliased))


def _draws(node: Any) -> bool:
    schema = _schema(node)
    if schema is None:
        return False
    overload = getattr(getattr(torch.ops.aten, node.kind().partition("::")[2]), schema.overload_name or "default", None)
    if torch.Tag.nondeterministic_seeded not in getattr(overload, "tags", ()):
        return False
    # Dropout, attention and recurrent layers draw only in training mode, and scripted code looks that up as it runs.
    switches = [value for each, value in _arguments(node) if each.name in ("train", "training", "dropout", "dropout_p")]
    return all(value.toIValue() for value in switches)


def _device(node: Any) -> str | None:
    if node.kind() in ("aten::cuda", "prim::cuda"):
        return "cuda"
    if node.kind() != "prim::Constant":
        return None
    names_one = any(use.user.kind() == "aten::device" for use in node.output().uses())
    return str(node.s("value")) if names_one or str(node.output().type()) == "Device" else None
