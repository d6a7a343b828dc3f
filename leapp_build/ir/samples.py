"""What a node's Python took and gave on each tick: the truth that its export is held to."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array, load_metadata, load_tensors, numpy_dtype, save_tensors


@dataclass(frozen=True)
class Tick:
    """By port name. A tick lacks state that the run could not see; such a run is replayed in closed loop."""

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


@dataclass(frozen=True)
class Run:
    kind: Literal["trace", "probe", "rollout", "rate", "size", "branch"]
    ticks: Sequence[Tick]
    from_start: bool = True
    """Whether these are consecutive ticks from the initial state."""


def widened(outputs: Mapping[str, Array], ports: Iterable[Port]) -> dict[str, Array]:
    """Where the sides of a branch give different dtypes, the port has one that holds them all."""
    dtypes = {port.name: numpy_dtype(port.dtype) for port in ports}
    fits = {name for name, array in outputs.items() if name in dtypes and array.dtype != dtypes[name]}
    return {name: array.astype(dtypes[name]) if name in fits else array for name, array in outputs.items()}


def save_samples(runs: Sequence[Run], path: Path) -> None:
    tensors = {
        f"{run_index}/{tick_index}/{side}/{port}": array
        for run_index, run in enumerate(runs)
        for tick_index, tick in enumerate(run.ticks)
        for side, ports in (("in", tick.inputs), ("out", tick.outputs))
        for port, array in ports.items()
    }
    save_tensors(tensors, path, {"runs": json.dumps([[run.kind, len(run.ticks), run.from_start] for run in runs])})


def load_samples(path: Path) -> list[Run]:
    sides: dict[tuple[int, int, str], dict[str, Array]] = {}
    for key, array in load_tensors(path).items():
        run, tick, side, port = key.split("/", 3)
        sides.setdefault((int(run), int(tick), side), {})[port] = array

    def tick_of(run: int, tick: int) -> Tick:
        return Tick(sides.get((run, tick, "in"), {}), sides.get((run, tick, "out"), {}))

    return [
        Run(kind, [tick_of(run, tick) for tick in range(length)], from_start)
        for run, (kind, length, from_start) in enumerate(json.loads(load_metadata(path)["runs"]))
    ]
