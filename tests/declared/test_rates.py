"""A node with `every` runs on some ticks only, and annotated nodes at different rates are refused."""

import numpy as np
import pytest
import torch
import yaml

from leapp_build import InferenceManager, annotate
from leapp_build.errors import TraceError
from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from tests.support import Project

CODE = """
    import torch

    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(1)
            self.cell = torch.nn.GRUCell(4, 2)
            self.register_buffer("total", torch.zeros(1))

        def forward(self, obs, last, h):
            h = self.cell(torch.cat([obs, last], 1), h)
            self.total += h.sum()
            return h * 2 + self.total, h

    def motors(goal, q):
        return goal - q
    """
PIPELINE = {
    "nodes": {
        "policy": {
            "module": "code_:Policy",
            "every": "${every}",
            "inputs": {"obs": {"shape": [1, 2]}, "last": {"shape": [1, 2], "feedback": "motors/torque"}},
            "state": {"h": {"shape": [1, 2]}},
            "outputs": ["goal", "h"],
            "dynamic_axes": {name: {0: "batch"} for name in ("obs", "last", "h")},
        },
        "motors": {
            "entry": "code_:motors",
            "inputs": {"goal": {"from": "policy/goal"}, "q": {"shape": [1, 2]}},
            "outputs": ["torque"],
            "dynamic_axes": {"q": {0: "batch"}},
        },
    }
}
BACKENDS = {"on_onnx": {"backend": "onnx", "link": True}, "on_jit": {"backend": "jit"}, "on_pt2": {"backend": "pt2"}}


def manifest(pipelines):
    top = {"version": 1, "vars": {"every": 3}, "defaults": {"validation": {"ticks": 8, "probes": 2}}}
    return yaml.safe_dump({**top, "pipelines": yaml.safe_load(str(pipelines))}, sort_keys=False)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    pipelines = {name: {**keys, **PIPELINE} for name, keys in BACKENDS.items()}
    project = Project(tmp_path_factory.mktemp("rates"), {"leapp.yaml": manifest(pipelines), "code_.py": CODE})
    project.build()
    return project


@pytest.mark.parametrize("spec", ["on_onnx/on_onnx", "on_onnx/linked/on_onnx", "on_jit/on_jit", "on_pt2/on_pt2"])
def test_a_node_runs_on_every_third_tick_and_holds_in_between(project, spec):
    exec((project.root / "code_.py").read_text(), names := {})
    manager = InferenceManager(str(project.root / "build" / f"{spec}.yaml"))
    keys = {key.rpartition("/")[2].rpartition("_")[2]: key for key in manager.inputs}
    for batch, ticks in ((1, 5), (3, 11)):
        policy, torque, h = names["Policy"](), torch.zeros(batch, 2), torch.zeros(batch, 2)
        manager.reset()
        for tick in range(ticks):
            obs, q = torch.randn(2, batch, 2)
            with torch.no_grad():
                if tick % 3 == 0:
                    goal, h = policy(obs, torque, h)
            torque = goal - q
            (got,) = manager.run_policy({keys["obs"]: obs.numpy(), keys["q"]: q.numpy()}).values()
            np.testing.assert_allclose(got, torque, atol=1e-5)


def test_another_rate_is_a_change_of_the_locked_interface(project):
    assert project.leapp("lock", "on_jit").returncode == 0
    done = project.leapp("build", "on_jit", "--locked", "--set", "every=1000")
    assert done.returncode == 1 and "ticks_since_run: every was 3, and is 1000" in done.stderr


@pytest.mark.parametrize(
    ("pipeline", "said"),
    [
        (
            {"backend": "none", "nodes": {"a": {"every": 2, "backend_params": {"model_path": "m.onnx"}}}},
            "`every` cannot be put into a prebuilt model",
        ),
        ({"entry": "code_:run", "nodes": {"a": {"every": 2}}}, "`every` cannot be set under a pipeline `entry`"),
        ({"nodes": {"a": {"entry": "code_:motors", "outputs": ["y"], "every": 0}}}, "at least 1"),
    ],
)
def test_every_is_refused_where_it_cannot_hold(tmp_path, pipeline, said):
    done = Project(tmp_path, {"leapp.yaml": manifest({"p": pipeline}), "code_.py": CODE}).leapp("build")
    assert done.returncode and said in done.stderr


def traced(order, wired=True, stateful=False, assume=()):
    """Runs the node `A` or `B` for each letter. `B` reads what `A` gave last."""
    with Session("p", shared=NodeOptions(assume=assume)) as session:
        y, total = torch.zeros(2), torch.zeros(2)
        for node in order:
            x = annotate.input_tensors(node, {"x": y if node == "B" and wired else torch.randn(2)}) * 2
            if node == "A" and stateful:
                total = annotate.state_tensors(node, {"total": total}) + x
                annotate.update_state(node, {"total": total})
            annotate.output_tensors(node, {"y": x})
            y = x if node == "A" else y
    return session.finish()


INTERLEAVED = ["ABBAB", "ABAAB", "AABA", "ABABB", "ABABABABBAB", "AABAAB"]


@pytest.mark.parametrize(
    ("order", "wired"),
    [("ABB", True), ("AAB", True), *((each, wired) for each in INTERLEAVED for wired in (True, False))],
)
def test_annotated_nodes_at_different_rates_are_refused(order, wired):
    with pytest.raises(TraceError, match="different rates") as raised:
        traced(order, wired)
    where = raised.value.diagnostics[0].where
    assert "output_tensors" in where.text
    notes = traced(order, wired, assume=(f"test_rates.py:{where.line}",)).pipeline.notes
    assert [note.level for note in notes] == ["note"]


def test_equal_counts_do_not_excuse_reading_a_tick_twice():
    with pytest.raises(TraceError, match="on its tick 2, `B/x` reads what `A/y` gave on tick 1"):
        traced("ABBA")
    with pytest.raises(TraceError, match="different rates"):
        traced("AAABAB", stateful=True)


@pytest.mark.parametrize(
    ("order", "wired"), [("ABA", True), ("ABABA", True), ("AAABAB", True), ("AABB", False), ("ABB", False)]
)
def test_nodes_that_take_turns_are_exported(order, wired):
    assert len(traced(order, wired).pipeline.edges) == wired
