"""What the code around an annotated node changed between two of its ticks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from leapp_build.trace.numpy import bridge
from leapp_build.trace.python.fields import MISSING, Globals
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.outline import Address, changed_slots
from leapp_build.trace.python.state import State
from leapp_build.trace.python.watch import Watch, tensor_on
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.values import same_data


@dataclass
class Outside:
    values: list[Address] = field(default_factory=list)
    """The slots that hold another Python value than they did on the first tick."""
    arrays: dict[int, tuple[Address, Any]] = field(default_factory=dict)
    """The first tick's tensors that now hold other data, or whose slot holds another tensor."""
    renewed: set[int | Address] = field(default_factory=set)
    """The slots and objects that each tick finds as the first did, whatever the tick before made of them."""

    def joined(self, later: Outside) -> Outside:
        values, arrays = list(dict.fromkeys((*self.values, *later.values))), self.arrays | later.arrays
        return Outside(values, arrays, self.renewed - {*values, *arrays, *(each for each, _ in arrays.values())})


def changes_outside(watch: Watch, closed: Snapshot, recorder: Recorder) -> Outside:
    start, now, found = watch.start, closed.again(), Outside()

    def is_renewed(before: torch.Tensor | None, held: Any) -> bool:
        tensor = tensor_on(held)
        return (
            before is not None and tensor is not None and same_data(before, tensor) and not recorder.is_traced(tensor)
        )

    def compare(address: Address, first: Any, later: Any) -> None:
        if (isinstance(first, torch.Tensor | np.ndarray) or id(first) in start.arrays) and type(first) is type(later):
            before = watch.saved[id(first)][1] if id(first) in watch.saved else tensor_on(first)
            if is_renewed(before, later):
                found.renewed |= {address, id(first)}
            else:
                found.arrays[id(first)] = address, first
            return
        old, new = start.contents.get(id(first)), now.contents.get(id(later))
        if old and new and type(first) is type(later) and old.has_the_keys_of(new) and id(first) not in found.renewed:
            found.renewed |= {address, id(first)}
            for key, item in old.fields.items():
                if item is not new.fields[key] or (id(item) in start.arrays and first is not later):
                    compare(address if old.is_frozen else (id(first), key), item, new.fields[key])
        elif first is later or _is_equal(bridge.plain(first), bridge.plain(later)):
            found.renewed.add(address)
        else:
            found.values.append(address)

    for number, *key in changed_slots(closed, now):
        if number in start.contents:
            holder = start.contents[number]
            pair = (
                [each.contents[number].fields.get(key[0], MISSING) for each in (start, now)]
                if key
                else [holder.holder] * 2
            )
            compare((number, *key), *pair)
    for number in watch.written:
        if is_renewed(watch.saved[number][1] if number in watch.saved else None, start.arrays[number]):
            found.renewed.add(number)
        else:
            found.arrays[number] = (number,), start.arrays[number]
    found.renewed -= {*found.values, *(address for address, _ in found.arrays.values())}
    return found


def changed_by(others: Iterable[State], watch: Watch, recorder: Recorder) -> Outside:
    """What the paths of other nodes may change, of all that this one can reach."""
    start, found = watch.start, Outside()
    for other in others:
        facts, theirs = other.paths.facts, other.paths.start
        reached = [other.modes[number].parts for number in {each.following for each in other.transitions}]
        varying = {address[:2] for address, _ in facts.varying}
        for address in {address for parts in reached for address in parts}:
            if len({_structure(parts.get(address)) for parts in reached}) > 1:
                varying.add(address[:2])
        arrays: dict[int, Address] = {number: (number,) for number in facts.memory}
        for number, *key in (slot for slot in facts.slots if any(each[: len(slot)] == slot for each in varying)):
            holder = theirs.contents[number].holder
            holder = start.globals.get(id(holder.names)) if type(holder) is Globals else holder
            if (content := start.contents.get(id(holder))) is not None:
                held = content.fields.get(key[0]) if key else None
                if id(held) in start.arrays:
                    arrays[id(held)] = (id(holder), *key)
                else:
                    found.values.append((id(holder), *key))
        for number, address in arrays.items():
            if (tensor := tensor_on(start.arrays.get(number))) is not None and not recorder.is_traced(tensor):
                found.arrays[number] = address, start.arrays[number]
    return found


def _structure(part: Any) -> Any:
    return part.kind if isinstance(part, Leaf) else part


def _is_equal(first: Any, second: Any) -> bool:
    is_plain = isinstance(first, int | float | str | bytes | np.generic | range | slice | torch.device)
    return is_plain and type(first) is type(second) and bool(first == second)
