"""Reads and writes a kernel's arrays for all running threads at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leapp_build.errors import Location
from leapp_build.trace.warp import races
from leapp_build.trace.warp.arithmetic import BUILTINS
from leapp_build.trace.warp.masks import Mask, Masks
from leapp_build.trace.warp.races import Access
from leapp_build.trace.warp.references import Reference
from leapp_build.trace.warp.values import Untranslatable, Var, apply, cast, compact, select, static

_REDUCTIONS = {"add": "sum", "min": "amin", "max": "amax"}


class OutOfRange(Untranslatable):
    pass


class _Stored(NamedTuple):
    """What some of the threads have written to their own elements. The other side of the branch may complete it."""

    addresses: frozenset[int]
    value: Var
    mask: Mask


class Memory:
    def __init__(
        self, masks: Masks, where: Callable[[], Location | None], is_real: bool, accesses: list[Access]
    ) -> None:
        """`is_real` is false on a side of a Python branch that was not taken, where an index may be anything."""
        self._masks, self._where, self._is_real = masks, where, is_real
        self.accesses = accesses
        self._stored: dict[Hashable, _Stored] = {}

    def load(self, reference: Reference, mask: Mask) -> Var:
        self._note(reference, mask, "read")
        return self._read(reference)

    def store(self, reference: Reference, value: Var, mask: Mask) -> None:
        access, value = self._note(reference, mask, None), cast(value, reference.tensor.dtype)
        if races.collides(access):
            reference, mask = self._one_writer(access, value, mask)
        if not reference.is_static:
            self._scatter(reference, value, mask, None)
            return
        masks = self._masks
        mask = masks.both(mask, masks.of_threads(~reference.outside(static_only=True)))
        addresses = reference.addresses(masks.shape)
        key, touched = (addresses.tobytes(), reference.kind), frozenset(addresses.ravel().tolist())
        earlier = self._stored.get(key)
        self._stored = {key: each for key, each in self._stored.items() if each.addresses.isdisjoint(touched)}
        if earlier and not races.collides(replace(access, threads=masks.possible(masks.either(mask, earlier.mask)))):
            value = value if mask == masks.all else select(masks.value(mask), value, earlier.value)
            mask = masks.either(mask, earlier.mask)
        if not isinstance(mask, int):
            self._stored[key] = _Stored(touched, value, mask)
            value = select(masks.value(mask), value, self._read(reference))
        self._write(reference, value, masks.possible(mask))

    def atomic(self, name: str, reference: Reference, value: Var, mask: Mask, wants_old: bool) -> Var | None:
        """Without `wants_old`, threads may share an element."""
        if name == "sub":
            name, value = "add", BUILTINS["neg"](value)
        access, value = self._note(reference, mask, None), cast(value, reference.tensor.dtype)
        if wants_old or name not in _REDUCTIONS or not races.collides(access):
            self.accesses.pop()
            old = self.load(reference, mask)
            new = value if name == "exch" else BUILTINS[name if name in _REDUCTIONS else f"bit_{name}"](old, value)
            first = len(self.accesses) - 1
            self.store(reference, new, mask)
            effect = name if name in _REDUCTIONS and not wants_old else None
            self.accesses[first:] = [replace(access, effect=effect)]
            return old
        self.accesses[-1] = replace(access, effect=name)
        if name != "add" and value.data.is_floating_point():
            value = BUILTINS[name](value, _neutral(name, value))  # Warp's minimum skips a NaN.
        outer = np.broadcast_shapes((1,) * len(self._masks.shape), *(each.outer for each in reference.indices))
        axes = tuple(axis for axis, size in enumerate(outer) if size < self._masks.shape[axis])
        first_only = self._first_along(axes)
        if not reference.is_static or races.collides(replace(access, threads=self._masks.possible(first_only))):
            self._scatter(reference, value, mask, name)
            return None
        if mask != self._masks.all:
            value = select(self._masks.value(mask), value, _neutral(name, value))
        shape, reduce = (*self._masks.shape, *value.inner), getattr(torch, _REDUCTIONS[name])
        total = apply(value.kind, lambda data: reduce(data.expand(shape), axes, True).to(data.dtype), value)
        self._stored.clear()
        inside = self._masks.possible(first_only) & ~reference.outside(static_only=True)
        self._write(reference, BUILTINS[name](self._read(reference), total), inside)
        return None

    def _note(self, reference: Reference, mask: Mask, effect: Hashable) -> Access:
        outside = self._is_real and reference.outside() & self._masks.possible(mask)
        if np.any(outside) and (outside & self._masks.value(mask).numpy()).any():
            shape = list(reference.tensor.shape[: reference.ndim])
            raise OutOfRange(f"an index is outside `{reference.name}`, whose shape is {shape}", "test or clamp it")
        threads = self._masks.possible(mask) & ~reference.outside(static_only=True)
        self.accesses.append(access := Access(reference, threads, effect, self._where()))
        return access

    def _one_writer(self, access: Access, value: Var, mask: Mask) -> tuple[Reference, Mask]:
        """Threads may share an element if they all write the same, as to a flag."""
        masks, reference = self._masks, access.reference
        sizes = (1,) * len(masks.shape), value.outer, *(each.outer for each in reference.indices)
        axes = tuple(axis for axis, size in enumerate(np.broadcast_shapes(*sizes)) if size < masks.shape[axis])
        if axes and access.threads.sum(axes).max() > 1:
            anyone = apply(
                "scalar", lambda data: data.expand(masks.shape).int().amax(axes, True) > 0, masks.value(mask)
            )
            mask = masks.both(masks.of(anyone), self._first_along(axes))
            mask = masks.both(mask, masks.of_threads(access.threads.any(axes, keepdims=True)))
        is_uniform = value.static and math.prod(value.outer) == 1
        alone = replace(access, threads=masks.possible(mask) & ~reference.outside(static_only=True))
        if races.collides(alone):
            alone = replace(alone, reference=reference.settled())
            if races.collides(alone) and not is_uniform:
                raise races.race(alone, alone)
        effect = ("set", value.numpy().tobytes()) if is_uniform else object() if axes else None
        self.accesses[-1] = replace(access, reference=alone.reference, effect=effect)
        return alone.reference, mask

    def _first_along(self, axes: tuple[int, ...]) -> int:
        along = np.indices(self._masks.shape, sparse=True)
        return self._masks.of_threads(sum(along[axis] for axis in axes) == 0)

    def _read(self, reference: Reference) -> Var:
        numbers, tensor = reference.numbers(), reference.tensor
        if not tensor.numel():
            return static(np.zeros(reference.rest), tensor.dtype, reference.kind)
        if numbers.static:
            places = numbers.numpy()
            places = compact(places, places.ndim - len(reference.rest))
            if (view := reference.view(places)) is not None:
                return Var(view.clone(), reference.kind)
            numbers = static(places, torch.int64)
        flat = apply("scalar", torch.flatten, numbers).recorded
        return Var(tensor.reshape(-1).index_select(0, flat).reshape(numbers.data.shape), reference.kind)

    def _write(self, reference: Reference, value: Var, threads: Any) -> None:
        if not threads.any():
            return
        shape, data = (*threads.shape, *reference.rest), value.recorded
        places = np.broadcast_to(reference.numbers().numpy(), shape)
        if not threads.all():
            places = places[threads]
            rows = static(np.flatnonzero(threads), torch.int64).recorded
            data = data.expand(shape).reshape(-1, *reference.rest).index_select(0, rows)
        if (view := reference.view(places)) is not None:
            view.copy_(data)
        else:
            along = np.unravel_index(places.ravel(), reference.tensor.shape)
            indices = tuple(static(each, torch.int64).recorded for each in along)
            reference.tensor.index_put_(indices, data.expand(places.shape).reshape(-1))

    def _scatter(self, reference: Reference, value: Var, mask: Mask, name: str | None) -> None:
        """Threads that are not running write to a spare element."""
        tensor, shape = reference.tensor, (*self._masks.shape, *reference.rest)
        numbers, flat = replace(reference.numbers(), kind=reference.kind), tensor.reshape(-1)
        if mask != self._masks.all:
            numbers = select(self._masks.value(mask), numbers, static(tensor.numel(), torch.int64))
            flat = torch.cat([flat, flat.new_zeros(1)])
        index, data = (
            apply("scalar", lambda x: x.expand(shape).reshape(-1), each).recorded for each in (numbers, value)
        )
        if name in (None, "add"):
            flat = flat.scatter_add(0, index, data) if name else flat.scatter(0, index, data)
        else:
            flat = flat.scatter_reduce(0, index, data, _REDUCTIONS[str(name)])
        self._stored.clear()
        tensor.copy_((flat if mask == self._masks.all else flat[:-1]).reshape(tensor.shape))


def _neutral(name: str, like: Var) -> Var:
    data: Tensor = like.data
    if name == "add":
        return static(0, data.dtype)
    if data.is_floating_point():
        return static(math.inf if name == "min" else -math.inf, data.dtype)
    return static(torch.iinfo(data.dtype).max if name == "min" else torch.iinfo(data.dtype).min, data.dtype)
