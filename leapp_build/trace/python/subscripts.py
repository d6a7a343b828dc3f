"""`container[key]` where the key, or a bound of a slice, is traced."""

from __future__ import annotations

import collections
import enum
import math
from typing import Any

import numpy as np
import torch

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python import limits
from leapp_build.trace.python.arithmetic import (
    SORTED_BY_PYTHON,
    as_number,
    as_tensor,
    blurred,
    either,
    is_traced,
    numbers_in,
    stacked,
)
from leapp_build.trace.python.bounds import affine
from leapp_build.trace.python.choices import OneOf, times_equal
from leapp_build.trace.python.leaves import Leaf, leaf_of
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.unknown import Unknown, picked_from
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.values import Value
from leapp_build.trees import leaves

SEQUENCES = (list, tuple, collections.deque, str, range)
_FEW_ITEMS = 16


class Indexed:
    """A list, a tuple or a dict, which a traced key picks from."""

    def __init__(self, container: Any, paths: Paths) -> None:
        self._container, self._paths = container, paths

    def __getitem__(self, key: Any) -> Any:
        items = self._container
        if type(key) is Unknown:
            return picked_from(key, [*(items.values() if isinstance(items, dict) else items)])
        is_table = type(items) in SEQUENCES and len(items) > 2 and _is_index(key)
        kinds = set(map(type, items)) if is_table else set()
        if kinds and kinds <= {int, float} and user_location() not in self._paths.facts.keep_types:
            dtype = torch.float64 if float in kinds else torch.int64
            found = torch.tensor(list(items), dtype=dtype)[as_number(key) + 0].item()
            return blurred(self._paths, found) if len(kinds) > 1 else found
        if len(items) > _FEW_ITEMS and kinds in ({torch.Tensor}, {np.ndarray}) and self._is_a_table(items):
            found = (torch if torch.Tensor in kinds else np).stack(list(items))[as_number(key) + 0]
            self._paths.copies.append((user_location(), [found, *items]))
            return found
        return items[self._key(key, adds=hasattr(type(items), "__missing__"))]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is Unknown:
            self._paths.forget(self._container, key)
        self._container[self._key(key, adds=True)] = value

    def __delitem__(self, key: Any) -> None:
        if type(key) is Unknown:
            self._paths.forget(self._container, key)
        del self._container[self._key(key, adds=False)]

    def _is_a_table(self, arrays: Any) -> bool:
        """Whether a copy of a row of their stack will do, which needs no path for each."""
        forms = {(each.shape, each.dtype, str(getattr(each, "device", ""))) for each in arrays}
        if any(getattr(each, "__dict__", None) for each in arrays):
            return False
        return len(forms) == 1 and arrays[0].ndim and user_location() not in self._paths.facts.keep_aliases

    def _key(self, key: Any, adds: bool) -> Any:
        if isinstance(self._container, dict):
            return self._in_dict(key, adds) if is_traced_key(key) else key
        if not _is_index(key):
            return key
        self._paths.recorder.may_fault(IndexError)
        count, index = len(self._container), as_number(key)
        if any(each.site.is_round for each in self._paths.statements):
            # A loop that resumes at a stored index has one way to go from each, and many from an index not known.
            self._paths.list_integers([*filter(None, affine(_value(self._paths, index))[:1])])
        place = _value(self._paths, index % count if count else index)
        found = self._paths.integer(place) if _FEW_ITEMS < count <= limits.MOST_CHOICES else None
        found = self._paths.choose(place, range(count - 1)) if found is None else found
        return count - 1 if found is None else found

    def _in_dict(self, key: Any, adds: bool) -> Any:
        for each in keys_like(key, self._container):
            if key == each:
                return each
        if not adds:
            raise KeyError("a traced key")
        return new_key(self._paths, self._container, key)


def new_key(paths: Paths, container: Any, key: Any) -> Any:
    """For a dict or a set, what a traced key is on this path. With too many to try, the container becomes unknown."""
    numbers = [each for each in leaves(key) if is_traced_key(each)]
    counts = (math.inf if isinstance(each, float | np.floating) else _spread(paths, each) + 1 for each in numbers)
    if math.prod(counts) <= limits.MOST_ITEMS:
        return _settled_key(paths, key)
    with unrecorded():
        name = paths.start.name_of(id(container)) or f"a {type(container).__name__}"
    message = f"an output depends on `{name}`, whose keys change from tick to tick"
    return paths.forget(container, Unknown(Diagnostic(message, user_location(), "use a tensor of fixed size")))


def _settled_key(paths: Paths, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(_settled_key(paths, each) for each in key)
    return paths.integer(_value(paths, key)) if is_traced_key(key) else key


class Sliced:
    """A tensor or an array. A slice of it has one length on each path."""

    def __init__(self, array: Any, paths: Paths) -> None:
        self._array, self._paths = array, paths

    def __getitem__(self, key: Any) -> Any:
        array, parts = self._array, [*(key if type(key) is tuple else (key,))]
        for place, axis in self._traced_slices(parts):
            if (rows := self._window(parts[place], array.shape[axis])) is None:
                parts[place] = self._settled(parts[place], array.shape[axis])
                continue
            array = _rows_of(array, axis, rows)
            parts[place] = slice(None)
            self._paths.copies.append((user_location(), [array, self._array]))
        return array[tuple(parts) if type(key) is tuple else parts[0]]

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = [*(key if type(key) is tuple else (key,))]
        array, traced = self._array, self._traced_slices(parts)
        if traced and not getattr(value, "ndim", isinstance(value, SEQUENCES)) and set(map(type, parts)) == {slice}:
            return self._fill(parts, [place for place, _ in traced], value)
        for place, axis in traced:
            if (rows := self._window(parts[place], array.shape[axis])) is not None:
                parts[place], window = slice(None), _rows_of(array, axis, rows)
                Sliced(window, self._paths)[tuple(parts)] = value
                array[(*[slice(None)] * axis, _like(array, rows))] = window
                return None
            parts[place] = self._settled(parts[place], array.shape[axis])
        array[tuple(parts) if type(key) is tuple else parts[0]] = value
        return None

    def _fill(self, parts: list[slice], traced: list[int], value: Any) -> None:
        """With one number, through a mask, so that the bounds need not be known."""
        view = self._array[tuple(slice(None) if axis in traced else part for axis, part in enumerate(parts))]
        inside = torch.tensor(True)
        for axis in traced:
            places = torch.arange(size := view.shape[axis]).reshape(-1, *[1] * (view.ndim - axis - 1))
            start, stop = parts[axis].start, parts[axis].stop
            inside = inside if start is None else inside & (places >= _clamped(start, size))
            inside = inside if stop is None else inside & (places < _clamped(stop, size))
        filled = view.clone() if isinstance(view, torch.Tensor) else view.copy()
        filled[...] = value
        view[...] = (torch if isinstance(view, torch.Tensor) else np).where(_like(view, inside), filled, view)

    def _traced_slices(self, parts: list[Any]) -> list[tuple[int, int]]:
        """The place of each among the parts, and its axis. That of a size that varies is left as it is."""
        found, axis = [], 0
        widths = [_axes_taken(part) for part in parts]
        for place, part in enumerate(parts):
            if type(part) is slice and part.step is None and any(map(self._is_data, (part.start, part.stop))):
                found += [(place, axis)] if axis < self._array.ndim and type(self._array.shape[axis]) is int else []
            axis += self._array.ndim - sum(widths) if part is Ellipsis else widths[place]
        return found

    def _is_data(self, bound: Any) -> bool:
        is_size = type(bound) is TracedNumber and bound.symbol.value and bound.symbol.value.form.number is not None
        return _is_index(bound) and not is_size

    def _window(self, part: slice, size: int) -> torch.Tensor | None:
        """The rows of `[i : i + n]`, to copy. If either is then written, only a real view at each place will do."""
        paths = self._paths
        if not (_is_index(part.start) and _is_index(part.stop)) or user_location() in paths.facts.keep_aliases:
            return None
        start, stop = _value(paths, part.start), _value(paths, part.stop)
        with unrecorded():
            (*first, begins), (*second, ends) = affine(start), affine(stop)
        if first != second or not 0 < (length := ends - begins) <= limits.MOST_CHOICES:
            return None
        if paths.range_of(start)[0] >= 0 and paths.range_of(stop)[1] <= size:
            return torch.arange(length) + as_tensor(part.start, torch.int64)
        if self._waits_for_ranges():
            return torch.arange(length) % size
        low, high = _clamped(part.start, size), _clamped(part.stop, size)
        first_start, last_start = paths.range_of(start)
        least = int(min(max(size - last_start, 0), length)) if first_start >= 0 else 0
        found = paths.choose(_value(paths, high - low), range(length, least, -1))
        return torch.arange(least if found is None else found) + low

    def _waits_for_ranges(self) -> bool:
        """Then this round only shows how the counters move, and any slice will do."""
        self._paths.wants_ranges |= self._paths.facts.ranges is None
        return self._paths.wants_ranges

    def _settled(self, part: slice, size: int) -> slice:
        def settled(bound: Any) -> Any:
            if not self._is_data(bound):
                return bound
            if _spread(paths, bound) > 2 * size:
                if self._waits_for_ranges():
                    return int(_leaf(paths, bound).data)
                bound = _clamped(bound, size).item()
            return paths.integer(_value(paths, bound)) if _spread(paths, bound) < limits.MOST_CHOICES else bound

        paths = self._paths
        return slice(settled(part.start), settled(part.stop))


def is_traced_key(key: Any) -> bool:
    if type(key) is tuple:
        return any(map(is_traced_key, key))
    return isinstance(key, int | float | np.generic) and is_traced(key)


def keys_like(key: Any, container: Any) -> list[Any]:
    """Those that a traced key could equal, in the same order on every run."""
    if type(key) is tuple:
        return sorted((each for each in container if isinstance(each, tuple) and len(each) == len(key)), key=repr)
    return sorted(each for each in container if isinstance(each, int | float | np.number | np.bool_))


def member_of(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What calling an Enum gives."""
    if len(args) != 1 or not is_traced_key(args[0]):
        return kind(*args, **kwargs)
    for member in kind:
        if member.value == args[0]:
            return member
    if issubclass(kind, enum.Flag) or kind._missing_.__func__ is not enum.Enum._missing_.__func__:  # type: ignore[attr-defined]
        return kind(*args)
    raise ValueError(f"no member of {kind.__name__} has this value")


def by_keys(paths: Paths, function: Any, items: list[Any], keys: list[Any], options: dict[str, Any]) -> Any:
    """`min`, `max` or `sorted` with a `key`. Python's own would make a path of each outcome of each comparison."""
    numbers, places = numbers_in([as_number(key) if is_traced(key) else key for key in keys]), range(len(items))
    if any(map(is_traced, numbers)) and function is not sorted:
        best, place = numbers[0], 0
        for number, key in enumerate(numbers[1:], 1):
            test = key < best if function is min else key > best
            best, place = either(paths, test, key, best), either(paths, test, number, place)
        return Indexed(items, paths)[place]
    if any(map(is_traced, numbers)) and len(numbers_in(items)) > SORTED_BY_PYTHON and not any(map(is_traced, items)):
        order = stacked(numbers).sort(descending=bool(options.get("reverse")), stable=True).indices
        return [Indexed(items, paths)[place] for place in order.tolist()]
    found = function(places, **options | {"key": keys.__getitem__})
    return [items[place] for place in found] if function is sorted else items[found] if items else found


def count_of(items: Any, wanted: Any) -> Any:
    """As a sum, where Python's own would branch on each item."""
    if any(type(each) is OneOf for each in items):
        return sum(as_number(times_equal(each, wanted)) + 0 for each in items)
    if numbers_in([*items, wanted]) and any(map(is_traced, (*items, wanted))):
        return sum(as_number(each == wanted) + 0 for each in items)
    return items.count(wanted)


def _rows_of(array: Any, axis: int, rows: torch.Tensor) -> Any:
    return (
        array.index_select(axis, _like(array, rows))
        if isinstance(array, torch.Tensor)
        else array.take(rows.numpy(), axis)
    )


def _like(array: Any, tensor: torch.Tensor) -> Any:
    return tensor.to(array.device) if isinstance(array, torch.Tensor) else tensor.numpy()


def _clamped(bound: Any, size: int) -> torch.Tensor:
    index = as_tensor(bound, torch.int64)
    return torch.where(index < 0, index + size, index).clamp(0, size)


def _value(paths: Paths, number: Any) -> Value:
    return _leaf(paths, number).value


def _leaf(paths: Paths, number: Any) -> Leaf:
    number = as_number(number)
    with unrecorded():
        leaf = leaf_of(number, paths.recorder)
    assert leaf is not None
    return leaf


def _spread(paths: Paths, number: Any) -> float:
    low, high = paths.logic.bounds.of(_value(paths, number))
    return high - low


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis or type(part) is bool:
        return 0
    is_mask = isinstance(part, torch.Tensor | np.ndarray) and "bool" in str(part.dtype)
    return int(part.ndim) if is_mask else 1


def _is_index(key: Any) -> bool:
    if isinstance(key, torch.Tensor | np.ndarray):
        return "int" in str(key.dtype) and key.reshape(-1).shape[0] == 1 and is_traced(key)
    return isinstance(key, int | np.integer | np.bool_) and is_traced(key)
