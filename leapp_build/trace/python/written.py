"""State in tensors and arrays that are older than the tick, and that it writes into."""

from __future__ import annotations

import numpy as np
import torch

from leapp_build.ir.tensors import Array
from leapp_build.trace.numpy import bridge
from leapp_build.trace.python.paths import Paths
from leapp_build.trace.python.slots import Slots
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Value


def trace_written(paths: Paths, tensor: torch.Tensor, addresses: Array, value: Value) -> None:
    """The elements at these addresses hold those of `value`. The others stay constants."""
    tape, memory, own = paths.tape, paths.recorder.memory, Layout.of(tensor).addresses()
    if len(places := np.flatnonzero(np.isin(own, addresses))) == len(own):
        memory.label(tensor, value, paths.tick)
    else:
        index = tape.literal(torch.tensor(places))
        some = tape.op("index_select.default", tape.flatten(value), 0, index, like=value, shape=[len(places)])
        memory.write(tensor, some, own[places])


def learn_written(paths: Paths, slots: Slots) -> None:
    """Add what the running path wrote to the facts."""
    facts = paths.facts
    for place, scattered in paths.journal.memory.written:
        layout = Layout.of(place)
        addresses = layout.addresses() if scattered is None else scattered
        holders = paths.old.meeting(layout[:2])
        if any(id(holder) in facts.renewed for holder in holders):
            continue
        for holder in sorted(holders, key=lambda each: -np.diff(span_of(each) or (0, 0))[0]):
            if isinstance(holder, np.ndarray) and holder.dtype.names:
                slots.refuse(
                    (id(holder),), "is a structured array that is written into", "keep an array for each field"
                )
            tensor = holder.detach() if isinstance(holder, torch.Tensor) else bridge.as_tensor(holder)
            if Layout.of(tensor).repeats or tensor.dtype != place.dtype:
                continue
            inside = np.isin(addresses, Layout.of(tensor).addresses())
            known = facts.memory.get(id(holder), (tensor, addresses[:0]))[1]
            if len(both := np.union1d(known, addresses[inside])) > len(known):
                facts.memory[id(holder)], paths.has_learnt = (tensor, both), True
            if not len(addresses := addresses[~inside]):
                break
        else:
            slots.refuse((id(holders[0]),), "is written through a view that does not fit its elements", "write into it")
