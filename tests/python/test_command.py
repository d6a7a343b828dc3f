"""A controller with branches and Python state, through the real command."""

import json

import numpy as np
import onnx
import pytest
import torch

from leapp_build import InferenceManager
from tests.python.harness import signal
from tests.support import Project

CODE = """
import collections, enum, torch

class Mode(enum.Enum):
    REST, WALK = "rest", "walk"

class Controller:
    def __init__(self):
        torch.manual_seed(0)
        self.net, self.offset = torch.nn.Linear(4, 2000), torch.arange(4.0)
        self.mode, self.queue, self.time = Mode.REST, collections.deque(), 0.0

    def step(self, x):
        assert x.abs().max() < 1e9
        self.time += 0.02
        if x[0] > 0.5:
            self.mode = Mode.WALK
        elif x[0].abs() < -1:
            return x * 7
        if self.mode is Mode.REST:
            return x + self.offset
        if not self.queue:
            self.queue.extend(self.net(x).reshape(5, 100, 4).mean(1))
        return self.queue.popleft() * min(self.time, 1.0)
"""
MANIFEST = """
version: 1
pipelines:
  walk:
    matrix: {backend: [onnx, jit, pt2]}
    nodes:
      node: {module: "robot:Controller", call: step, inputs: {x: {shape: [4]}}, outputs: [y], backend: "${backend}"}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("robot"), {"leapp.yaml": MANIFEST, "robot.py": CODE})
    return project, project.build()


@pytest.mark.parametrize("backend", ["onnx", "jit", "pt2"])
def test_the_bundle_equals_the_python(built, backend):
    names = {}
    exec(CODE, names)
    controller, bundle = names["Controller"](), InferenceManager(built[0].root / "build" / f"walk-{backend}")
    for x in signal(120):
        with torch.no_grad():
            wanted = controller.step(torch.tensor(x))
        np.testing.assert_allclose(bundle.run_policy({"node/x": x})["node/y"], wanted, rtol=1e-4, atol=1e-5)


def test_the_network_runs_only_on_its_side(built):
    graph = onnx.load(built[0].root / "build/walk-onnx/node.onnx").graph
    assert "If" in {node.op_type for node in graph.node}
    assert not {"Gemm", "MatMul"} & {node.op_type for node in graph.node}


def test_inspect_and_the_report_tell_of_branches_state_and_constants(built):
    project, said = built
    found = json.loads(project.leapp("inspect", "walk-jit/node", "--json").stdout)
    sides = {each["test"]: (each["if_true"], each["if_false"]) for each in found["branches"]}
    assert sides == {
        "x.abs().max() < 1000000000.0": ("compared", "raises"),
        "x[0] > 0.5": ("compared", "compared"),
        "x[0].abs() < -1": ("not reached", "compared"),
    }
    state = {each["name"]: each for each in found["state"]}
    assert state.keys() == {"mode", "queue", "queue_length", "time"}
    assert state["mode"]["values"] == {"0": "Mode.REST", "1": "Mode.WALK"}
    assert (state["time"]["attribute"], state["time"]["source"]) == ("time", "robot.py:15")
    assert "offset" in [each["attribute"] for each in found["constants"]]
    assert "no sample makes `x[0].abs() < -1` true" in said.stderr
    page = (project.root / "build/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("x[0].abs() &lt; -1", "not reached", "Mode.WALK"))
