"""What a node's Python took and gave on each tick: the truth that its export is held to."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array, load_metadata, load_tensors, numpy_dtype, save_tensors

EDGE: Final = "edge"


@dataclass(frozen=True)
class Tick:
    """By port name. A tick lacks state that the run could not see; such a run is replayed in closed loop."""

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]


@dataclass(frozen=True)
class Run:
    kind: Literal["trace", "probe", "rollout", "rate", "size", "branch", "edge"]
    ticks: Sequence[Tick]
    from_start: bool = True
    """Whether these are consecutive ticks from the initial state."""
    title: str = ""
    """What is unusual about an edge probe, such as `masks all false`."""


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
    listed = [[run.kind, len(run.ticks), run.from_start, run.title] for run in runs]
    save_tensors(tensors, path, {"runs": json.dumps(listed)})


def replace_samples(runs: Sequence[Run], path: Path) -> None:
    """For runs that are mapped from the file that they replace."""
    draft = path.with_suffix(".new")
    save_samples(runs, draft)
    draft.replace(path)


def load_samples(path: Path, edges: bool = False) -> list[Run]:
    """Either the edge probes or all other runs. Most readers would be misled by a NaN."""
    sides: dict[tuple[int, int, str], dict[str, Array]] = {}
    for key, array in load_tensors(path).items():
        run, tick, side, port = key.split("/", 3)
        sides.setdefault((int(run), int(tick), side), {})[port] = array

    def tick_of(run: int, tick: int) -> Tick:
        return Tick(sides.get((run, tick, "in"), {}), sides.get((run, tick, "out"), {}))

    return [
        Run(kind, [tick_of(run, tick) for tick in range(length)], from_start, title)
        for run, (kind, length, from_start, title) in enumerate(json.loads(load_metadata(path)["runs"]))
        if (kind == EDGE) == edges
    ]
