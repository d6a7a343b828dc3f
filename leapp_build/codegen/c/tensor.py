"""A tensor as the generator sees it: a C formula over strided views of buffers.

Slicing, transposing and broadcasting only change the views, and an elementwise operator only extends the formula. So
neither costs a loop until something needs the values in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from leapp_build.codegen.text import C_TYPES
from leapp_build.ir.tensors import Array

Index = int | str
"""A number, or a C expression."""
Shape = tuple[int, ...]


class Unsupported(Exception):
    """The C cannot do this. The text completes "cannot compile `Conv`: ..."."""


@dataclass(eq=False)
class Buffer:
    name: str
    dtype: str
    size: int
    home: Literal["port", "scratch", "weights"]
    data: Array | None = None
    """The flat values of a weight."""

    def pointer(self, written: bool, qualifier: str = "") -> str:
        """As a function's parameter."""
        return f"{'' if written else 'const '}{C_TYPES[self.dtype]} *{qualifier}{self.name}"


@dataclass(frozen=True)
class View:
    buffer: Buffer
    strides: Shape
    offset: int = 0
    terms: tuple[str, ...] = ()
    """Further parts of the offset, which are known only at run time."""

    def position(self) -> str:
        parts = [*self.terms, *([str(self.offset)] if self.offset or not self.terms else [])]
        return " + ".join(parts).replace("+ -", "- ")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Shape
    views: tuple[View, ...]
    formula: str = "{0}"
    """A C expression, where `{n}` stands for the element of view n."""

    def __post_init__(self) -> None:
        # Whatever the model's attributes say, no view reaches outside its buffer.
        if any(size < 0 for size in self.shape):
            raise Unsupported(f"a tensor would have the shape {list(self.shape)}")
        for view in self.views if self.size else ():
            spans = [(size - 1) * stride for size, stride in zip(self.shape, view.strides, strict=True)]
            first, last = sum(min(each, 0) for each in spans), sum(max(each, 0) for each in spans)
            if view.offset + first < 0 or view.offset + last >= view.buffer.size:
                raise Unsupported("it would read outside a tensor")

    @staticmethod
    def over(buffer: Buffer, shape: Sequence[int]) -> Tensor:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Tensor(buffer.dtype, tuple(shape), (View(buffer, strides),))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_stored(self) -> bool:
        return self.formula == "{0}"

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def known(self) -> Array | None:
        """The values, if they are constant."""
        view = self.views[0]
        if not self.is_stored or view.terms or view.buffer.data is None:
            return None
        data = view.buffer.data
        strides = [stride * data.itemsize for stride in view.strides]
        return np.lib.stride_tricks.as_strided(data[view.offset :], self.shape, strides, writeable=False)

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Unsupported(f"a tensor of shape {list(self.shape)} has no axis {axis}")
        return axis % self.rank

    def memory_order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost, going by the first view that is not broadcast."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1]
        for view in self.views:
            if all(view.strides[axis] for axis in moving):
                return sorted(range(self.rank), key=lambda axis: (axis in moving, -abs(view.strides[axis])))
        return list(range(self.rank))

    def restrided(self, shape: Sequence[int], strides: Callable[[Shape], Sequence[int]]) -> Tensor:
        views = tuple(replace(view, strides=tuple(strides(view.strides))) for view in self.views)
        return replace(self, shape=tuple(shape), views=views)

    def transposed(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise Unsupported(f"{list(order)} is no order of {self.rank} axes")
        return self.restrided([self.shape[axis] for axis in order], lambda old: [old[axis] for axis in order])

    def moved(self, axis: int, to: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(to), order.pop(self.axis(axis)))
        return self.transposed(order)

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise Unsupported(f"the shape {list(self.shape)} does not broadcast to {list(shape)}")
        added = [0] * (len(shape) - self.rank)
        return self.restrided(shape, lambda old: added + [old[at] * (n != 1) for at, n in enumerate(self.shape)])

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        if count and not (0 <= start < self.shape[axis] and 0 <= start + (count - 1) * step < self.shape[axis]):
            raise Unsupported("it would read outside a tensor")

        def cut(view: View) -> View:
            stride = view.strides[axis]
            offset = view.offset + (start * stride if count else 0)
            return replace(view, offset=offset, strides=with_item(view.strides, axis, stride * step))

        return replace(self, shape=with_item(self.shape, axis, count), views=tuple(map(cut, self.views)))

    def picked(self, axis: int, index: Index) -> Tensor:
        """Without that axis. The caller sees to it that an index in C is within the axis."""

        def pick(view: View) -> View:
            stride, strides = view.strides[axis], with_item(view.strides, axis)
            if isinstance(index, int) or not stride:
                return replace(view, strides=strides, offset=view.offset + (int(index) * stride if stride else 0))
            return replace(view, strides=strides, terms=(*view.terms, index if stride == 1 else f"{stride} * {index}"))

        if not self.shape[axis]:
            raise Unsupported("it indexes an empty axis")
        return replace(self, shape=with_item(self.shape, axis), views=tuple(map(pick, self.views)))

    def __getitem__(self, indices: Sequence[Index]) -> Tensor:
        """Picks along the first axes."""
        return self.picked(0, indices[0])[indices[1:]] if indices else self

    def viewed(self, shape: Sequence[int]) -> Tensor | None:
        """Reshaped, unless that needs a copy."""
        if math.prod(shape) != self.size:
            raise Unsupported(f"the shape {list(self.shape)} cannot become {list(shape)}")
        found = {view.strides: _strides_for(shape, self.shape, view.strides) for view in self.views}
        return None if None in found.values() else self.restrided(shape, lambda old: found[old] or ())

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        """For changes that never need a copy: splitting an axis, and adding or dropping axes of size 1."""
        result = self.viewed(shape)
        assert result is not None
        return result


def with_item(items: Sequence[int], place: int, *new: int) -> Shape:
    """With `new`, which may be none or several, in place of one item."""
    return (*items[:place], *new, *items[place + 1 :])


def _strides_for(wanted: Sequence[int], shape: Shape, strides: Shape) -> Shape | None:
    if not math.prod(shape):
        return (0,) * len(wanted)
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == size * stride and size > 1:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    found, left, step = [], 1, 1
    for size in reversed(wanted):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        found.append(step)
        left, step = left // size, step * size
    return tuple(reversed(found))
