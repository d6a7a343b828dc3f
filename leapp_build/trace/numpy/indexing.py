"""`array[key]` and `array[key] = value`."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.bridge import carriers, operand, plain
from leapp_build.trace.numpy.follow import (
    assign,
    choose_by,
    compute,
    is_followed,
    natively,
    picked,
    source,
    store,
    unfollowed,
)
from leapp_build.trace.numpy.memory import Array
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder import hooks

_NAME = "indexing"


def _items(key: Any) -> tuple[Any, ...]:
    """A traced bound of a slice escapes here."""
    return tuple(map(_settled, key if isinstance(key, tuple) else (key,)))


def _settled(item: Any) -> Any:
    if type(item) is slice:
        return slice(*(each if each is None else operator.index(each) for each in (item.start, item.stop, item.step)))
    if type(item) is TracedScalar and item.array.dtype.kind in "iu" and not bridge.is_traced(item):
        return operator.index(item)
    return item


def _is_basic(item: Any) -> bool:
    kind = type(item)
    return (
        item is None
        or item is Ellipsis
        or kind is slice
        or (issubclass(kind, int | np.integer) and kind is not bool and not any(carriers(item)))
    )


def _is_torch_view(items: tuple[Any, ...]) -> bool:
    return all(_is_basic(item) and not (type(item) is slice and (item.step or 1) < 0) for item in items)


def _names_field(key: Any) -> bool:
    return isinstance(key, str) or (type(key) is list and bool(key) and isinstance(key[0], str))


def _region(array: Array, items: tuple[Any, ...]) -> Array:
    """The view that a basic index selects, even where it is one element."""
    with own_work():
        return np.asarray(array)[items if any(item is Ellipsis for item in items) else (*items, ...)]


def _element(_: Any, element: Array) -> Tensor:
    return operand(element)


def get(native: Callable[..., Any], array: Array, key: Any) -> Any:
    if _names_field(key) or not is_followed(array, key):
        return natively(native, (array, key), {})
    items = _items(key)
    if memory.varying(array) is None and all(map(_is_basic, items)):
        want = natively(native, (array, items), {})
        if isinstance(want, np.ndarray) or array.dtype.hasobject:
            return want
        return compute(_NAME, lambda _: want, _element, (_region(array, items),), {})
    want = natively(native, (array, items), {})
    if _is_torch_view(items) or not isinstance(want, np.ndarray) or not np.may_share_memory(want, array):
        return compute(_NAME, lambda *_: want, _gather, (array, items), {})
    copy = compute(_NAME, lambda *_: want.copy("K"), _gather, (array, items), {})
    picked.append((weakref.ref(copy), weakref.ref(array.base if isinstance(array.base, np.ndarray) else array)))
    return copy


def put(native: Callable[..., Any], array: Array, key: Any, value: Any) -> Any:
    if array.dtype.hasobject:
        return unfollowed("an array of objects", native, array, key, value)
    if not is_followed(array, key, value):
        return natively(native, (array, key, value), {})
    if _names_field(key):
        return put(native, array[key], ..., value)
    items = _items(key)
    if hooks.fixes_sizes() and np.ndim(plain(value)):
        # The value has as many items as this path says that the mask selects, which its data need not.
        items = tuple(
            each for item in items for each in (np.nonzero(item) if _width(item) and _is_mask(item) else [item])
        )
    run = functools.partial(natively, native, (array, items, value), {})
    if memory.varying(array) is None and all(map(_is_basic, items)):
        region = _region(array, items)
        return store(_NAME, region, run, lambda old: assign(old, value, region), value)
    return store(_NAME, array, run, lambda old: scatter(old, array, items, value), (items, value))


class _Selection:
    """An index taken apart. `view` has the axes that arrays index in front, and the slices applied to the others."""

    def __init__(self, tensor: Tensor, items: tuple[Any, ...]) -> None:
        widths = [_width(item) for item in items]
        self.arrays: list[Any] = []
        self.backwards: list[int] = []
        """The axes of `view` that the index runs through the other way."""
        key: list[Any] = []
        axes: list[int] = []
        backwards, places, axis = [], [], 0
        for place, (item, width) in enumerate(zip(items, widths, strict=True)):
            if item is Ellipsis:
                width = tensor.ndim - sum(widths)
                key += [slice(None)] * width
            elif item is None:
                key.append(None)
            elif type(item) is slice and item == slice(None, None, -1):
                backwards.append(len(key))
                key.append(slice(None))
            elif type(item) is slice and (item.step or 1) < 0:
                chosen = range(tensor.shape[axis])[item][::-1]
                backwards.append(len(key))
                key.append(slice(chosen[0], chosen[-1] + 1, chosen.step) if chosen else slice(0, 0))
            elif type(item) is slice:
                key.append(item)
            else:
                self.arrays.append(item)
                places.append(place)
                axes += range(len(key), len(key) + max(width, 1))
                key += [slice(None)] * width or [None]
            axis += width
        view = tensor[tuple(key)] if any(each != slice(None) for each in key) else tensor
        order = [*axes, *(each for each in range(view.ndim) if each not in axes)]
        self.view = view if order == sorted(order) else view.permute(order)
        self.backwards = [order.index(each) for each in backwards]
        self.count = len(axes)
        adjacent = places == list(range(places[0], places[-1] + 1)) if places else False
        self.position = axes[0] if adjacent else 0
        """Where NumPy puts the axes that the arrays give."""

    def indices(self) -> list[Tensor]:
        sizes = iter(self.view.shape)
        return [index for item in self.arrays for index in _positions(item, sizes)]


def _is_mask(item: Any) -> bool:
    return not _is_basic(item) and np.asarray(plain(item)).dtype == np.dtype(bool)


def _width(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return np.ndim(plain(item)) if _is_mask(item) else 1


def _positions(item: Any, sizes: Iterator[int]) -> list[Tensor]:
    if not _is_mask(item):
        index, size = operand(item, np.dtype(np.int64)), next(sizes)
        constant = next(carriers(item), None) is None
        return [index if constant and np.all(np.asarray(item) >= 0) else torch.where(index < 0, index + size, index)]
    for _ in range(max(_width(item), 1)):
        next(sizes)
    if any(map(bridge.is_traced, carriers(item))):
        return list(torch.atleast_1d(operand(item)).nonzero().unbind(1))
    return [operand(each.tolist(), np.dtype(np.int64)) for each in np.atleast_1d(plain(item)).nonzero()]


def _gather(want: Any, array: Array, items: tuple[Any, ...]) -> Tensor:
    if _is_torch_view(items):
        return operand(array)[items]
    selection = _Selection(operand(array), items)
    indices = selection.indices()
    view = selection.view.flip(selection.backwards) if selection.backwards else selection.view
    if not indices:
        return view
    rank = max(index.ndim for index in indices)
    if rank == 0:  # torch would read an index of no dimensions as a Python integer.
        return view[tuple(index.unsqueeze(0) for index in indices)].squeeze(0)
    result = view[tuple(index if index.ndim else index.unsqueeze(0) for index in indices)]
    return _moved(result, 0, selection.position, rank)


def _moved(tensor: Tensor, start: int, end: int, count: int) -> Tensor:
    if start == end:
        return tensor
    return tensor.movedim(list(range(start, start + count)), list(range(end, end + count)))


def scatter(old: Tensor, array: Array, key: Any, value: Any, add: bool = False) -> None:
    items = key if isinstance(key, tuple) else (key,)
    if all(map(_is_basic, items)) and not add:
        return assign(old[items], value, array)
    selection, new = _Selection(old, items), source(value, array)
    view, (first, *others) = selection.view, selection.arrays
    kept = view.ndim - selection.count
    if _is_mask(first) and _width(first) and not others and not add and new.ndim <= kept - selection.position:
        # The value is the same for every chosen element, so no size depends on the mask.
        new = _flipped(new, selection.backwards, view.ndim)
        view.copy_(choose_by(operand(first)[(..., *[None] * kept)], new, view))
        return None
    indices = selection.indices()
    rank = max(index.ndim for index in indices)
    while new.ndim > rank + kept:
        new = new.squeeze(0)
    new = _moved(new[(None,) * (rank + kept - new.ndim)], selection.position, 0, rank)
    new = _flipped(new, selection.backwards, view.ndim)
    lifted = tuple(index if index.ndim else index.unsqueeze(0) for index in indices)
    view.index_put_(lifted, new if rank else new.unsqueeze(0), accumulate=add)
    return None


def _flipped(new: Tensor, axes: list[int], rank: int) -> Tensor:
    from_end = [axis - rank for axis in axes if rank - axis <= new.ndim]
    return new.flip(from_end) if from_end else new


class Flat:
    """`array.flat`."""

    def __init__(self, array: Array, native: Any) -> None:
        self.base, self._native = array, native

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.base.ravel()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        place = self._native.index
        with own_work():
            next(self._native)
        return self[place]

    def __getitem__(self, key: Any) -> Any:
        return self.base.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        positions = np.arange(len(self))[key].ravel()
        values = np.asarray(value).ravel()
        places = []
        for size in reversed(self.base.shape):
            positions, place = np.divmod(positions, size)
            places.append(place)
        np.atleast_1d(self.base)[tuple(reversed(places)) or 0] = values[np.arange(len(positions)) % len(values)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in ("coords", "index"):
            memory.escape(self.base, f"`flat.{name}`")
        return getattr(self._native, name)
