"""Dataclasses to JSON data and back, led by their type annotations."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def to_data(value: Any) -> Any:
    """Fields with `compare=False`, such as a place in leapp.yaml, are left out: they must not reach a key."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [to_data(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_data(item) for key, item in value.items()}
    return {each.name: to_data(getattr(value, each.name)) for each in dataclasses.fields(value) if each.compare}


def from_data(kind: type[T], data: Any) -> T:
    return typing.cast(T, _reader(typing.cast(Any, kind))(data))


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}
        return lambda data: kind(**{name: fields[name](item) for name, item in data.items()})
    if origin in (typing.Union, types.UnionType):
        first = _reader(arguments[0])
        return lambda data: None if data is None else first(data)
    if origin is tuple:
        element = _reader(arguments[0])
        return lambda data: tuple(map(element, data))
    if origin in (dict, Mapping):
        key_of, value_of = arguments[0], _reader(arguments[1])
        return lambda data: {key_of(key): value_of(item) for key, item in data.items()}
    return lambda data: data
