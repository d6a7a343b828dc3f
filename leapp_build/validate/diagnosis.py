"""Finds the operation, and so the user's line, at which a failing model first differs from the Python."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from leapp_build.aten.interpreter import interpret, run_op
from leapp_build.aten.tensors import dtype_name, to_array, to_tensor
from leapp_build.backends.base import Backend, ExportJob
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph, Op, Ref, load_origins
from leapp_build.ir.port import DTYPES, Dim, Port
from leapp_build.ir.samples import EDGE
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.runtime.closed_loop import Ports
from leapp_build.validate.compare import compare, is_float
from leapp_build.validate.open_results import first_left_open, spreads_as_it_likes
from leapp_build.validate.path import path_taken
from leapp_build.validate.replay import Comparison, load_step
from leapp_build.validate.rounding import Rounding

FROZEN_HINT = "keep the size symbolic (`x.shape[0]` or -1, not `int()`, `len()` or a Python loop), or fix the axis"
_GUARD_HINT = "if the robot can produce such inputs, guard against them before this line"
_MOST_WATCHED = 400
"""How many inner values one export may return. A larger graph is searched in several exports."""


def explain(
    failure: Diagnostic,
    results: Sequence[Comparison],
    part: Part,
    backend: Backend,
    job: ExportJob,
    tolerances: Tolerances,
) -> Diagnostic:
    """Add the cause to `failure`, which is about the last of `results`. The others led up to it in closed loop.

    On an edge probe it becomes a warning, unless the export is at fault or a NaN is lost.
    """
    failed, at_edge = results[-1], results[-1].sample.kind == EDGE
    whole, weights = job.graph, load_tensors(part.trace.weights)
    listed = job.origins or load_origins(part.trace.origins)
    graph, origins = path_taken(whole, listed, _given(whole, weights, failed.inputs))
    job = replace(job, graph=graph, origins=origins)
    case = _Case(job, weights, backend)

    def told(line: str, op: int | None, hint: str, excused: bool = False) -> Diagnostic:
        details = "\n".join(filter(None, [failure.details, line]))
        index = None if op is None or job.where(op) is None else listed.index(origins[op])
        level: Literal["warning", "error"] = "warning" if excused else "error"
        return replace(failure, where=job.where(op), details=details, hint=hint, level=level, op=index)

    try:
        values = case.evaluate(failed.inputs)
    except _OperationFailed as stopped:
        line = f"first failing operation: {case.name(stopped.index)}"
        return told(line, stopped.index, _GUARD_HINT if at_edge else FROZEN_HINT, at_edge)
    if failed.crash:
        return told("the recorded graph runs on this sample, so the export is at fault", None, "try another backend")

    output = failed.failing[0]
    result = dict(zip((port.name for port in job.graph.outputs), job.graph.results, strict=True))[output]
    want, tolerance, last = failed.sample.tick.outputs[output], tolerances.of(output), case.makers.get(result.index)
    hides_nan = failed.differences[output].hides_nan
    if at_edge and (left_open := first_left_open(job.graph, values, result, hides_nan)):
        op, what = left_open
        return told(f"for {case.name(op)}, torch leaves open {what}", op, _GUARD_HINT, True)
    if not at_edge and is_float(want) and np.isnan(want).any():
        first = next((op for ref, op in case.makers.items() if _has_nan(values[ref])), last)
        line = "" if first is None else f"first operation to give NaN: {case.name(first)}"
        return told(line, first, "give the inputs a `range` or `samples` that the code is meant for")
    # Torch may pick other kernels for the graph than it did for the Python, and a tight tolerance would see that.
    slack = Rounding.of([job.graph]).floor(want, Tolerance())
    if len(results) == 1 and compare(to_array(values[result.index]), want, tolerance, slack, True).problem:
        line = "the recorded graph differs from the Python too: the code does something that the trace did not see"
        state = "declare what the code remembers between ticks as state, and keep values in tensors"
        if at_edge:
            return told("the recorded graph differs from the Python too", last, _GUARD_HINT, not hides_nan)
        return told(line, last, FROZEN_HINT if failed.sample.kind == "size" else state)

    try:
        paths = ((each.inputs, path_taken(whole, (), _given(whole, weights, each.inputs))[0]) for each in results)
        found = case.first_divergence([inputs for inputs, path in paths if path == graph], tolerance)
        excuse = case.excuse(found[0], failed.inputs, tolerance) if found and at_edge else ""
    except Exception as error:
        return told(f"the first diverging operation is unknown, as exporting inner values failed: {error}", last, "")
    if found is not None:
        op, problem = found
        hint = "write that line another way or try another backend; if the error is harmless, raise `rtol` or `atol`"
        line = f"first diverging operation: {case.name(op)}, whose result {problem}"
        return told(f"{line}\n{excuse}", op, _GUARD_HINT, True) if excuse else told(line, op, hint)
    if len(results) > 1:
        line = "no single operation diverges: small errors add up over ticks, or the Python keeps other state"
        return told(line, last, "declare all state, or raise `rtol` or `atol` if this drift is harmless")
    line = "no operation diverges when inner values are exported too, so the fault is in the saved file or a fusion"
    hint = "try another backend; if the error is harmless, raise `rtol` or `atol`"
    return told(line, last, hint, at_edge and math.isfinite(failed.differences[output].error))


def _given(graph: Graph, weights: Mapping[str, Array], inputs: Ports) -> Iterator[torch.Tensor]:
    yield from (to_tensor(np.array(inputs[port.name])) for port in graph.inputs)
    yield from (to_tensor(weights[weight.name]) for weight in graph.weights)


def _has_nan(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.isnan().any())


@dataclass
class _OperationFailed(Exception):
    index: int


class _Case:
    def __init__(self, job: ExportJob, weights: Mapping[str, Array], backend: Backend) -> None:
        self.job, self.graph, self.weights, self.backend = job, job.graph, weights, backend
        made = [(index, value) for index, op in enumerate(self.graph.ops) for value in op.outputs]
        first = len(self.graph.inputs) + len(self.graph.weights)
        self.makers = {ref: index for ref, (index, _) in enumerate(made, first)}
        self.shapes = {ref: value.shape for ref, (_, value) in enumerate(made, first) if value.dtype in DTYPES}

    def name(self, op: int) -> str:
        module = self.job.origins[op].module if op < len(self.job.origins) else ""
        return self.graph.ops[op].target + (f" in `{module}`" if module else "")

    def evaluate(self, inputs: Ports) -> list[Any]:
        def run(index: int, op: Op, values: list[Any]) -> list[Any]:
            try:
                return run_op(op, values)
            except Exception as error:
                raise _OperationFailed(index) from error

        return interpret(self.graph, _given(self.graph, self.weights, inputs), run)

    def first_divergence(self, samples: Sequence[Ports], tolerance: Tolerance) -> tuple[int, str] | None:
        suspects = [ref for ref, shape in self.shapes.items() if shape is not None]
        found = None
        while suspects:
            stride = -(-len(suspects) // _MOST_WATCHED)
            watched = suspects[::-stride][::-1]
            diverged = self._watch(watched, samples, tolerance)
            if diverged is None:
                break
            ref, problem = diverged
            found = self.makers[ref], problem
            end = suspects.index(ref)
            suspects = suspects[max(end - stride + 1, 0) : end]
        return found

    def excuse(self, index: int, inputs: Ports, tolerance: Tolerance) -> str:
        """Why the operation is not at fault, if it is not. Torch runs it again on the operands that the model had."""
        op, values = self.graph.ops[index], self.evaluate(inputs)
        made = [ref for ref, maker in self.makers.items() if maker == index]
        refs = [ref for ref in (*sorted({each.index for each in op.refs()}), *made) if self.shapes.get(ref) is not None]
        (got,) = self._exported(refs, [inputs])
        for ref, array in got.items():
            values[ref] = to_tensor(array)
        pairs = [(got[ref], to_array(x)) for ref, x in zip(made, run_op(op, values), strict=True) if ref in got]
        floor = Rounding.of([self.graph]).floor
        wrong = [pair for pair in pairs if compare(*pair, tolerance, floor(pair[1], Tolerance()), True).problem]
        if not wrong:
            return "it is right for its own operands, so it only magnifies their rounding"
        operands = [values[ref.index] for ref in op.refs() if isinstance(values[ref.index], torch.Tensor)]
        only_infinite = any(each.isinf().any() for each in operands) and not any(map(_has_nan, operands))
        if only_infinite and not any(np.isfinite(side).all() for pair in wrong for side in pair):
            return "neither result is finite, and where an infinity turns into NaN depends on the order of a sum"
        if spreads_as_it_likes(op, operands):
            return "torch's own kernels differ on how far a NaN or an infinity spreads here"
        return ""

    def _exported(self, refs: Sequence[int], samples: Sequence[Ports]) -> list[dict[int, Array]]:
        """Export the graph with these values as its outputs, and run it on each sample."""
        values = self.evaluate(samples[-1])
        ports = tuple(self._port(ref, values[ref]) for ref in refs)
        graph = replace(self.graph, outputs=ports, results=tuple(map(Ref, refs)))
        job = replace(self.job, graph=graph)
        with tempfile.TemporaryDirectory() as name:
            lowered, bound = (Path(tempfile.mkdtemp(dir=name)) for _ in range(2))
            self.backend.lower(job, lowered)
            step = load_step(self.backend, self.backend.bind(job, lowered, self.weights, "inner", bound), bound)
            return [{ref: got[port.name] for ref, port in zip(refs, ports, strict=True)} for got in map(step, samples)]

    def _watch(self, refs: Sequence[int], samples: Sequence[Ports], tolerance: Tolerance) -> tuple[int, str] | None:
        """The first of these values that the exported graph and the interpreter disagree on."""
        played, rounding = list(zip(self._exported(refs, samples), samples, strict=True)), Rounding.of([self.graph])
        # Harmless rounding early in the graph must not take the blame for a real fault further on.
        for lenient in (True, False):
            for got, inputs in played:
                values = self.evaluate(inputs)
                for ref in refs:
                    want = to_array(values[ref])
                    if np.array_equal(got[ref], want):
                        continue
                    slack = rounding.floor(want, Tolerance()) if lenient else 0.0
                    if problem := compare(got[ref], want, tolerance, slack, True).problem:
                        return ref, problem
        return None

    def _port(self, ref: int, tensor: torch.Tensor) -> Port:
        sizes = enumerate(self.shapes[ref] or ())
        dims = {dim.name: dim for port in self.graph.inputs for dim in port.dynamic.values()}
        dynamic = {axis: dims.get(size, Dim(f"size_{ref}_{axis}")) for axis, size in sizes if isinstance(size, str)}
        return Port(f"inner_value_{ref}", dtype_name(tensor.dtype), tuple(tensor.shape), dynamic)
