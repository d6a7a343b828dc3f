"""Probes at the edges that random values never reach: NaN, infinities, zeros, ties, empty masks and large counters."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from leapp_build.ir.files import TraceFiles
from leapp_build.ir.graph import VARYING, Graph
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.samples import EDGE, Run, Tick, load_samples, replace_samples
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.trace import NodeTrace
from leapp_build.runtime.closed_loop import Ports, TickFunction
from leapp_build.trace.probes.feeds import Feed
from leapp_build.validate.compare import is_float
from leapp_build.validate.effort import affordable_edges, cost_of
from leapp_build.validate.reference import graph_step
from leapp_build.validate.replay import is_complete

_FAR = {"int64": (2**40, 2**53), "int32": (2**30,)}
"""Beyond what float32 holds, and then beyond float64."""


def probe_edges(
    node: Node,
    traced: NodeTrace,
    met: Sequence[Run] = (),
    feeds: Iterable[Feed] = (),
    python: TickFunction | None = None,
) -> list[Run]:
    """A run for each edge on which the code does not raise, and those that ordinary probes have `met`.

    Without `python`, the graph stands for the code. That serves where we cannot set all of its state, and where a NaN
    would go on into a simulator.
    """
    assert traced.graph is not None
    step, first = python or graph_step(traced.graph, traced.weights), traced.samples[0].ticks[0]
    usual = {port.name: {**traced.initial, **first.inputs}[port.name] for port in node.inputs}
    varied = {name: array for name, array in usual.items() if array.size and name not in node.noise}
    limits = dict.fromkeys(varied, (-math.inf, math.inf)) | {
        feed.port.name: feed.bounds for feed in feeds if feed.bounds
    }
    changes = _changes(varied, limits, counters=not _sized_by_a_number(traced.graph))
    runs, count = [], affordable_edges(cost_of(traced.graph))
    for title, changed in itertools.islice((each for each in changes if each[1]), count):
        inputs = usual | {name: np.asarray(array, usual[name].dtype) for name, array in changed.items()}
        with suppress(Exception, SystemExit), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            runs.append(Run(EDGE, [Tick(inputs, step(inputs))], from_start=False, title=title))
    # A runtime may keep float16 in a wider type between operations, and so overflow later than torch.
    overflows_early = any(value.dtype == "float16" for part in traced.graph.graphs() for value in part.values())
    return runs + [run for run in met if is_complete(node, run.ticks[0]) and not overflows_early]


def probe_saved_edges(pipeline: Pipeline, folder: Path) -> None:
    """Add them to the samples of a saved trace."""
    for index, node in enumerate(pipeline.nodes):
        files = TraceFiles.under(folder, index)
        if files.graph.exists():
            samples, weights = load_samples(files.samples), load_tensors(files.weights)
            traced = NodeTrace(Graph.load(files.graph), (), weights, samples, load_tensors(files.initial))
            replace_samples([*samples, *probe_edges(node, traced)], files.samples)


def _changes(usual: Ports, limits: Mapping[str, tuple[float, float]], counters: bool) -> Iterator[tuple[str, Ports]]:
    """Each edge's title and the inputs that it changes. The most telling come first, as a slow node gets only those."""
    floats = {name: array for name, array in usual.items() if is_float(array)}
    masks = {name: array for name, array in usual.items() if array.dtype == bool}

    def admitted(arrays: Ports, value: float) -> Ports:
        return {name: array for name, array in arrays.items() if limits[name][0] <= value <= limits[name][1]}

    def far_along(level: int) -> Iterator[tuple[str, Ports]]:
        for name, array in usual.items() if counters else ():
            for start in _FAR.get(array.dtype.name, ())[level : level + 1]:
                # Odd, and a step short of the next multiple of most periods.
                far = array + (start // 3600 * 3600 + 3599)
                yield f"`{name}` at {int(far.flat[0]):,}", admitted({name: far}, int(far.max()))

    # A failed sensor gives NaN whatever its range.
    yield "NaN in each input", {name: _planted(array, math.nan) for name, array in floats.items()}
    yield "masks all false", {name: np.zeros_like(array) for name, array in admitted(masks, False).items()}
    yield from far_along(0)
    yield "zeros", {name: np.zeros_like(array) for name, array in admitted(usual, 0).items()}
    for title, value in (("infinity", math.inf), ("minus infinity", -math.inf)):
        yield f"{title} in each input", {name: _planted(x, value) for name, x in admitted(floats, value).items()}
    yield "ties", {name: _tied(array, *limits[name]) for name, array in floats.items()}
    yield "masks all true", {name: np.ones_like(array) for name, array in admitted(masks, True).items()}
    yield from far_along(1)
    # One input's NaN can cover up that another's was lost.
    for name, array in floats.items() if len(floats) > 1 else ():
        yield f"NaN in `{name}`", {name: _planted(array, math.nan)}


def _planted(array: Array, value: float) -> Array:
    """Not in the first place, where even a careless maximum keeps a NaN."""
    planted = np.array(array)
    planted[tuple(size // 2 for size in array.shape)] = value
    return planted


def _tied(array: Array, low: float, high: float) -> Array:
    """Two values only, and ones whose sums need no rounding."""
    wide = array.astype(np.float64)
    return np.asarray(np.clip(np.where(wide < np.median(wide), 0.5, 1.0), low, high))


def _sized_by_a_number(graph: Graph) -> bool:
    """Whether a number can set a size, as in `arange(n)`. One that is far along would then take all memory."""
    for part in graph.graphs():
        values = part.values()
        for op in part.ops:
            operands = [values[ref.index] for ref in op.refs()]
            varies = any(VARYING in (each.shape or ()) for each in op.outputs)
            if varies and not any(each.dtype == "bool" or VARYING in (each.shape or ()) for each in operands):
                return True
    return False
