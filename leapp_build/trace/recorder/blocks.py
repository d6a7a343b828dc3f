"""Allocations by address range, and the values that were written into each.

Storage objects cannot tell aliases: every `torch.from_numpy` makes a new one on the same memory.
"""

from __future__ import annotations

import bisect
import ctypes
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from leapp_build.ir.tensors import Array
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.values import Constant, NodeTick, Output, Phase, Value

_LARGEST_SHADOW = 1 << 20
next_serial = itertools.count(1).__next__


@dataclass(eq=False)
class Layer:
    """A value that lies at some addresses, on top of what was there."""

    layout: Layout
    value: Value | None
    """None for a write that was not recorded."""
    tick: NodeTick | None
    scattered: Array | None = None
    """The address of each of the value's elements, if they are only some of those in `layout`."""
    written: bool = True
    """False where the memory only got a new name, such as an input's."""
    serial: int = field(default_factory=next_serial)
    _sorted: tuple[Array, Array] | None = None

    def shows(self, horizon: Phase) -> bool:
        return self.value is not None and self.tick is not None and self.tick.phase <= horizon

    def locate(self, wanted: Array) -> tuple[Array, Array]:
        """Which of the addresses it holds, and the position in its value of each of those."""
        if self._sorted is None:
            own = self.layout.addresses() if self.scattered is None else self.scattered
            order = np.argsort(own, kind="stable")
            self._sorted = own[order], order
        own, order = self._sorted
        found = np.searchsorted(own, wanted, side="right") - 1
        hits = own[found] == wanted
        return hits, order[found[hits]]


class Block:
    def __init__(self, device: torch.device, start: int, end: int) -> None:
        self.device, self.start, self.end = device, start, end
        self.layers: dict[Any, Layer] = {}
        """Oldest first."""
        self.published: dict[Layout, Output] = {}
        self.constants: dict[Any, tuple[Constant, NodeTick]] = {}
        self.borrowers: weakref.WeakSet[Constant] | None = None
        """Constants too large to copy unless the memory is about to change."""
        self.storages: set[int] = set()
        self.kept: dict[NodeTick, torch.UntypedStorage] = {}
        """NumPy's memory outlives the tensors on it, so we hold one while it has values."""
        self.shadow: bytes | None = None
        """The content as last seen, for memory that NumPy or native code may write behind the dispatcher."""
        self.version = self.last_write = 0
        self.varies = False

    def over(self, layout: Layout) -> Iterator[Layer]:
        """The layers that may overlap, newest first."""
        for layer in reversed(self.layers.values()):
            if (layer.layout.start < layout.end and layout.start < layer.layout.end) or layer.layout == layout:
                yield layer

    def add(self, layer: Layer) -> None:
        layout, whole = layer.layout, layer.scattered is None
        key = layout if layer.scattered is None else layer.scattered.tobytes()
        if whole and (layout.start, layout.end) == (self.start, self.end) and layout.dense:
            self.layers.clear()
            self.varies = False
        self.layers.pop(key, None)
        self.layers[key] = layer
        self.version = layer.serial
        if layer.value is None:
            self.constants.clear()
        elif layer.value.form.trials is not None:
            self.varies = True
        if layer.tick is not None:
            layer.tick.keepers[self] = None
        if layer.written:
            self.last_write = layer.serial
            for other in [other for other in self.published if other == layout or _touches(layer, other)]:
                del self.published[other]

    def watch(self) -> None:
        if self.device.type == "cpu" and 0 < self.end - self.start <= _LARGEST_SHADOW:
            self.shadow = ctypes.string_at(self.start, self.end - self.start)

    def notice_unseen_writes(self, dtype: torch.dtype) -> None:
        before = self.shadow
        self.watch()
        if before is None or self.shadow is None or before == self.shadow:
            return
        changed = np.flatnonzero(np.frombuffer(before, np.uint8) != np.frombuffer(self.shadow, np.uint8))
        addresses = self.start + np.unique(changed // dtype.itemsize) * dtype.itemsize
        span = Layout(int(addresses[0]), int(addresses[-1]) + dtype.itemsize, dtype, addresses.shape, (1,))
        self.add(Layer(span, None, None, addresses))

    def before_write(self) -> None:
        for constant in self.borrowers or ():
            constant.data = constant.data.clone()
        self.borrowers = None

    def forget(self, tick: NodeTick) -> None:
        for layer in self.layers.values():
            if layer.tick is tick:
                layer.value = layer.tick = None
        if all(layer.value is None for layer in self.layers.values()):
            self.layers.clear()
            self.varies = False
        self.published = {key: output for key, output in self.published.items() if output.source is not tick}
        self.constants = {key: entry for key, entry in self.constants.items() if entry[1] is not tick}
        self.kept.pop(tick, None)


def _touches(layer: Layer, layout: Layout) -> bool:
    if layer.layout.start >= layout.end or layout.start >= layer.layout.end:
        return False
    return layer.layout.dtype != layout.dtype or bool(layer.locate(layout.addresses())[0].any())


class Blocks:
    """Finds a storage's block. A block ends with the last storage on it, before its addresses can be used again."""

    def __init__(self) -> None:
        self._attached: dict[int, tuple[Block, int, weakref.ref[Any]]] = {}
        self._empty: dict[int, Block] = {}
        """By address. An empty array has one, and may be a selection that is not empty on another tick."""
        self._starts: list[int] = []
        self._ordered: list[Block] = []
        self._dead: list[int] = []

    def find(self, storage: torch.UntypedStorage) -> Block | None:
        while self._dead:
            self._detach(self._dead.pop())
        start = storage.data_ptr()
        if (entry := self._attached.get(id(storage))) is not None:
            if entry[1] == start:
                return entry[0]
            self._detach(id(storage))  # It was resized, and has moved.
        if not storage.nbytes() and start in self._empty:
            return self._attach(storage, self._empty[start])
        if storage.resizable() or not (met := self._meeting(start, start + storage.nbytes())):
            return None
        return self._attach(storage, self._merge(met, start, start + storage.nbytes()))

    def of(self, storage: torch.UntypedStorage) -> Block:
        if (block := self.find(storage)) is None:
            start = storage.data_ptr()
            block = self._attach(storage, self._insert(Block(storage.device, start, start + storage.nbytes())))
        if block.shadow is None and not storage.resizable():
            block.watch()
        return block

    def _attach(self, storage: torch.UntypedStorage, block: Block) -> Block:
        key, dead = id(storage), self._dead
        self._attached[key] = block, storage.data_ptr(), weakref.ref(storage, lambda _: dead.append(key))
        block.storages.add(key)
        return block

    def _detach(self, key: int) -> None:
        block = self._attached.pop(key)[0]
        block.storages.discard(key)
        if not block.storages:
            self._remove(block)

    def _insert(self, block: Block) -> Block:
        if 0 < block.start < block.end:
            index = bisect.bisect_left(self._starts, block.start)
            self._starts.insert(index, block.start)
            self._ordered.insert(index, block)
        elif block.start:
            self._empty[block.start] = block
        return block

    def _remove(self, block: Block) -> None:
        if 0 < block.start < block.end:
            index = self._ordered.index(block, bisect.bisect_left(self._starts, block.start))
            del self._starts[index], self._ordered[index]
        elif self._empty.get(block.start) is block:
            del self._empty[block.start]

    def _meeting(self, start: int, end: int) -> list[Block]:
        first = max(bisect.bisect_right(self._starts, start) - 1, 0)
        near = self._ordered[first : bisect.bisect_left(self._starts, end)]
        return [block for block in near if block.end > start and end > start]

    def _merge(self, met: list[Block], start: int, end: int) -> Block:
        block, *others = met
        if not others and block.start <= start and end <= block.end:
            return block
        for each in met:
            each.notice_unseen_writes(next((layer.layout.dtype for layer in each.layers.values()), torch.uint8))
            self._remove(each)
        block.start, block.end, block.shadow = min(start, block.start), max(end, met[-1].end), None
        for other in others:
            other.before_write()
            block.layers |= other.layers
            block.published |= other.published
            block.constants |= other.constants
            block.kept |= other.kept
            block.storages |= other.storages
            block.varies |= other.varies
            block.last_write = max(block.last_write, other.last_write)
            for key in other.storages:
                self._attached[key] = (block, *self._attached[key][1:])
            for tick in other.kept:
                tick.keepers[block] = None
        block.version = next_serial()
        return self._insert(block)
