"""Which value each tensor holds, through views, aliases and writes.

A write lays a value over some addresses, and a read gathers what lies on top, so every pattern of aliasing comes out
right and only the elements that are really read count as read. Addresses hold for one size and one index alone, so a
view also remembers the operations that made it, which are used where a size or an index varies.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from leapp_build.ir.tensors import Array
from leapp_build.trace.recorder.assemble import assemble
from leapp_build.trace.recorder.blocks import Block, Blocks, Layer, next_serial
from leapp_build.trace.recorder.layout import Layout, storage_of
from leapp_build.trace.recorder.tape import Size, Tape
from leapp_build.trace.recorder.values import Constant, Form, NodeTick, Output, Phase, Value

_LARGEST_COPY = 1 << 16
_LARGEST_NUMPY_COPY = 1 << 23
_MOST_PIECES = 32
_HINT = "make a copy with `.clone()` first, and work on that"


@dataclass(eq=False)
class View:
    layout: Layout
    root: torch.Tensor
    """The tensor that the chain of views starts from."""
    tick: NodeTick
    parent: View | None = None
    step: Callable[[Value], Value] | None = None
    """From the parent's value, or the root's, to this one."""
    indexed: bool = False
    """Whether its addresses do not tell its value, as when a traced index picked them."""
    known: tuple[object, Value] | None = None
    pinned: tuple[int, Value] | None = None
    """Its value for as long as the block's last write is this one."""

    def forget(self, tick: NodeTick) -> None:
        self.parent = self.step = self.known = self.pinned = None


class Memory:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.blocks = Blocks()
        self.views = WeakIdKeyDictionary()

    def find(self, tensor: torch.Tensor) -> Block | None:
        block = None if (storage := storage_of(tensor)) is None else self.blocks.find(storage)
        if block is not None and block.shadow is not None:
            block.notice_unseen_writes(tensor.dtype)
        return block

    def block(self, tensor: torch.Tensor) -> Block:
        self.find(tensor)
        return self.blocks.of(tensor.untyped_storage())

    def view(self, tensor: torch.Tensor, horizon: Phase) -> View | None:
        view: View | None = self.views.get(tensor)
        return view if view and view.tick.phase <= horizon and view.layout == Layout.of(tensor) else None

    def held(self, tensor: torch.Tensor, horizon: Phase) -> list[Value]:
        """The recorded values that the tensor has elements of, without recording a read."""
        if (block := self.find(tensor)) is None:
            return []
        if (view := self.view(tensor, horizon)) and view.indexed:
            return [self.read(tensor, horizon)]
        layout = Layout.of(tensor)
        if published := _published(block, layout, horizon):
            return [published]
        if block.varies and layout.start == layout.end:
            return [self.read(tensor, horizon)]  # It has no elements now, and that is data too.
        near = [layer] if (layer := _exactly(block, layout)) else [each for each, _, _ in _owners(block, layout)]
        return [layer.value for layer in near if layer.value is not None and layer.shows(horizon)]

    def varies(self, tensor: torch.Tensor) -> bool:
        """Whether its shape or its place may be another on another tick."""
        if (storage := storage_of(tensor)) is None or (block := self.blocks.find(storage)) is None:
            return False
        return block.varies or bool((view := self.view(tensor, self.tape.horizon)) and view.indexed)

    def sizes(self, tensor: torch.Tensor) -> list[Size]:
        return self.tape.sizes(self.read(tensor)) if self.varies(tensor) else list(tensor.shape)

    def read(self, tensor: torch.Tensor, horizon: Phase | None = None) -> Value:
        horizon = self.tape.horizon if horizon is None else horizon
        if storage_of(tensor) is None:
            return self.tape.refused(Form(tensor.dtype, ()), "only dense tensors can be exported", "use `.to_dense()`")
        block, layout = self.block(tensor), Layout.of(tensor)
        if (view := self.view(tensor, Phase.SETTLED)) is not None:
            pinned = view.pinned[1] if view.pinned and view.pinned[0] == block.last_write else None
            if view.tick.phase <= horizon and pinned is not None:
                return pinned
            if view.tick.phase > horizon and view.indexed:
                was = self.read(tensor, Phase.SETTLED)
                return Constant(Form.of(tensor), self.tape.origin(), was.source, was, data=tensor.clone())
        if published := _published(block, layout, horizon):
            return published
        view = view if view and view.tick.phase <= horizon and view.step else None
        if view and (view.indexed or block.varies or _is_one_value(block, Layout.of(view.root), horizon)):
            return self._replay(view, block, horizon)
        return self._gather(block, tensor, layout, horizon)

    def is_mixed(self, tensor: torch.Tensor) -> bool:
        """Whether some of its elements were written and others, perhaps, not."""
        block = None if self.varies(tensor) else self.find(tensor)
        return block is not None and not _is_one_value(block, Layout.of(tensor), self.tape.horizon)

    def read_some(self, tensor: torch.Tensor, addresses: Array) -> Value:
        """Of a mixed tensor. The elements at other addresses may come out as zeros."""
        layout = Layout.of(tensor)
        wanted = np.isin(layout.addresses(), addresses)
        return self._gather(self.block(tensor), tensor, layout, self.tape.horizon, wanted)

    def prepare(self, tensor: torch.Tensor) -> Value | None:
        """Before a real write to a view that varies: the root as it still is."""
        view = self.view(tensor, self.tape.horizon)
        return self.read(view.root) if view and view.step and self.varies(tensor) else None

    def accept(self, tensor: torch.Tensor) -> None:
        """After a real write that leaves the recorded values as they are."""
        if (block := self.blocks.find(tensor.untyped_storage())) is not None and block.shadow is not None:
            block.watch()

    def write(
        self, tensor: torch.Tensor, value: Value, scattered: Array | None = None, root: Value | None = None
    ) -> None:
        """After the real write. `root` is what `prepare` gave."""
        block = self.blocks.of(tensor.untyped_storage())
        view = self.view(tensor, self.tape.horizon)
        if block.shadow is not None:
            block.watch()
        if view is not None and root is not None:
            value, tensor = self._scatter(view, root, value), view.root
        self._lay(block, tensor, Layer(Layout.of(tensor), value, self.tape.tick_of(value), scattered))

    def erase(self, tensor: torch.Tensor) -> None:
        """After a real write that is not recorded."""
        if (storage := storage_of(tensor)) is not None and (block := self.blocks.find(storage)) is not None:
            if block.shadow is not None:
                block.watch()
            block.add(Layer(Layout.of(tensor), None, None))

    def label(self, tensor: torch.Tensor, value: Value, tick: NodeTick | None) -> None:
        """Say that the tensor, as it is, holds `value`."""
        self.views.pop(tensor, None)
        self._lay(self.block(tensor), tensor, Layer(Layout.of(tensor), value, tick, written=False))

    def publish(self, tensor: torch.Tensor, output: Output, tick: NodeTick) -> None:
        """Let other nodes recognise the tensor. Of two outputs that are one tensor, the first counts."""
        block, layout = self.block(tensor), Layout.of(tensor)
        if (view := self.view(tensor, Phase.CLOSED)) and view.indexed:
            view.pinned = block.last_write, output
        elif layout not in block.published or block.published[layout].source is not tick:
            block.published[layout] = output
        self._keep(block, tensor, tick)

    def overwritten(self, constant: Constant) -> list[Layer]:
        """What has been laid over the elements of a constant since they were read."""
        if constant.place is None or constant.layout is None or (block := self.find(constant.place)) is None:
            return []
        if block.version < constant.serial:
            return []
        layers = [layer for layer, _, _ in _owners(block, constant.layout, constant.needed)]
        return [layer for layer in layers if layer.serial > constant.serial]

    def _lay(self, block: Block, tensor: torch.Tensor, layer: Layer) -> None:
        block.add(layer)
        if layer.tick is not None:
            self._keep(block, tensor, layer.tick)

    def _keep(self, block: Block, tensor: torch.Tensor, tick: NodeTick) -> None:
        tick.keepers[block] = None
        if not (storage := tensor.untyped_storage()).resizable():
            block.kept.setdefault(tick, storage)

    def _replay(self, view: View, block: Block, horizon: Phase) -> Value:
        stamp = (block.version, horizon, self.tape.tick_of())
        chain, link = [], view
        while not (link.known and link.known[0] == stamp):
            chain.append(link)
            if link.parent is None:
                value = self._gather(block, view.root, Layout.of(view.root), horizon)
                break
            link = link.parent
        else:
            value = link.known[1]
        for link in reversed(chain):
            value = _step(self.tape, link, value)
            link.known = stamp, value
        return value

    def _scatter(self, view: View, root: Value, value: Value) -> Value:
        """The root with `value` in the view's place, found by taking the same view of the elements' numbers."""
        tape = self.tape
        sizes, flat = tape.sizes(root), tape.flatten(root)
        numbers = Form(torch.int64, flat.form.shape)
        index = tape.reshape(
            tape.call("aten.arange.default", [tape.count(sizes)], {"dtype": torch.int64}, [numbers])[0], sizes
        )
        chain = [view]
        while chain[-1].parent is not None:
            chain.append(chain[-1].parent)
        for link in reversed(chain):
            index = _step(tape, link, index)
        if view.layout.dtype != view.root.dtype:
            return tape.refused(root.form, "this writes to memory through a view of another dtype", _HINT)
        return tape.reshape(tape.op("scatter.src", flat, 0, tape.flatten(index), tape.flatten(value), like=flat), sizes)

    def _gather(
        self, block: Block, tensor: torch.Tensor, layout: Layout, horizon: Phase, wanted: Array | None = None
    ) -> Value:
        if (layer := _exactly(block, layout)) and layer.value is not None and layer.shows(horizon):
            return layer.value
        if not any(layer.shows(horizon) for layer in block.over(layout)) or layout.start == layout.end:
            return self._constant(block, tensor, layout, horizon, wanted)
        count = math.prod(layout.shape)
        pieces: list[Value] = []
        owners, positions = np.full(count, -1), np.arange(count)
        for layer, elements, found in _owners(block, layout, wanted):
            if layer.value is None or not layer.shows(horizon):
                continue
            if layer.layout.dtype != layout.dtype:
                return self.tape.refused(Form.of(tensor), "this reads memory that was written as another dtype", _HINT)
            if layer.value.form.trials is not None:
                return self.tape.refused(Form.of(tensor), "this alias of a tensor freezes a size that varies", _HINT)
            owners[elements], positions[elements] = len(pieces), found
            pieces.append(layer.value)
        if (unwritten := owners < 0).any():
            needed = unwritten if wanted is None else unwritten & wanted
            rest = self._constant(block, tensor, layout, horizon, None if needed.all() else needed)
            if not pieces:
                return rest
            owners[unwritten] = len(pieces)
            pieces.append(rest)
        value = assemble(self.tape, pieces, owners, positions, layout.shape)
        if len(pieces) > _MOST_PIECES and horizon == Phase.OPEN and not unwritten.any():
            self._lay(block, tensor, Layer(layout, value, self.tape.tick_of(value)))
        return value

    def _constant(
        self, block: Block, tensor: torch.Tensor, layout: Layout, horizon: Phase, needed: Array | None
    ) -> Value:
        key, tick = (layout, None if needed is None else needed.tobytes()), self.tape.tick_of()
        if (known := block.constants.get(key)) and known[1] is tick and horizon < Phase.SETTLED:
            return known[0]
        was: Value | None = None
        if horizon == Phase.OPEN:
            was = _published(block, layout, Phase.SETTLED) if needed is None else None
            if was is None and any(layer.shows(Phase.SETTLED) for layer, _, _ in _owners(block, layout, needed)):
                was = self._gather(block, tensor, layout, Phase.SETTLED, needed)
        place = tensor.detach()
        constant = Constant(
            Form.of(tensor),
            self.tape.origin(),
            was.source if was else None,
            was,
            place,
            layout,
            needed,
            next_serial(),
            data=place,
        )
        largest = _LARGEST_COPY if tensor.untyped_storage().resizable() else _LARGEST_NUMPY_COPY
        if needed is not None:
            unread = torch.tensor(~needed, device=place.device).reshape(layout.shape)
            constant.data = place.masked_fill(unread, 0)
        elif layout.end - layout.start <= largest and not isinstance(tensor, torch.nn.Parameter):
            constant.data = place.clone()
        else:
            block.borrowers = block.borrowers or weakref.WeakSet()
            block.borrowers.add(constant)
        if tick is not None and horizon < Phase.SETTLED:
            block.constants[key] = constant, tick
            tick.keepers[block] = tick.keepers[constant] = None
            if tick.on_constant is not None:
                tick.on_constant(constant)
        return constant


def _step(tape: Tape, view: View, value: Value) -> Value:
    if view.step is None:
        return tape.refused(Form(view.layout.dtype, view.layout.shape), "this view is from an earlier tick", _HINT)
    return view.step(value)


def _published(block: Block, layout: Layout, horizon: Phase) -> Output | None:
    output = block.published.get(layout) if horizon > Phase.OPEN else None
    return output if output and output.source and output.source.phase <= horizon else None


def _exactly(block: Block, layout: Layout) -> Layer | None:
    top = next(block.over(layout), None)
    return top if top and top.layout == layout and top.scattered is None else None


def _is_one_value(block: Block, layout: Layout, horizon: Phase) -> bool:
    return bool(_exactly(block, layout)) or not any(layer.shows(horizon) for layer in block.over(layout))


def _owners(block: Block, layout: Layout, wanted: Array | None = None) -> list[tuple[Layer, Array, Array]]:
    """The layers that are on top somewhere, each with those elements and their positions in its value."""
    found: list[tuple[Layer, Array, Array]] = []
    if layout.start == layout.end or next(block.over(layout), None) is None:
        return found
    addresses = layout.addresses()
    pending = np.arange(len(addresses)) if wanted is None else np.flatnonzero(wanted)
    for layer in block.over(layout):
        if layer.layout.dtype.itemsize == layout.dtype.itemsize:
            hits, positions = layer.locate(addresses[pending])
        else:
            hits = (addresses[pending] + layout.dtype.itemsize > layer.layout.start) & (
                addresses[pending] < layer.layout.end
            )
            positions = pending[hits]
        if hits.any():
            found.append((layer, pending[hits], positions))
            pending = pending[~hits]
        if not len(pending):
            break
    return found
