"""`leapp replay` on logs of a robot that ran the bundle rightly, and wrongly."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import yaml
from onnx.helper import make_node

from leapp_build import InferenceManager
from leapp_build.cli.main import main
from tests.gates.bags import floats, joints, write_bag
from tests.gates.models import save_model

NAMES = ["hip", "knee", "<ankle>", "toe"]
TICKS = 60
SWAP = [0, 2, 1, 3]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """targets = tanh(W joint_pos + command + last / 2)"""
    folder = tmp_path_factory.mktemp("walk")
    nodes = [
        make_node("MatMul", ["joint_pos", "w"], ["mixed"]),
        make_node("Mul", ["last", "half"], ["fading"]),
        make_node("Sum", ["mixed", "command", "fading"], ["sum"]),
        make_node("Tanh", ["sum"], ["targets"]),
    ]
    weights = {"w": np.random.default_rng(0).normal(size=(4, 4)) / 2, "half": 0.5}
    save_model(
        folder / "policy.onnx", nodes, {"joint_pos": [4], "command": [1], "last": [4]}, {"targets": [4]}, weights
    )
    named = {"shape": [4], "element_names": [NAMES]}
    inputs = [{"name": "joint_pos", "kind": "state/joint/position", **named}, {"name": "command", "shape": [1]}]
    policy = {
        "inputs": [*inputs, {"name": "last", "shape": [4]}],
        "outputs": [{"name": "targets", "kind": "target/joint/position", **named}],
        "parameters": {"model_path": "policy.onnx", "backend": "onnx"},
    }
    pipeline = {
        "configs": {"frequency": 50},
        "feedback_flow": {"policy/targets": ["policy/last"]},
        "inputs": {"policy": ["joint_pos", "command"]},
        "outputs": {"policy": ["targets"]},
    }
    (folder / "walk.yaml").write_text(yaml.safe_dump({"models": {"policy": policy}, "pipeline": pipeline}))
    return folder / "walk.yaml"


def sensed(seconds):
    return np.sin(seconds * np.array([3, 5, 7, 11]) + np.arange(4))


def log(spec, folder, feed=lambda tick: sensed(tick / 50), send=lambda tick, gave: gave[tick], lag=0.0, order=range(4)):
    """The joints come at 500 Hz, in `order`, and the command at 10 Hz."""
    bundle, order = InferenceManager(spec), list(order)
    given = ({"policy/joint_pos": feed(tick), "policy/command": [tick // 5 / 10]} for tick in range(TICKS))
    gave = [bundle({key: np.float32(value) for key, value in each.items()})["policy/targets"] for each in given]
    names = [NAMES[at] for at in order]
    entries = [(i / 500, "/joint_states", joints(names, sensed(i / 500)[order])) for i in range(10 * TICKS + 10)]
    entries += [(i / 10, "/command", floats([i / 10])) for i in range(TICKS // 5 + 1)]
    entries += [(tick / 50 + lag, "/joint_commands", joints(NAMES, send(tick, gave))) for tick in range(TICKS)]
    return write_bag(folder / "bag", entries)


@pytest.fixture
def replay(spec, tmp_path, capsys, monkeypatch):
    def run(path, *options):
        status = main(["replay", str(spec), str(path), "--json", *options])
        found = json.loads(capsys.readouterr().out)
        assert status == (0 if found["ok"] else 1)
        return found

    monkeypatch.chdir(tmp_path)
    return run


def test_two_swapped_joints_are_found_without_torch(spec, tmp_path):
    path = log(spec, tmp_path, send=lambda tick, gave: gave[tick][SWAP] if tick >= 17 else gave[tick])
    code = "import sys; sys.modules['torch'] = None; from leapp_build.cli.main import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "replay", spec, path], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "on tick 17, `policy/targets` first differs at `knee`" in done.stderr
    assert "a permutation explains it: in the logged `policy/targets`, `knee` and `<ankle>` are swapped" in done.stderr
    plot = ET.parse(tmp_path / "replay.svg").getroot()
    assert {"knee", "<ankle>"} <= {each.text for each in plot.iter()}


@pytest.mark.parametrize(("lag", "order"), [(0, range(4)), (0.0045, [3, 1, 0, 2])])
def test_a_true_log_agrees(spec, tmp_path, replay, lag, order):
    found = replay(log(spec, tmp_path, lag=lag, order=order))
    assert (found["ok"], found["ticks"], found["max_errors"]) == (True, TICKS, {"policy/targets": 0})
    assert found["latency"] == pytest.approx(0.003 if lag else 0)
    assert not (tmp_path / "replay.svg").exists()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"send": lambda tick, gave: gave[max(tick - 1, 0)]}, "is what the bundle gave a tick earlier"),
        ({"lag": 0.02}, "each logged output answers the inputs of a tick earlier"),
        ({"feed": lambda tick: sensed(max(tick - 1, 0) / 50)}, "fed `policy/joint_pos` of the tick before"),
        ({"send": lambda tick, gave: gave[tick][[1, 2, 0, 3]], "lag": 0.003}, "`hip` has the value of `knee`"),
        ({"send": lambda tick, gave: gave[tick] * [1, -1, 1, 1]}, "it is the negative"),
        ({"feed": lambda tick: sensed(tick / 50)[SWAP]}, "that the robot fed, `knee` and `<ankle>` are swapped"),
        ({"feed": lambda tick: sensed(tick / 50)[[3, 1, 0, 2]], "order": [3, 1, 0, 2]}, "in the log's order"),
        ({"send": lambda tick, gave: gave[tick] * 0.9}, None),
    ],
)
def test_a_difference_is_explained_only_if_it_can_be(spec, tmp_path, replay, mistake, cause):
    found = replay(log(spec, tmp_path, **mistake))
    assert not found["ok"]
    assert cause in found["cause"]["message"] if cause else found["cause"] is None


def test_a_table_that_starts_mid_run(spec, replay):
    bundle, q = InferenceManager(spec), np.float32([sensed(tick / 50) for tick in range(TICKS)])
    gave = [bundle({"policy/joint_pos": each, "policy/command": np.ones(1, "f4")})["policy/targets"] for each in q]
    np.savez("log.npz", q=q[10:], sent=gave[10:])
    ports = ["--port", "joint_pos=q", "--port", "command=1"]
    assert "has none of the bundle's outputs" in replay("log.npz", *ports)["errors"][0]
    assert replay("log.npz", *ports, "--port", "targets=sent")["first"]["tick"] == 0
    assert replay("log.npz", *ports, "--port", "targets=sent", "--warm-up", "1")["ticks"] == 49
