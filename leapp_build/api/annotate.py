"""Marks where the nodes of a pipeline begin and end. Outside a trace each call only hands its values back.

Values come as `{name: value}`, a TensorSemantics or a list of them. A value is a torch tensor or a NumPy array, or
dicts, lists, tuples and TensorDicts of those, whose names join with `_`. One value returns bare, several as a tuple.
"""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from leapp_build.api import ports, tracing
from leapp_build.api.methods import as_node
from leapp_build.api.semantics import TensorSemantics
from leapp_build.api.tensors import as_port, is_tensor
from leapp_build.errors import did_you_mean
from leapp_build.ir.semantics import Side
from leapp_build.trees import named_leaves

if TYPE_CHECKING:
    import torch

__all__ = [
    "input_tensors",
    "method",
    "mirror_leapp_tags",
    "module",
    "output_tensors",
    "register_buffer",
    "set_semantics",
    "state_tensors",
    "update_state",
]

Tensors = Mapping[str, Any] | TensorSemantics | Sequence[TensorSemantics]
Function = TypeVar("Function", bound=Callable[..., Any])

_EXPORT_OPTIONS = ("export_with", "backend_params")


def input_tensors(node_name: str, tensors: Tensors) -> Any:
    """Declare inputs of a node, and compute with what this returns. Several calls may feed one node."""
    values = ports.named("input_tensors", node_name, tensors)
    if (listener := tracing.active()) is None:
        return ports.returned(values)
    _warn_of_non_tensors(node_name, values)
    return ports.returned(values, listener.inputs(node_name, ports.describe(listener, node_name, values, "input")))


def output_tensors(node_name: str, tensors: Tensors, static_outputs: Tensors | None = None, **kwargs: Any) -> Any:
    """Declare a node's outputs, which ends its tick.

    `static_outputs` are constants, such as gains. `export_with` names the backend and `backend_params` its options.
    """
    values = ports.named("output_tensors", node_name, tensors)
    if (listener := tracing.active()) is not None:
        static = {} if static_outputs is None else ports.named("output_tensors", node_name, static_outputs)
        for each in (values, static):
            _warn_of_non_tensors(node_name, each)
        for option in kwargs:
            if option not in _EXPORT_OPTIONS:
                tracing.warn(f"`{option}` has no effect on node `{node_name}`", did_you_mean(option, _EXPORT_OPTIONS))
        listener.outputs(
            node_name,
            ports.describe(listener, node_name, values, "output"),
            ports.describe(listener, node_name, static, "output"),
            *ports.export_options(node_name, kwargs),
        )
    return ports.returned(values)


def state_tensors(node_name: str, tensors: Tensors) -> Any:
    """Declare values that a node keeps from tick to tick. Those of the first tick are the initial state."""
    values = ports.named("state_tensors", node_name, tensors)
    if (listener := tracing.active()) is None:
        return ports.returned(values)
    _require_tensors(node_name, values)
    state = ports.describe(listener, node_name, values, "input", "output")
    return ports.returned(values, listener.state(node_name, state))


def update_state(node_name: str, tensors: Tensors) -> Any:
    """Give state its value for the next tick, before `output_tensors`. State that is never updated is an input."""
    values = ports.named("update_state", node_name, tensors)
    if (listener := tracing.active()) is None:
        return ports.returned(values)
    _require_tensors(node_name, values)
    state = ports.describe(listener, node_name, values, "output")
    return ports.returned(values, listener.update_state(node_name, state))


def register_buffer(node_name: str, tensors: Any) -> Any:
    """Name preallocated tensors that a node writes into: one, a list or a dict. Such writes are traced anyway."""
    if not isinstance(tensors, Mapping):
        items = tensors if isinstance(tensors, (list, tuple)) else [tensors]
        tensors = {f"buffer_{index}": item for index, item in enumerate(items)}
    if (listener := tracing.active()) is None:
        return ports.returned(tensors)
    return ports.returned(tensors, listener.buffers(node_name, ports.describe(listener, node_name, tensors)))


def module(node_name: str, model: torch.nn.Module, buffer_names: Sequence[str] | None = None) -> None:
    """Make state of the buffers that `model` reassigns during the node's tick: all, or those named."""
    if (listener := tracing.active()) is not None:
        listener.module(node_name, model, [buffer_names] if isinstance(buffer_names, str) else buffer_names)


def mirror_leapp_tags(source: Any, target: Any) -> Any:
    """Keep the edges that leave `source` across an equal copy that the trace could not follow. Returns `target`."""
    if (listener := tracing.active()) is not None:
        sources, targets = (ports.flatten("mirror_leapp_tags", {"value": each}) for each in (source, target))
        if sources.keys() != targets.keys():
            raise ValueError("mirror_leapp_tags() needs a source and a target of the same structure")
        for name, value in sources.items():
            listener.mirror(as_port(value), as_port(targets[name]))
    return target


def set_semantics(
    node_name: str, inputs: Tensors | None = None, outputs: Tensors | None = None, states: Tensors | None = None
) -> None:
    """Describe ports by name, such as those that `method` makes.

    Each argument is a TensorSemantics or a list of them, which need no `ref`, or a mapping from a port's name to a
    TensorSemantics or a dict of its fields.
    """
    if (listener := tracing.active()) is None:
        return
    groups: list[tuple[Tensors | None, list[Side]]] = [
        (inputs, ["input"]),
        (outputs, ["output"]),
        (states, ["input", "output"]),
    ]
    for group, sides in groups:
        for port, meaning in ports.named("set_semantics", node_name, group or {}).items():
            if not isinstance(meaning, TensorSemantics):
                fields, meaning = meaning, TensorSemantics(port)
                meaning.update(fields)
            for side in sides:
                listener.describe(node_name, side, port, meaning.to_dict(), meaning.dynamic_axes(port))


def method(**params: Any) -> Callable[[Function], Function]:
    """Make a node of a function: its tensor arguments are the inputs, and what it returns the outputs.

    Takes `node_name` (by default the function's), `export_with` and `backend_params`. An output is named after the
    variable that is returned, else `output1`, `output2` and so on.
    """
    return lambda function: as_node(function, params, legacy=False)


def _method(**params: Any) -> Callable[[Function], Function]:
    """As `method`, with inputs in the signature's order. `inputs` and `outputs` add attributes such as `self.gain`."""
    return lambda function: as_node(function, params, legacy=True)


def warp_op(node_name: str, *args: Any, **params: Any) -> Any:
    """LEAPP's block around Warp launches. It changes nothing: every launch in a node is followed anyway."""
    return contextlib.nullcontext()


def _warn_of_non_tensors(node: str, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        for port, leaf in named_leaves(value, str(name)):
            if is_tensor(leaf) or isinstance(leaf, (TensorSemantics, str)) or leaf is None:
                continue
            if leaf is value or isinstance(leaf, numbers.Number):
                problem = f"`{port}` of node `{node}` is not a tensor, so the exported model has no such port"
                tracing.warn(problem, "pass a tensor or a NumPy array, alone or in dicts, lists and tuples")


def _require_tensors(node: str, values: Mapping[str, Any]) -> None:
    for name, value in ports.rebuild(values).items():
        for port, leaf in named_leaves(value, str(name)):
            if not is_tensor(leaf):
                raise TypeError(f"the state `{port}` of node `{node}` must be a tensor, not {type(leaf).__name__}")
