"""Traces a rewrite by running it on blank tensors. Fake tensors are slower, and their first use imports dynamo."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from leapp_build.aten.private.dispatch import DispatchMode
from leapp_build.aten.private.export import writes_in_place
from leapp_build.ir.graph import Value

_LARGEST = 1 << 22
_NEEDS_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def trace_eagerly(function: Callable[..., Any], inputs: Sequence[Value]) -> fx.GraphModule | None:
    """None where blank tensors could mislead, as when a size varies or depends on data."""
    ports = [each.as_port("blank") for each in inputs if each.shape is not None and each.is_static]
    if len(ports) == len(inputs) and all(math.prod(port.shape) <= _LARGEST for port in ports):
        for fill in (0, 1):  # An index must be in range, and a divisor not zero.
            with contextlib.suppress(Exception):
                blanks = [torch.full(port.shape, fill, dtype=getattr(torch, port.dtype)) for port in ports]
                return _record(function, blanks)
    return None


def _record(function: Callable[..., Any], blanks: Sequence[torch.Tensor]) -> fx.GraphModule:
    graph, root = fx.Graph(), torch.nn.Module()
    nodes = {blank: graph.placeholder(f"input_{index}") for index, blank in enumerate(blanks)}

    def node_of(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value not in nodes:
            name = f"constant_{len(nodes)}"
            root.register_buffer(name, value)
            nodes[value] = graph.get_attr(name)
        return nodes[value]

    def dispatch(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if writes_in_place(op) or _NEEDS_DATA.intersection(op.tags):
            raise NotImplementedError
        given: Any = fx.node.map_aggregate((args, kwargs), node_of)
        node = graph.call_function(op, *given)
        node.meta["val"] = result = op(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            nodes[result] = node
        else:
            nodes.update({each: graph.call_function(operator.getitem, (node, at)) for at, each in enumerate(result)})
        return result

    with torch.no_grad(), DispatchMode(dispatch):
        results = function(*blanks)
    graph.output([node_of(each) for each in results])
    graph.eliminate_dead_code()
    return fx.GraphModule(root, graph)
