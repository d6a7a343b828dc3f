"""What the probing of declared and annotated nodes shares: which ticks count, and whether the graph explains them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from leapp_build.aten.tensors import to_array
from leapp_build.errors import Diagnostic, Location
from leapp_build.ir.graph import Graph, Ref
from leapp_build.ir.pipeline import Node
from leapp_build.ir.samples import EDGE, Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace
from leapp_build.ir.verdict import Tolerances
from leapp_build.trace.loading import failure_of, raised_at
from leapp_build.validate.compare import is_float
from leapp_build.validate.diagnosis import FROZEN_HINT
from leapp_build.validate.reference import graph_step
from leapp_build.validate.replay import Comparison, Replay, chains_of, is_complete, state_of
from leapp_build.validate.rounding import Rounding
from leapp_build.validate.sizes import Sizes, show_sizes, sizes_of


def snapshot(value: Any) -> Array:
    """A copy, since users reuse their buffers."""
    return np.array(to_array(value) if isinstance(value, torch.Tensor) else value, order="C")


def undefined(tick: Tick, traced: Tick) -> str:
    """Why the tick is outside the code's domain, if it is. Infinity is fine on a port that had it when traced."""
    for arrays, known in ((tick.inputs, traced.inputs), (tick.outputs, traced.outputs)):
        for name, array in arrays.items():
            if is_float(array) and not np.isfinite(array).all():
                if np.isnan(array).any():
                    return f"`{name}` is NaN"
                if name not in known or np.isfinite(known[name]).all():
                    return f"`{name}` is infinite"
    return ""


def as_edge(tick: Tick, reason: str) -> Run:
    """A probe that is `undefined` is no ordinary sample, but the model must still give its NaN."""
    return Run(EDGE, [tick], from_start=False, title=f"inputs on which {reason}")


class FailedElsewhere(Exception):
    """An error of another process, with what its traceback told."""

    @staticmethod
    def of(error: BaseException) -> FailedElsewhere:
        return FailedElsewhere(raised(error), failure_of(error, ""))


def raised(error: BaseException) -> str:
    """Without the error's text, which may hold an address or a path and must not reach the store."""
    if isinstance(error, FailedElsewhere):
        return str(error.args[0])
    where = raised_at(error)
    return f"the code raises {type(error).__name__}" + (f" at {where}" if where else "")


def dropped_note(node: str, what: str, reasons: Sequence[str], kept: int) -> Iterator[Diagnostic]:
    if reasons:
        problem = f"`{node}` was checked on {kept} {what}; on {len(reasons)} more {reasons[0]}"
        hint = "if the robot can produce such inputs, guard against them; `range` on a declared input rules them out"
        yield Diagnostic(problem, hint=hint, level="note" if kept else "warning")


def first_mismatch(node: Node, traced: NodeTrace, runs: Sequence[Run]) -> Comparison | None:
    """The first tick on which the graph, run by torch, does not give what the Python gave."""
    assert traced.graph is not None
    alone = Replay(graph_step(traced.graph, traced.weights), Tolerances(), Rounding.of([traced.graph]))
    looped = replace(alone, feedback=state_of(node, traced.initial), initial=traced.initial)
    recorded = {id(tick) for run in traced.samples if run.kind == "trace" for tick in run.ticks}
    for samples, _ in chains_of(node, runs):
        fresh = [sample for sample in samples if id(sample.tick) not in recorded]
        whole = all(is_complete(node, sample.tick) for sample in fresh)
        results = (alone.judge([sample])[0] for sample in fresh) if whole else looped.judge(samples)
        for result in results:
            if (result.crash or result.failing) and id(result.sample.tick) not in recorded:
                return result
    return None


def size_error(node: str, sizes: Sizes, error: BaseException) -> Diagnostic:
    failure: Diagnostic = error.args[1] if isinstance(error, FailedElsewhere) else failure_of(error, "")
    failure = replace(failure, message=f"with {show_sizes(sizes)}, the node `{node}`{failure.message}")
    return replace(failure, hint="let the code take any size, or bound the dynamic axis with `min` and `max`")


def frozen_size(node: Node, mismatch: Comparison, traced: NodeTrace, again: NodeTrace) -> Diagnostic | None:
    """`again` was recorded at the sizes of `mismatch`. Where the two graphs part, a size became a constant."""
    if traced.graph is None or again.graph is None:
        return None
    first, second = list(_operations(traced.graph, traced)), list(_operations(again.graph, again))
    if first == second:
        return None
    pairs = enumerate(zip(first, second, strict=False))
    index = next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))
    longer = traced if len(first) >= len(second) else again
    places = [origin.where for origin in (*longer.origins[index:], *reversed(longer.origins[:index]))]
    where: Location | None = next(filter(None, places), None)
    sizes = show_sizes(sizes_of(node.inputs, mismatch.inputs))
    problem = f"the node `{node.name}` freezes a dynamic size here: with {sizes} it computes something else"
    return Diagnostic(problem, where, FROZEN_HINT)


def _operations(graph: Graph, traced: NodeTrace) -> Iterator[Any]:
    """Each operation in a form that does not depend on how many weights the graph has."""
    inputs, weights = len(graph.inputs), len(graph.weights)

    def plain(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(plain, argument))
        if not isinstance(argument, Ref) or argument.index < inputs:
            return repr(argument)
        if argument.index >= inputs + weights:
            return argument.index - weights
        weight = graph.weights[argument.index - inputs]
        return weight if weight.named else (weight.shape, traced.weights[weight.name].tobytes())

    for op in graph.ops:
        yield op.target, plain(op.args), {name: plain(each) for name, each in op.kwargs.items()}
    for op in graph.all_ops()[len(graph.ops) :]:
        yield op.target, repr(op.args), repr(op.kwargs)
    yield plain(graph.results)
