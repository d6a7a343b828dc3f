"""Checks that Python ran the nodes as a bundle will: each once a tick, on what its producers gave last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from leapp_build.errors import Diagnostic, Location
from leapp_build.ir.pipeline import Pipeline
from leapp_build.trace.recorder.escapes import Escape


@dataclass(frozen=True)
class Ran:
    """One tick of one node."""

    node: str
    serial: int
    reads: Mapping[str, int]
    """For each input that a node's output fed, the serial of the tick that gave it."""


def check_schedule(
    ticks: Sequence[Ran], pipeline: Pipeline, places: Mapping[str, Location | None]
) -> tuple[str, Escape] | None:
    """The first difference, and the node that has it. `ticks` come in the order in which they ended."""
    stateful = {edge.target.node for edge in pipeline.edges if edge.feedback}
    parts = (_without_warm_up(part, stateful) for part in _separate_parts(ticks, pipeline))
    for node, problem in (each for part in parts for each in (*_out_of_turn(part), *_stale_reads(part, pipeline))):
        where = places[node]
        hint = "run every node once a tick; for a slower rate, declare the nodes in leapp.yaml and give one `every`"
        hint += f"; or, if the robot is to run each node on every tick, add `{where}` to `assume`" if where else ""
        named = ((where.file, where.line, ""),) if where else ()
        return node, Escape(Diagnostic(problem, where, hint), "rate", named)
    return None


def _separate_parts(ticks: Sequence[Ran], pipeline: Pipeline) -> Iterator[Sequence[Ran]]:
    """Groups of nodes that exchange nothing, and were traced one after the other, have no rate in common."""
    last = {tick.node: at for at, tick in enumerate(ticks)}
    joined = [{edge.source.node, edge.target.node} for edge in pipeline.edges]
    reach = {
        node: max(last.get(each, 0) for pair in (*joined, {node}) if node in pair for each in pair) for node in last
    }
    start = end = 0
    for at, tick in enumerate(ticks):
        if at == (end := max(end, reach[tick.node])):
            yield ticks[start : at + 1]
            start = at + 1


def _without_warm_up(ticks: Sequence[Ran], stateful: Container[str]) -> Sequence[Ran]:
    """Nodes that keep nothing may run a few times before the others start, if all then run twice in turn."""
    counts = Counter(tick.node for tick in ticks)
    start = max(next(at for at, tick in enumerate(ticks) if tick.node == node) for node in counts)
    latest = {tick.node: at for at, tick in enumerate(ticks[:start])}
    kept = [tick for at, tick in enumerate(ticks) if tick.node in stateful or at >= latest.get(tick.node, 0)]
    return kept if len(kept) >= 2 * len(counts) and not any(_out_of_turn(kept)) and min(counts.values()) > 1 else ticks


def _out_of_turn(ticks: Sequence[Ran]) -> Iterator[tuple[str, str]]:
    """The last round may be cut short, as where a loop observes once more after its last step."""
    counts = Counter(tick.node for tick in ticks)
    in_turn = all(tick.node == node for tick, node in zip(ticks, cycle(counts)))
    if not in_turn and len(set(counts.values())) > 1:
        slowest, listed = min(counts, key=counts.__getitem__), ", ".join(f"`{n}` {ran}" for n, ran in counts.items())
        yield slowest, f"the nodes run at different rates (ticks: {listed}), and a bundle runs each once a tick"


def _stale_reads(ticks: Sequence[Ran], pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    counts, numbers = Counter[str](), {}
    for tick in ticks:
        counts[tick.node] += 1
        numbers[tick.serial] = counts[tick.node]
    edges = {(edge.target.node, edge.target.port): edge for edge in pipeline.edges}
    for tick in ticks:
        for port, serial in tick.reads.items():
            edge, number = edges.get((tick.node, port)), numbers[tick.serial]
            if edge and numbers.get(serial, 0) != number - edge.feedback:
                read = f"on its tick {number}, `{edge.target}` reads what `{edge.source}` gave on tick"
                yield (
                    tick.node,
                    f"{read} {numbers.get(serial, 0)}, and a bundle would give it tick {number - edge.feedback}",
                )
