"""Standard noise for the running tick: an input of its graph while it is recorded, else the value of that port.

Every random function that a trace follows is a formula of normal or uniform noise, which it asks for here.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.aten.tensors import dtype_name, to_tensor
from leapp_build.ir.noise import VARIES, Draw
from leapp_build.ir.tensors import Array
from leapp_build.trace.frames import user_location
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.values import Form, Noise, Value

SEEDED = Draw("", "", "", ())
"""Counts among a path's draws once that path has seeded a generator."""


@dataclass(eq=False)
class Supply:
    """The values that the draws of one tick are to give."""

    values: Mapping[Draw, Array]
    counts: dict[Draw, int] = field(default_factory=dict)

    def next(self, asked: Draw) -> Draw:
        """Without a recorder nothing shows which axes vary, so the supplied values' shapes must."""
        alike = [
            replace(draw, count=0)
            for draw, array in self.values.items()
            if array.shape == asked.shape and replace(draw, shape=asked.shape, count=0) == asked
        ]
        waiting = (each for each in alike if replace(each, count=self.counts.get(each, 0)) in self.values)
        return _counted(next(waiting, alike[0] if alike else asked), self.counts)


class _Running(threading.local):
    def __init__(self) -> None:
        self.supplies: list[Supply] = []


running = _Running()


@contextmanager
def supplied(ports: Mapping[str, Draw], values: Mapping[str, Array]) -> Iterator[None]:
    """For one tick. Outside a recording, it needs the patches of `table.supplied_noise`."""
    supply = Supply({draw: values[name] for name, draw in ports.items() if name in values})
    running.supplies.append(supply)
    try:
        yield
    finally:
        running.supplies.remove(supply)


def recorder_of_node() -> Recorder | None:
    recorder = Recorder.current()
    return recorder if recorder and recorder.tape.open and this_thread.guard is not None else None


def in_tick() -> bool:
    """Whether a draw that is made now belongs to a node."""
    return recorder_of_node() is not None if Recorder.active else bool(running.supplies)


def standard_noise(
    kind: str, like: torch.Tensor, dtype: torch.dtype, fresh: Callable[[], torch.Tensor], function: str
) -> torch.Tensor:
    """Noise of the shape of `like`. `fresh` draws it, and `function` is what the user's code called."""
    recorder, supply = recorder_of_node(), next((each for each in reversed(running.supplies) if each.values), None)
    with own_work(), without_modes():
        form = recorder.memory.read(like).form if recorder and recorder.memory.varies(like) else Form.of(like)
        shape = tuple(VARIES if form.sizes_of(axis) else size for axis, size in enumerate(form.shape))
        draw = Draw(str(user_location() or ""), kind, dtype_name(dtype), shape)
        if recorder:
            draw = _counted(draw, recorder.tape.open[-1].draws.counts)
        elif supply:
            draw = supply.next(draw)
        given = supply.values.get(draw) if supply else None
        noise = fresh() if given is None or given.shape != form.shape else to_tensor(given.copy()).clone()
        if recorder is None:
            return noise.to(like.device)
        tick = recorder.tape.open[-1]
        if draw not in tick.draws.inputs:
            form, order = form._replace(dtype=dtype), len(tick.draws.inputs)
            tick.draws.inputs[draw] = Noise(
                form, recorder.tape.origin(), tick, name=repr(draw), draw=draw, order=order, function=function
            )
            tick.draws.values[draw] = noise
        noise = tick.draws.values[draw].to(like.device, copy=True)
        value: Value = tick.draws.inputs[draw]
        if SEEDED in tick.draws.counts:
            message = f"`{function}` draws after a generator is seeded in the same tick, so this is no noise"
            value = recorder.tape.refused(value.form, message, "seed the generator once, before the first tick")
        recorder.memory.write(noise, value)
        return noise


def _counted(draw: Draw, counts: dict[Draw, int]) -> Draw:
    counts[draw] = counts.get(draw, 0) + 1
    return replace(draw, count=counts[draw] - 1)
