"""Turns the calls of a torch.fx graph into operations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from leapp_build.aten.private.export import operator_name
from leapp_build.aten.tensors import dtype_name
from leapp_build.errors import TraceError
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Op, Origin, TorchName, Value


class FxConverter:
    """The caller says in `values` what each placeholder and attribute is, and then adds the calls in order."""

    def __init__(self, builder: GraphBuilder, size_of: Callable[[Any], int | str]) -> None:
        self.builder, self.size_of = builder, size_of
        self.values: dict[fx.Node, Any] = {}

    def add_call(self, node: fx.Node, origin: Origin | None = None) -> None:
        if node.target is operator.getitem:
            self.values[node] = self.values[node.all_input_nodes[0]][node.args[1]]
            return
        target, args = operator_name(node.target), node.args
        if target is None:
            raise TraceError(
                f"the program uses `{node.target}`, which has no equivalent in a straight-line graph",
                where=origin.where if origin else None,
                hint="compute both sides of a branch and choose with `torch.where`",
            )
        if target == "aten.to.device":
            target, args = "aten.to.dtype", (args[0], *args[2:])
        elif target == "aten.lift_fresh_copy.default":
            target = "aten.clone.default"
        kwargs = {key: self.argument(each) for key, each in node.kwargs.items() if key not in ("device", "pin_memory")}
        example: Any = node.meta.get("val")
        unpacks = isinstance(example, (tuple, list))
        outputs = tuple(map(self._value, example if unpacks else [example]))
        refs = self.builder.add(Op(target, self.argument(args), kwargs, outputs, unpacks), origin)
        self.values[node] = refs if unpacks else refs[0]

    def argument(self, given: Any) -> Any:
        if isinstance(given, fx.Node):
            given = self.values[given]
        if isinstance(given, (tuple, list)):
            return tuple(map(self.argument, given))
        if isinstance(given, (torch.dtype, torch.layout, torch.memory_format)):
            return TorchName(str(given).removeprefix("torch."))
        return "cpu" if isinstance(given, torch.device) else given

    def _value(self, example: Any) -> Value:
        if isinstance(example, torch.Tensor):
            return Value(dtype_name(example.dtype), tuple(map(self.size_of, example.shape)))
        if isinstance(example, (bool, torch.SymBool)):
            return Value("bool", None)
        return Value("float64" if isinstance(example, (float, torch.SymFloat)) else "int64", None)
