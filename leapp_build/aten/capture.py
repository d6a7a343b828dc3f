"""Captures one call of a module or function as a graph, with `torch.export`."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from leapp_build.aten.exported import from_exported_program
from leapp_build.errors import TraceError, UsageError, did_you_mean
from leapp_build.ir.graph import Graph, Origin
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import Array
from leapp_build.signatures import signature_of
from leapp_build.trees import leaves, record_members

Axes = Mapping[str, Mapping[int, str] | Sequence[int]]


@dataclass(frozen=True)
class Captured:
    graph: Graph
    origins: tuple[Origin, ...]
    weights: Mapping[str, Array]
    example: Callable[[], tuple[list[Any], Any]]
    """Gives the example inputs, and what the Python returns for them."""


def flat_tensors(nested: Any) -> list[Any]:
    """The tensors and arrays inside any nesting of sequences, mappings and dataclasses, in order."""
    return [leaf for leaf in leaves(nested, record_members) if isinstance(leaf, (torch.Tensor, np.ndarray, np.generic))]


def capture(
    model: Callable[..., Any] | ExportedProgram,
    args: Any,
    kwargs: Mapping[str, Any],
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Axes,
    dynamic_shapes: Any,
) -> Captured:
    args = tuple(args or ()) if args is None or isinstance(args, (tuple, list)) else (args,)
    if dynamic_axes and dynamic_shapes is not None:
        raise UsageError("`dynamic_axes` and `dynamic_shapes` exclude each other")
    for names in (input_names or (), output_names or ()):
        if isinstance(names, str) or len(set(names)) < len(names) or not all(names):
            raise UsageError(f"the names {names!r} are not a list of different names")
    if isinstance(model, ExportedProgram):
        program, dims = model, {}
        args, kwargs = (args, kwargs) if args or kwargs else model.example_inputs or ((), {})
    else:
        module = model if isinstance(model, torch.nn.Module) else _Calling(model)
        # `torch.export` takes one tensor that is passed twice for one input.
        args, kwargs = _cloned(args), _cloned(dict(kwargs))
        if dynamic_axes:
            named = input_names or from_exported_program(_export(module, args, kwargs, None))[0].inputs
            names = [each if isinstance(each, str) else each.name for each in named]
            dynamic_shapes = torch.export.ShapesCollection()
            for name, tensor in zip(names, flat_tensors((args, kwargs)), strict=False):
                dynamic_shapes[tensor] = dict.fromkeys(
                    _axes(dynamic_axes, name, tensor.dim()), torch.export.Dim.DYNAMIC
                )
        dims = _named_dims(module, args, kwargs, dynamic_shapes)
        program = _export(module, args, kwargs, _without_names(dynamic_shapes))
    graph = from_exported_program(program, None, output_names)[0]
    if len(input_names or ()) > len(graph.inputs):
        raise UsageError(f"{len(input_names or ())} inputs are named, but the model takes {len(graph.inputs)} tensors")
    names = [*(input_names or ()), *(port.name for port in graph.inputs[len(input_names or ()) :])]
    known = [*names, *(port.name for port in graph.outputs)]
    for name in sorted(dynamic_axes.keys() - set(known)):
        raise UsageError(f"`dynamic_axes` names `{name}`, which is no input or output", hint=did_you_mean(name, known))

    def labelled(port: Port, name: str, given: Mapping[int, str], is_input: bool) -> Port:
        labels = {**given, **_axes(dynamic_axes, name, len(port.shape))}
        if is_input and (frozen := sorted(labels.keys() - port.dynamic.keys())):
            raise TraceError(f"axis {frozen[0]} of `{name}` should be dynamic, but the model fixes its size")
        dynamic = {**port.dynamic, **{axis: Dim(label) for axis, label in labels.items()}}
        return dataclasses.replace(port, name=name, dynamic=dynamic)

    inputs = [labelled(port, names[i], dims.get(i, {}), True) for i, port in enumerate(graph.inputs)]
    graph, origins, weights = from_exported_program(program, inputs, output_names)
    outputs = tuple(labelled(port, port.name, {}, False) for port in graph.outputs)

    def example() -> tuple[list[Any], Any]:
        function = model.module() if isinstance(model, ExportedProgram) else model
        with torch.no_grad():
            return flat_tensors((args, kwargs)), function(*_cloned(args), **_cloned(kwargs))

    return Captured(dataclasses.replace(graph, inputs=tuple(inputs), outputs=outputs), origins, weights, example)


class _Calling(torch.nn.Module):
    """A function as a module with its signature. A method's module lends its tensors their names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            vars(self).update({**vars(owner), "forward": function})


def _cloned(nested: Any) -> Any:
    """A copy of everything, where `map_leaves` would share what is no tensor and lose a named tuple's type."""
    if isinstance(nested, torch.Tensor):
        return nested.detach().clone()
    if type(nested) in (tuple, list):
        return type(nested)(map(_cloned, nested))
    return {key: _cloned(item) for key, item in nested.items()} if type(nested) is dict else copy.deepcopy(nested)


def _export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], shapes: Any) -> ExportedProgram:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")
            return torch.export.export(module, args, dict(kwargs), dynamic_shapes=shapes, strict=False)
    except Exception as error:
        hint = "a size of 0 or 1 in the example cannot be dynamic" if shapes is not None else ""
        raise TraceError(f"torch.export cannot capture the model: {error}", hint=hint) from error


def _axes(dynamic_axes: Axes, name: str, rank: int) -> dict[int, str]:
    given = dynamic_axes.get(name, {})
    if outside := [axis for axis in given if not -rank <= axis < rank]:
        raise UsageError(f"`dynamic_axes` names axis {outside[0]} of `{name}`, which has {rank} axes")
    return {axis % rank: given[axis] if isinstance(given, Mapping) else f"{name}_{axis % rank}" for axis in given}


def _without_names(shapes: Any) -> Any:
    """`dynamic_shapes` may name an axis with a plain string, which `torch.export` does not take."""
    if isinstance(shapes, dict):
        return {key: _without_names(item) for key, item in shapes.items()}
    if isinstance(shapes, (tuple, list)):
        return type(shapes)(map(_without_names, shapes))
    return torch.export.Dim.DYNAMIC if isinstance(shapes, str) else shapes


def _named_dims(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], shapes: Any
) -> dict[int, dict[int, str]]:
    """The names that `dynamic_shapes` gives to axes, by the number of the input tensor."""
    numbers = {id(tensor): number for number, tensor in enumerate(flat_tensors((args, kwargs)))}
    found: dict[int, dict[int, str]] = {}

    def visit(value: Any, spec: Any) -> None:
        if not isinstance(spec, (dict, tuple, list)):
            return
        pairs = list(spec.items() if isinstance(spec, dict) else enumerate(spec))
        if isinstance(value, torch.Tensor):
            labels = {axis: dim if isinstance(dim, str) else getattr(dim, "__name__", None) for axis, dim in pairs}
            found[numbers[id(value)]] = {axis % value.dim(): label for axis, label in labels.items() if label}
        elif isinstance(value, (Mapping, tuple, list)):
            items = dict(enumerate(value.values() if isinstance(value, Mapping) else value))
            for key, item in pairs:
                visit((value if isinstance(value, Mapping) and isinstance(spec, dict) else items).get(key), item)

    if isinstance(shapes, (dict, tuple, list)):
        visit(signature_of(module.forward).bind(*args, **kwargs).arguments, shapes)
    return found
