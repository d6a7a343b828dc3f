"""Scores an exporter on the samples of PyTorch's own operator tests (OpInfo), and then on edge values.

Usage: python -m benchmarks.operators [--only REGEX] [EXPORTER ...]
An exporter is one of our backends, or `torch.onnx` for PyTorch's. Nothing is validated before it is scored.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import multiprocessing
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core
from torch.utils._pytree import tree_leaves, tree_map_only

from leapp_build import annotate
from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.trace.annotated.session import Session
from leapp_build.validate.replay import load_step

Function = Callable[..., list[Tensor]]

_OUT_OF_SCOPE = {
    "private": r"^_[^_] ^torch\. jiterator triton hash_tensor native_batch_norm without_cudnn",
    "for training": r"loss entropy kl_div backward \.grad dropout",
    "random": r"rand rrelu bernoulli multinomial ^normal uniform cauchy ^exponential geometric log_normal empty "
    r"fractional lowrank",
    "complex or sparse": r"sparse complex ^c(double|float|half)$ polar ^imag view_as_real fft stft",
    "special functions": r"^special\. ^signal\. ^masked\. gamma ^i0",
    "about memory or bits": r"resize as_strided ^to$ ^bfloat16 nextafter frexp",
    "no tensor of a fixed size": r"^item ^equal ^allclose broadcast_shapes ^unique nonzero$ argwhere masked_select "
    r"bincount histogramdd",
    "no unique result": r"^(linalg\.)?(lu|ldl|qr|svd$|eig$|eigh$|eigvals$) geqrf ormqr householder",
}
_ALSO_ON_INTEGERS = (core.UnaryUfuncInfo, core.BinaryUfuncInfo, core.ReductionOpInfo)
COLUMNS = ("Right", "Refused", "Wrong on the samples", "On a NaN or large integers", "On infinities, zeros or ties")
RIGHT, REFUSED, WRONG, AT_NAN, AT_OTHERS = COLUMNS


def _planted(value: float, place: float) -> Callable[[Tensor], Tensor]:
    def plant(x: Tensor) -> Tensor:
        index = torch.tensor([int(place * x.numel())])
        return x.put(index, x.new_full([1], value)) if x.is_floating_point() else x

    return plant


EDGES: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "NaN": (AT_NAN, _planted(math.nan, 0.5)),
    "large integers": (AT_NAN, lambda x: x * (2**40 + 1) + 3 if x.dtype == torch.int64 else x),
    "infinity": (AT_OTHERS, _planted(math.inf, 0.5)),
    "-infinity": (AT_OTHERS, _planted(-math.inf, 0)),
    "zeros": (AT_OTHERS, torch.zeros_like),
    "ties": (AT_OTHERS, lambda x: (x / 4).round() if x.is_floating_point() else x),
}
"""Each changes the first operand of an operator."""


def cases() -> Iterator[tuple[str, int, torch.dtype]]:
    left_out = re.compile("|".join(" ".join(_OUT_OF_SCOPE.values()).split()))
    for index, op in enumerate(op_db):
        if not left_out.search(op.full_name):
            dtypes = [torch.float32, torch.int64] if isinstance(op, _ALSO_ON_INTEGERS) else [torch.float32]
            yield from ((f"{op.full_name} {each}", index, each) for each in dtypes if op.supports_dtype(each, "cpu"))


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class Case(torch.nn.Module):
    """Calls an operator as the middle and the last of its samples do. Their tensors are its inputs."""

    def __init__(self, op: Any, dtype: torch.dtype) -> None:
        super().__init__()
        torch.manual_seed(0)
        calls = [
            (sample.input, sample.args, sample.kwargs)
            for sample in op.sample_inputs("cpu", dtype)
            if (first := _tensors(sample.input)) and first[0].numel() > 1 and not sample.kwargs.get("dropout_p")
        ]
        calls = [call for call in calls if all(each.numel() for each in _tensors(call))]
        self.op, self.calls = op, [calls[len(calls) // 2], calls[-1]][len(calls) < 3 :]

    def inputs(self, change: Callable[[Tensor], Tensor] = lambda x: x) -> list[Tensor]:
        operands = [[each.contiguous().clone() for each in _tensors(call)] for call in self.calls]
        return [each for first, *rest in operands for each in (change(first), *rest)]

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        given = iter(inputs)
        calls = tree_map_only(Tensor, lambda _: next(given).clone(), self.calls)
        return _tensors([self.op(first, *args, **kwargs) for first, args, kwargs in calls])


def _tick(case: Case, inputs: dict[str, Tensor]) -> None:
    results = case(*_tensors(annotate.input_tensors("op", inputs)))
    annotate.output_tensors("op", {f"out{at}": y for at, y in enumerate(results)})


def _exported(case: Case, exporter: str, folder: str) -> Function:
    if exporter == "torch.onnx":
        program = torch.onnx.export(case.eval(), tuple(case.inputs()), dynamo=True, verbose=False)
        assert program is not None
        return lambda *inputs: list(program(*inputs))
    marked = {f"in{at}": x for at, x in enumerate(case.inputs())}
    with Session("case", warn_one_tick=False) as session:
        _tick(case, marked)
    trace = session.finish()
    for refusal in trace.pipeline.nodes[0].refusals:
        raise ValueError(refusal.message)
    traced, backend = trace.nodes["op"], find_backend(exporter)
    assert traced.graph is not None
    job, (lowered, bound) = ExportJob(traced.graph, {}), (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    backend.lower(job, lowered)
    step = load_step(backend, backend.bind(job, lowered, traced.weights, "op", bound), bound)
    return lambda *inputs: [*map(to_tensor, step(dict(zip(marked, map(to_array, inputs), strict=True))).values())]


def _fault(model: Function, case: Case, inputs: list[Tensor]) -> str:
    try:
        expected = case(*inputs)
    except Exception:
        return ""  # Outside the operator's domain.
    try:
        for got, want in zip(model(*inputs), expected, strict=True):
            rtol, atol = (2e-3, 1e-3) if want.is_floating_point() else (0, 0)
            torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)
    except Exception as error:
        return " ".join(str(error).split())[:160] or type(error).__name__
    return ""


def judge(index: int, dtype: torch.dtype, exporter: str) -> tuple[str, str] | None:
    """The first column that the case falls in, and why. None if the operator has no sample that we can use."""
    try:
        case = Case(op_db[index], dtype)
        expected = case(*case.inputs())
    except Exception:
        return None
    if not expected or (dtype == torch.int64 and any(each.is_floating_point() for each in expected)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                model = _exported(case, exporter, folder)
        except Exception as error:
            return REFUSED, " ".join(str(error).split())[:200]
        if fault := _fault(model, case, case.inputs()):
            return WRONG, fault
        faults = {name: fault for name, (_, edge) in EDGES.items() if (fault := _fault(model, case, case.inputs(edge)))}
    first = next(iter(faults), None)
    return (RIGHT, "") if first is None else (EDGES[first][0], f"{', '.join(faults)}: {faults[first]}")


def score(exporter: str, only: str) -> Counter[str]:
    """In another process, because a runtime may crash on an edge value."""
    counts: Counter[str] = Counter()
    pending = [case for case in cases() if re.search(only, case[0])]
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            crashed = False
            while pending and not crashed:
                name, index, dtype = pending.pop(0)
                try:
                    verdict = pool.submit(judge, index, dtype, exporter).result()
                except BrokenProcessPool:
                    verdict, crashed = (WRONG, "the process died"), True
                if verdict is not None:
                    counts[verdict[0]] += 1
                    if verdict[0] != RIGHT:
                        print(f"{exporter} | {name} | {' | '.join(verdict)}", file=sys.stderr, flush=True)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporters", nargs="*", default=["onnx", "onnx-torchscript", "torch.onnx"], metavar="EXPORTER")
    parser.add_argument("--only", default="", metavar="REGEX", help="the operators to score (default: all)")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    shown = COLUMNS[:-1]
    print(f"| Exporter | {' | '.join(shown)} |\n|---|{'---|' * len(shown)}", flush=True)
    for each in args.exporters:
        found = score(each, args.only)
        found[RIGHT] += found[AT_OTHERS]  # Listed and not counted, as torch's own kernels disagree on most of these.
        print(f"| `{each}` | {' | '.join(str(found[column]) for column in shown)} |", flush=True)
