"""An array in a kernel, and the elements that some indices pick from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.warp.values import Kind, Untranslatable, Var, apply, cast, select, settled, static

_MOST_ADDRESSES = 1 << 24


@dataclass(frozen=True, eq=False)
class Reference:
    name: str
    tensor: Tensor
    ndim: int
    element: Kind
    indices: tuple[Var, ...] = ()
    """Fewer than `ndim` leave an array, and more lead into a vector or a matrix."""

    @property
    def is_array(self) -> bool:
        return len(self.indices) < self.ndim

    @property
    def rest(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[len(self.indices) :])

    @property
    def kind(self) -> Kind:
        return self.element if len(self.indices) <= self.ndim else "vector" if self.rest else "scalar"

    @property
    def is_static(self) -> bool:
        return all(index.static for index in self.indices)

    def at(self, *indices: Var) -> Reference:
        return replace(self, indices=(*self.indices, *indices))

    def part(self, start: int, length: int, kind: Kind) -> Reference:
        with without_modes():
            return replace(self, tensor=self.tensor.narrow(-1, start, length), element=kind)

    def select(self, test: Var, other: Any) -> Reference | None:
        is_alike = isinstance(other, Reference) and other.tensor is self.tensor and other.rest == self.rest
        return replace(self, indices=select(test, self.indices, other.indices)) if is_alike else None

    def settled(self) -> Reference:
        return replace(self, indices=tuple(settled(each, "its use as an index of a kernel") for each in self.indices))

    def outside(self, static_only: bool = False) -> Any:
        """Whether each thread's index is out of range on this tick."""
        found = np.False_
        for index, size in zip(self.indices, self.tensor.shape, strict=False):
            if index.static or not static_only:
                found = found | ((data := index.numpy()) < -size) | (data >= size)
        return found

    def numbers(self) -> Var:
        """Each element's place in the flattened array. It is clamped, as an idle thread may have any index."""
        steps = [int(np.prod(self.tensor.shape[axis + 1 :])) for axis in range(len(self.indices))]
        terms = [self._within(axis, step) for axis, step in enumerate(steps)]
        ones = (1,) * len(self.rest)
        total = static(np.arange(int(np.prod(self.rest))).reshape(self.rest), torch.int64)
        for term in sorted(terms, key=lambda each: not each.static):
            total = apply("scalar", lambda a, b: a + b.reshape((*b.shape, *ones)), total, term)
        return total

    def addresses(self, threads: tuple[int, ...]) -> Any:
        """For each thread, a row with every address that it may reach."""
        size, reach = self.tensor.element_size(), np.zeros(1, np.int64)
        with without_modes():
            start = np.full(threads, self.tensor.data_ptr())
        for axis, (extent, stride) in enumerate(zip(self.tensor.shape, self.tensor.stride(), strict=True)):
            if axis < len(self.indices) and self.indices[axis].static:
                start = start + self._within(axis, stride * size).numpy()
            else:
                reach = np.add.outer(reach, np.arange(extent) * stride * size).ravel()
        if start.size * reach.size > _MOST_ADDRESSES:
            raise Untranslatable(f"too many threads reach into `{self.name}` to rule out a race", "launch fewer")
        return np.add.outer(start, reach)

    def view(self, numbers: Any) -> Tensor | None:
        """Those elements, if they lie at even steps."""
        places = np.unravel_index(numbers, self.tensor.shape)
        offsets = sum(place * stride for place, stride in zip(places, self.tensor.stride(), strict=True))
        offsets, shape = np.asarray(offsets), numbers.shape
        first = int(offsets.flat[0])
        steps = [int(offsets.take(1, axis).flat[0]) - first if size > 1 else 1 for axis, size in enumerate(shape)]
        expected = first + sum(step * along for step, along in zip(steps, np.indices(shape, sparse=True), strict=True))
        if min(steps, default=1) <= 0 or (offsets != expected).any():
            return None
        with without_modes():
            return self.tensor.as_strided(shape, steps, self.tensor.storage_offset() + first)

    def _within(self, axis: int, step: int) -> Var:
        size = self.tensor.shape[axis]

        def scaled(index: Tensor) -> Tensor:
            index = torch.where(index < 0, index + size, index).clamp(0, size - 1)
            return index if step == 1 else index * step

        return apply("scalar", scaled, cast(self.indices[axis], torch.int64))
