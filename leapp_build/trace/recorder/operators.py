"""What an ATen operator's schema and tags say about it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from leapp_build.aten.private.dispatch import schema
from leapp_build.ir.conditionals import cause_of_faults
from leapp_build.trace.recorder.values import Symbol
from leapp_build.trees import leaves

_SIZED_BY_DATA = {"argwhere", "nonzero_numpy", "masked_select", "unique_dim", "unique_consecutive", "_unique2"}
_PLACEMENT = {"device", "layout", "pin_memory", "memory_format", "non_blocking"}
_RENAMED = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__", "_index_put_impl_": "index_put"}
_RENAMED |= {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}

Dispatch = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class Operator:
    op: Any
    namespace: str
    name: str
    target: str
    types: Mapping[str, str]
    """Of each argument, in order."""
    positional: tuple[str, ...]
    defaults: Mapping[str, Any]
    written: tuple[str, ...]
    outs: tuple[str, ...]
    reshapes_in_place: bool
    seeded: bool
    sized_by_data: bool

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self.positional, args, strict=False)), **kwargs}

    def unbind(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for a graph, which holds no device."""
        last = max((index for index, name in enumerate(self.positional) if name in named), default=-1)
        args = [named.get(name, self.defaults.get(name)) for name in self.positional[: last + 1]]
        keywords = [name for name in self.types if name in named and name not in self.positional]
        return args, {name: named[name] for name in keywords if name not in _PLACEMENT}

    def overloads(self, name: str) -> Iterator[Operator]:
        packet = getattr(getattr(torch.ops, self.namespace), name, None)
        for overload in packet.overloads() if packet else ():
            yield describe(getattr(packet, overload))


@functools.cache
def describe(op: Any) -> Operator:
    arguments, tags = schema(op).arguments, op.tags
    namespace, name = schema(op).name.split("::")
    written = [each for each in arguments if each.alias_info is not None and each.alias_info.is_write]
    return Operator(
        op,
        namespace,
        name,
        f"{namespace}.{name}.{schema(op).overload_name or 'default'}",
        {each.name: str(each.type) for each in arguments},
        tuple(each.name for each in arguments if not each.kwarg_only),
        {each.name: each.default_value for each in arguments if each.has_default_value()},
        tuple(each.name for each in written),
        tuple(each.name for each in written if each.kwarg_only),
        torch.Tag.inplace_view in tags,
        torch.Tag.nondeterministic_seeded in tags or "dropout" in name,
        torch.Tag.dynamic_output_shape in tags or name in _SIZED_BY_DATA or str(op) == "aten.where.default",
    )


@functools.cache
def functional(operator: Operator) -> Operator | None:
    """The variant that returns what an in-place or `out=` operator writes."""
    name = operator.name if operator.outs else _RENAMED.get(operator.name, operator.name.removesuffix("_"))
    wanted = [kind for argument, kind in operator.types.items() if argument not in operator.outs]
    for other in operator.overloads(name):
        kinds = list(other.types.values())
        optional = all(argument in other.defaults for argument in list(other.types)[len(wanted) :])
        if not other.written and kinds[: len(wanted)] == wanted and optional:
            return other
    return None


@functools.cache
def taking_tensors(operator: Operator, names: frozenset[str]) -> Operator | None:
    """The overload that takes tensors for these arguments. It may want tensors for other numbers too."""
    for other in (operator, *operator.overloads(operator.name)):
        if other.written or len(other.types) != len(operator.types):
            continue
        pairs = list(zip(operator.types.items(), other.types.values(), strict=True))
        if all(
            (theirs in _TENSORS and ours in _NUMBERS | _TENSORS) or (theirs == ours and name not in names)
            for (name, ours), theirs in pairs
        ):
            return other
    return None


_TENSORS = {"Tensor", "Optional[Tensor]"}
_NUMBERS = {"number", "Optional[number]"}


def takes_tensor(operator: Operator, name: str) -> bool:
    return operator.types[name] in _TENSORS


def unrepeatable(operator: Operator, named: Mapping[str, Any]) -> tuple[str, str] | None:
    """Why a call gives other results each time, and the fix."""
    if not operator.seeded and "_norm" not in operator.name:
        return None
    named = {**operator.defaults, **named}
    training = named.get("train", named.get("training", named.get("use_input_stats")))
    if not operator.seeded:
        if training and named.get("running_mean") is not None:
            return "this normalisation layer is in training mode", "call `.eval()` on the model before the first tick"
        return None
    rate = named.get("dropout_p", named.get("dropout", named.get("p") if "dropout" in operator.name else None))
    if training is False or rate == 0:
        return None
    if rate is not None or training:
        return "dropout is in training mode", "call `.eval()` on the model before the first tick"
    return no_formula(operator.name)


def fault_causes(operator: Operator, named: Mapping[str, Any]) -> list[Any]:
    """The arguments whose values can make the call raise an error."""
    if operator.namespace != "aten" or (cause := _cause_of_faults(operator.name.rstrip("_"))) is None:
        return []
    given = [each for each in leaves(named) if isinstance(each, torch.Tensor | Symbol)]
    integers = [each for each in given if isinstance(each, Symbol) or not each.is_floating_point()]
    if cause == "divisor":
        return given[1:2] if len(integers) == len(given) and named.get("rounding_mode", operator.name != "div") else []
    return integers if cause == "index" else given


@functools.cache
def _cause_of_faults(name: str) -> str | None:
    return "index" if name == "select" else cause_of_faults(name.lstrip("_"))


def no_formula(function: str) -> tuple[str, str]:
    return (
        f"`{function}` draws random numbers in a way that cannot become a noise input",
        "compute them from normal or uniform draws, use the distribution's mean, or declare them as an input",
    )
