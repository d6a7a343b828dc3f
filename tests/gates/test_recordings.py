"""A build runs its models and its Python on every recorded row."""

import numpy as np
from onnx.helper import make_node

from tests.gates.bags import joints, write_bag
from tests.gates.models import save_model
from tests.support import Project

CLIPPED = """\
    version: 1
    pipelines:
      arm:
        nodes:
          grip:
            entry: grip:double
            backend: none
            backend_params: {model_path: clipped.onnx}
            validation: {probes: 0}
            inputs: {x: {shape: [3], samples: force.npy}}
            outputs: [y]
    """
SMOOTHED = {
    "leapp.yaml": """\
        version: 1
        pipelines:
          arm:
            frequency: 50
            backend: jit
            recordings: [logs/*.npz, {path: bag, ports: {gain: 2}}]
            nodes:
              smooth:
                module: smooth:Smooth
                every: 2
                inputs:
                  q: {shape: [2], range: [1, 2], kind: state/joint/position, element_names: [hip, knee]}
                  gain: {shape: [1], range: [1, 2]}
                  unused: {shape: [5]}
                outputs: [y]
        """,
    "smooth.py": """\
        import torch

        class Smooth(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.zeros(2))

            def forward(self, q, gain, unused):
                self.mean.mul_(0.9).add_(0.1 * q[0].sqrt() + q[1])
                return gain * self.mean + torch.randn(2)
        """,
}


def replayed(build):
    return next(task["metrics"]["rows"] for task in build.json["tasks"] if task["stage"] == "replay")


def test_a_model_that_fails_only_on_a_late_row(tmp_path):
    project = Project(tmp_path, {"leapp.yaml": CLIPPED, "grip.py": "def double(x): return 2 * x"})
    nodes = [make_node("Min", ["x", "most"], ["less"]), make_node("Add", ["less", "less"], ["y"])]
    save_model(tmp_path / "clipped.onnx", nodes, {"x": [3]}, {"y": [3]}, {"most": 100})
    force = np.ones((200, 3), "float32")
    force[170, 1] = 400
    np.save(tmp_path / "force.npy", force)
    (error,) = project.build(status=1).json["errors"]
    assert "on row 170 of force.npy, output `y` of `grip` is off by 600 at [1]" in error
    assert not (tmp_path / "build/arm").exists()

    project.edit("leapp.yaml", "samples: force.npy", "samples: {path: force.npy, rows: 170}")
    assert replayed(project.build()) == 170


def test_recordings_of_a_node_with_hidden_state_noise_and_a_rate(tmp_path):
    project = Project(tmp_path, SMOOTHED)
    (tmp_path / "logs").mkdir()
    q = np.random.default_rng(0).uniform(1, 2, (75, 2))
    np.savez(tmp_path / "logs/1.npz", q=q, gain=q[:, 0])
    write_bag(tmp_path / "bag", [(i / 50, "/joint_states", joints(["knee", "hip"], [-1, 4])) for i in range(30)])
    assert replayed(project.build()) == 105
    assert "Replayed 105 recorded rows" in (tmp_path / "build/report.html").read_text(encoding="utf-8")
    assert project.build().work == {}

    q[70, 0] = -1
    np.savez(tmp_path / "logs/2.npz", q=q, gain=q[:, 1])
    failed = project.build(status=1)
    assert failed.work == {"replay arm": "failed", "bundle arm": "skipped"}
    assert "on row 70 of logs/2.npz, `smooth/y` is NaN" in failed.json["errors"][0]


def test_stored_warnings_follow_their_line_when_it_moves(tmp_path):
    node = "{entry: 'best:f', validation: {strict: false}, inputs: {x: {shape: [64], samples: x.npy}}, outputs: [y]}"
    files = {"leapp.yaml": f"version: 1\npipelines: {{arm: {{nodes: {{best: {node}}}}}}}"}
    project = Project(tmp_path, files | {"best.py": "def f(x):\n    return x.topk(5).indices\n"})
    rows = np.random.default_rng(0).normal(size=(200, 64)).astype("float32")
    rows[170] = 1
    np.save(tmp_path / "x.npy", rows)
    warnings = project.build().json["warnings"]
    assert any("on row 170" in each for each in warnings) and any("probe with" in each for each in warnings)
    assert all("best.py:2" in each for each in warnings)

    project.edit("best.py", "def f", "\n\n\ndef f")
    assert project.build().json["warnings"] == [each.replace("best.py:2", "best.py:5") for each in warnings]
