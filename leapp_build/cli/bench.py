"""Time a bundle's tick, and each node, against its frequency.

Ticks run back to back through InferenceManager, with NumPy inputs and all checks on.

  leapp bench build/walk/walk.yaml
  leapp bench build/walk --threads 2 --ticks 100000 --json
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import warnings
from typing import TYPE_CHECKING

from leapp_build.cli.options import add_runtime_options
from leapp_build.cli.terminal import clean, show
from leapp_build.errors import UsageError

if TYPE_CHECKING:
    from leapp_build.runtime.timing import Timing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runtime_options(parser)
    parser.add_argument("--ticks", type=int, metavar="N", help="how many to time (default: two seconds' worth)")


def run(args: argparse.Namespace) -> int:
    from leapp_build.bundle.reference import inputs_for_ticks
    from leapp_build.runtime.manager import InferenceManager
    from leapp_build.runtime.spec import read_spec
    from leapp_build.runtime.timing import time_ticks

    if args.ticks is not None and args.ticks < 1:
        raise UsageError("--ticks must be at least 1")
    spec = read_spec(args.spec)
    show(spec.pipeline.notes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The manager would repeat those notes.
        manager = InferenceManager(
            spec.path, threads=args.threads, device=args.device, providers=args.providers, engine=args.engine
        )
    timing = time_ticks(manager, inputs_for_ticks(spec), args.ticks)
    print(json.dumps(dataclasses.asdict(timing)) if args.json else _table(timing))
    return 0


def _table(timing: Timing) -> str:
    rows = [*((clean(name), row) for name, row in timing.nodes.items()), ("whole tick", timing.tick)]
    width = max(len(name) for name, _ in rows)
    lines = [f"{'':{width}}" + "".join(f"{title:>12}" for title in ("p50", "p99", "max"))]
    lines += [f"{name:{width}}" + "".join(f"{_time(us):>12}" for us in dataclasses.astuple(row)) for name, row in rows]
    if timing.frequency is None:
        return "\n".join([*lines, "", f"{timing.ticks} ticks. The spec gives no frequency to compare with."])
    period = 1e6 / timing.frequency
    budget = f"At {timing.frequency:g} Hz a tick may take {_time(period)}: p99 uses {timing.tick.p99_us / period:.1%}"
    return "\n".join([*lines, "", f"{budget}, and {timing.overruns} of {timing.ticks} ticks ran over."])


def _time(microseconds: float) -> str:
    return f"{microseconds:.1f} us" if microseconds < 1000 else f"{microseconds / 1000:.2f} ms"
