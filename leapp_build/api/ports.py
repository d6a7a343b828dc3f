"""Turns the named values of one annotation into flat ports for the listener, and its answer back into values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from leapp_build.api.semantics import TensorSemantics
from leapp_build.api.tensors import as_port, from_port, is_tensor
from leapp_build.ir.semantics import Side, plain
from leapp_build.trace.annotations import Listener, Values
from leapp_build.trees import map_named_leaves, named_leaves


def named(call: str, node: str, tensors: Any) -> Values:
    """The forms that an annotation takes, as one mapping."""
    if isinstance(tensors, Mapping):
        return tensors
    items = tensors if isinstance(tensors, (list, tuple)) else [tensors]
    by_name: dict[str, Any] = {}
    for item in items:
        if not isinstance(item, TensorSemantics):
            given = type(item).__name__ if items is not tensors else f"{type(item).__name__} in a list"
            raise TypeError(
                f"{call}() for node `{node}` needs a name for each value, and got a bare {given}: "
                'pass {"name": value}, a TensorSemantics or a list of TensorSemantics'
            )
        if not item.name:
            raise ValueError(f"{call}() for node `{node}` got a TensorSemantics without a `name`")
        if item.name in by_name:
            raise ValueError(f"{call}() for node `{node}` got two values named `{item.name}`")
        by_name[item.name] = item
    return by_name


def flatten(node: str, values: Values) -> dict[str, Any]:
    """Each tensor or TensorSemantics, by its port's name."""
    ports: dict[str, Any] = {}
    for name, value in values.items():
        for port, leaf in named_leaves(value, str(name)):
            if isinstance(leaf, TensorSemantics) and leaf.ref is None:
                raise TypeError(f"the TensorSemantics of `{node}/{port}` has no `ref`: give it the tensor")
            if is_tensor(_bare(port, leaf)):
                if port in ports:
                    raise ValueError(
                        f"two values of node `{node}` are both named `{port}`, as nested names join with _"
                    )
                ports[port] = leaf
    return ports


def describe(listener: Listener, node: str, values: Values, *sides: Side) -> dict[str, Any]:
    """Tell the listener what the ports mean, and give their bare tensors."""
    ports = flatten(node, values)
    for port, leaf in ports.items():
        if isinstance(leaf, TensorSemantics):
            for side in sides:
                listener.describe(node, side, port, leaf.to_dict(), leaf.dynamic_axes(port))
    return {port: as_port(_bare(port, leaf)) for port, leaf in ports.items()}


def rebuild(values: Values, ports: Values | None = None) -> dict[str, Any]:
    """The values without their TensorSemantics wrappers, and with the tensors of `ports` where those are given."""

    def swap(port: str, leaf: Any) -> Any:
        leaf = _bare(port, leaf)
        return from_port(ports[port], leaf) if ports and is_tensor(leaf) else leaf

    convert: Callable[[str, Any], Any] = swap if ports else _bare
    return {name: map_named_leaves(value, str(name), convert) for name, value in values.items()}


def returned(values: Values, ports: Values | None = None) -> Any:
    """What an annotation returns: one value bare, several as a tuple."""
    results = tuple(rebuild(values, ports).values())
    return results[0] if len(results) == 1 else results


def _bare(port: str, leaf: Any) -> Any:
    return leaf.ref if isinstance(leaf, TensorSemantics) else leaf


def export_options(node: str, options: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """`export_with` and `backend_params`. A None that is written out asks for the `none` backend."""
    backend, params = options.get("export_with"), options.get("backend_params") or {}
    if not isinstance(backend, str | None):
        raise TypeError(f'`export_with` of node `{node}` must be a name such as "onnx", or None')
    if not isinstance(params, Mapping):
        raise TypeError(f"`backend_params` of node `{node}` must be a dict")
    return "none" if backend is None and "export_with" in options else backend, plain(params)
