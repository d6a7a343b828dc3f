"""Finds the operation, and so the user's line, at which a failing model first differs from the Python."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.aten.interpreter import interpret, run_op
from leapp_build.aten.tensors import dtype_name, to_array, to_tensor
from leapp_build.backends.base import Backend, ExportJob
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph, Op, Ref, load_origins
from leapp_build.ir.port import DTYPES, Dim, Port
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.runtime.closed_loop import Ports
from leapp_build.validate.compare import compare, is_float
from leapp_build.validate.path import path_taken
from leapp_build.validate.replay import Comparison, load_step
from leapp_build.validate.rounding import Rounding

FROZEN_HINT = "keep the size symbolic (`x.shape[0]` or -1, not `int()`, `len()` or a Python loop), or fix the axis"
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
    """Add the cause to `failure`, which is about the last of `results`. The others led up to it in closed loop."""
    failed = results[-1]
    whole, weights = job.graph, load_tensors(part.trace.weights)
    graph, origins = path_taken(
        whole, job.origins or load_origins(part.trace.origins), _given(whole, weights, failed.inputs)
    )
    job = replace(job, graph=graph, origins=origins)
    case = _Case(job, weights, backend)

    def told(line: str, op: int | None, hint: str) -> Diagnostic:
        details = "\n".join(filter(None, [failure.details, line]))
        return replace(failure, where=job.where(op), details=details, hint=hint)

    try:
        values = case.evaluate(failed.inputs)
    except _OperationFailed as stopped:
        return told(f"first failing operation: {case.name(stopped.index)}", stopped.index, FROZEN_HINT)
    if failed.crash:
        return told("the recorded graph runs on this sample, so the export is at fault", None, "try another backend")

    output = failed.failing[0]
    result = dict(zip((port.name for port in job.graph.outputs), job.graph.results, strict=True))[output]
    want, tolerance, last = failed.sample.tick.outputs[output], tolerances.of(output), case.makers.get(result.index)
    if is_float(want) and np.isnan(want).any():
        first = next((op for ref, op in case.makers.items() if _has_nan(values[ref])), last)
        line = "" if first is None else f"first operation to give NaN: {case.name(first)}"
        return told(line, first, "give the inputs a `range` or `samples` that the code is meant for")
    # Torch may pick other kernels for the graph than it did for the Python, and a tight tolerance would see that.
    slack = Rounding.of([job.graph]).floor(want, Tolerance())
    if len(results) == 1 and compare(to_array(values[result.index]), want, tolerance, slack).problem:
        line = "the recorded graph differs from the Python too: the code does something that the trace did not see"
        state = "declare what the code remembers between ticks as state, and keep values in tensors"
        return told(line, last, FROZEN_HINT if failed.sample.kind == "size" else state)

    try:
        paths = ((each.inputs, path_taken(whole, (), _given(whole, weights, each.inputs))[0]) for each in results)
        found = case.first_divergence([inputs for inputs, path in paths if path == graph], tolerance)
    except Exception as error:
        return told(f"the first diverging operation is unknown, as exporting inner values failed: {error}", last, "")
    if found is not None:
        op, problem = found
        hint = "write that line another way or try another backend; if the error is harmless, raise `rtol` or `atol`"
        return told(f"first diverging operation: {case.name(op)}, whose result {problem}", op, hint)
    if len(results) > 1:
        line = "no single operation diverges: small errors add up over ticks, or the Python keeps other state"
        return told(line, last, "declare all state, or raise `rtol` or `atol` if this drift is harmless")
    line = "no operation diverges when inner values are exported too, so the fault is in the saved file or a fusion"
    return told(line, last, "try another backend; if the error is harmless, raise `rtol` or `atol`")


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

    def _watch(self, refs: Sequence[int], samples: Sequence[Ports], tolerance: Tolerance) -> tuple[int, str] | None:
        """Export the graph with these values as its outputs, and find the first that is not the interpreter's."""
        values = self.evaluate(samples[-1])
        ports = tuple(self._port(ref, values[ref]) for ref in refs)
        graph = replace(self.graph, outputs=ports, results=tuple(map(Ref, refs)))
        job, rounding = replace(self.job, graph=graph), Rounding.of([graph])
        with tempfile.TemporaryDirectory() as name:
            lowered, bound = (Path(tempfile.mkdtemp(dir=name)) for _ in range(2))
            self.backend.lower(job, lowered)
            step = load_step(self.backend, self.backend.bind(job, lowered, self.weights, "inner", bound), bound)
            played = [(step(inputs), inputs) for inputs in samples]
        # Harmless rounding early in the graph must not take the blame for a real fault further on.
        for lenient in (True, False):
            for got, inputs in played:
                values = self.evaluate(inputs)
                for ref, port in zip(refs, ports, strict=True):
                    want = to_array(values[ref])
                    if np.array_equal(got[port.name], want, equal_nan=want.dtype.kind == "f"):
                        continue
                    slack = rounding.floor(want, Tolerance()) if lenient else 0.0
                    if problem := compare(got[port.name], want, tolerance, slack).problem:
                        return ref, problem
        return None

    def _port(self, ref: int, tensor: torch.Tensor) -> Port:
        sizes = enumerate(self.shapes[ref] or ())
        dims = {dim.name: dim for port in self.graph.inputs for dim in port.dynamic.values()}
        dynamic = {axis: dims.get(size, Dim(f"size_{ref}_{axis}")) for axis, size in sizes if isinstance(size, str)}
        return Port(f"inner_value_{ref}", dtype_name(tensor.dtype), tuple(tensor.shape), dynamic)
