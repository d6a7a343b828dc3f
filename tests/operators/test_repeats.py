"""An operation that repeats is translated once, and a long run of equal steps becomes a loop."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from leapp_build.backends.onnx.passes import loops
from leapp_build.backends.registry import find_backend
from leapp_build.ir.port import Dim
from tests.codegen.compiling import Case, differences, needs, run_cases
from tests.onnx.exporting import build
from tests.operators.harness import ONNX, Program

STEPS = 40
torch.manual_seed(0)
LAYER = nn.Linear(4, 4).eval()


def denoise(x, noise, lag=1):
    """Each step has a number and a row of noise of its own."""
    path = [x, x * 2]
    for step in range(STEPS):
        guess = LAYER(path[-1]).tanh().amax(-1, True) * (1 - step / 100)
        path.append((path[-lag] - guess).clamp(-2, 2) + noise[step])
    return path


def samples(*batches):
    return [{"x": torch.randn(batch, 4), "noise": torch.randn(STEPS, 4)} for batch in batches]


def exported(line, backend, folder, **options):
    program = Program(line, denoise=denoise)
    traced = program.record(samples(3)[0], **options)
    built = build((traced.graph, traced.origins, traced.weights), folder, backend)
    for sample in samples(3, 5 if options else 3):
        built.check(lambda *_, sample=sample: program(sample).values(), *sample.values())
    return built


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    monkeypatch.setattr(loops, "FEWEST_SAVED", 200)


@pytest.mark.parametrize("backend", ONNX)
def test_steps_are_translated_once_and_rolled_up(backend, tmp_path, monkeypatch):
    exporter, seen = find_backend(backend).exporter, []
    translate = exporter.translate
    monkeypatch.setattr(exporter, "translate", lambda graph, opset: seen.append(graph) or translate(graph, opset))
    built = exported("denoise(x, noise)[-1]", backend, tmp_path, dynamic_axes={"x": {0: Dim("batch")}})
    assert [op.target for graph in seen for op in graph.ops].count("aten.tanh.default") == 1
    kinds = [node.op_type for node in built.proto.graph.node]
    assert kinds.count("Loop") == 1 and kinds.count("Tanh") < STEPS / 3


@pytest.mark.parametrize("line", ["torch.stack(denoise(x, noise))", "denoise(x, noise, lag=2)[-1]"])
def test_steps_that_reach_beyond_the_next_stay_right(line, tmp_path):
    exported(line, "onnx-dynamo", tmp_path)


@needs("cc")
def test_a_loop_becomes_c(tmp_path):
    built, inputs = exported("denoise(x, noise)[-1]", "onnx-dynamo", tmp_path), [*samples(3)[0].values()]
    assert "Loop" in [node.op_type for node in built.proto.graph.node]
    cases = {"sampler": Case(onnx.load(built.path), [*map(np.asarray, inputs)], list(built.run(*inputs)))}
    assert not differences(cases, run_cases(tmp_path, cases), atol=1e-5)
