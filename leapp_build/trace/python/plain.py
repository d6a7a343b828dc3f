"""Runs a tick again on data that is not traced, as Python alone would."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build.aten.tensors import to_array
from leapp_build.trace.annotations import listening
from leapp_build.trace.noise.draws import supplied
from leapp_build.trace.numpy.reentrancy import programs_work
from leapp_build.trace.patches.apply import replaced
from leapp_build.trace.python.paths import unrecorded
from leapp_build.trace.python.replay import Replay
from leapp_build.trace.python.sandbox import Sandbox
from leapp_build.trace.python.stops import Finished, Stop
from leapp_build.trace.python.unknown import Unknown, is_text
from leapp_build.trace.python.watch import tensor_on
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.values import Value


def run_plainly(
    like: Replay,
    sandbox: Sandbox,
    run: Callable[[], Any],
    data: Mapping[Value, torch.Tensor],
    starts: Sequence[Callable[[], None]],
    finish: Callable[[dict[str, torch.Tensor]], None] = lambda _: None,
) -> bool:
    """Whether the ticks ran to their end. Each of `starts` sets the state of one, and `finish` gets the outputs."""
    paths, pending = like.paths, iter(starts)

    def begin() -> None:
        for holder in paths.touched.values():
            if (tensor := tensor_on(holder)) is not None:
                paths.journal.before_write(tensor)
        next(pending)()

    replay, draws = _PlainReplay(like, data, begin, finish), paths.tick.draws.inputs
    with unrecorded():
        noise = {value.name: to_array(data[value]) for value in draws.values() if value in data}
        ports = {value.name: draw for draw, value in draws.items()}
        paths.start.restore()
    try:
        with (
            paths.recorder.pausing(),
            replaced(Recorder, {"active": None}),
            replaced(np, {"empty": np.zeros, "empty_like": np.zeros_like}),
            replaced(Unknown, {"__bool__": is_text}),
        ):
            for _ in starts:
                paths.is_open = False
                with supplied(ports, noise), contextlib.suppress(Finished):
                    with listening(replay), sandbox.running(), programs_work():
                        run()
                    replay.end()
    except (Exception, SystemExit, Stop):
        return False
    finally:
        paths.is_open, paths.stop = False, None
        paths.forget_run()
    return True


class _PlainReplay(Replay):
    def __init__(
        self,
        like: Replay,
        data: Mapping[Value, torch.Tensor],
        begin: Callable[[], None],
        finish: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__(like.interface, like.paths, begin, finish, like._whole_loop)
        self._data = {name: data[value] for name, value in like.values.items()}

    def _content(self, name: str) -> tuple[Value | None, torch.Tensor]:
        return None, self._data[name]

    def _result(self, tensor: torch.Tensor) -> Any:
        return tensor.cpu()
