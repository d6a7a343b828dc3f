from dataclasses import replace

import pytest

from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim
from leapp_build.tools.lock import check_locked, interface_of, read_lock, update_lock
from tests.runtime.bundles import edge, port

JOINTS = ["hip", "knee", "on", "膝"]
POSITION = port("position", 4, kind="state/joint/position", element_names=JOINTS, gain=1e-5)
COMMAND = port("command", 3, dynamic={0: Dim("n")})


def pipeline(*inputs, name="walk", frequency=50):
    node = Node("n", (*(inputs or (POSITION, COMMAND)), port("h", 8)), (port("target", 4), port("h", 8)))
    return Pipeline(name, (node,), (edge("n/h", "n/h", True),), (Endpoint("n", "target"),), {"frequency": frequency})


def relabelled(**semantics):
    return pipeline(replace(POSITION, semantics={**POSITION.semantics, **semantics}), COMMAND)


@pytest.fixture
def lock(tmp_path):
    update_lock(tmp_path / "leapp.lock", {"walk": interface_of(pipeline(), {"n": "onnx-dynamo"})}, keep_others=False)
    return tmp_path / "leapp.lock"


def test_the_lock_is_readable_and_passes_the_same_interface(lock):
    assert 'element_names: [[hip, knee, "on", "膝"]]' in lock.read_text(encoding="utf-8")
    check_locked(lock, pipeline())
    check_locked(lock, pipeline(POSITION, replace(COMMAND, shape=(7,))), {"n": "onnx-torchscript"})


@pytest.mark.parametrize(
    ("changed", "line"),
    [
        (relabelled(element_names=["knee", "hip", "on", "膝"]), "n/position: element_names: hip and knee are swapped"),
        (relabelled(element_names=["knee", "on", "hip", "膝"]), "hip moved from 0 to 2; knee moved from 1 to 0"),
        (relabelled(element_names=["hip", "toe", "on", "膝"]), "[1] was knee, and is toe"),
        (relabelled(kind=None), "kind was state/joint/position, and is unset"),
        (pipeline(COMMAND, POSITION), "order of inputs: n/position and n/command are swapped"),
        (pipeline(POSITION), "input n/command was removed"),
        (pipeline(POSITION, COMMAND, port("clock")), "input n/clock was added"),
        (pipeline(replace(POSITION, dtype="float64"), COMMAND), "dtype was float32, and is float64"),
        (pipeline(POSITION, port("command", 3)), 'shape was ["n: 1.."], and is [3]'),
        (pipeline(frequency=100), "frequency was 50, and is 100"),
    ],
)
def test_each_change_is_one_line(lock, changed, line):
    with pytest.raises(BundleError) as raised:
        check_locked(lock, changed)
    (found,) = raised.value.diagnostics[0].details.splitlines()
    assert line in found


def test_a_backend_that_renames_a_port_is_a_change(lock):
    with pytest.raises(BundleError, match="state n/h: name in the bundle was h_in"):
        check_locked(lock, pipeline(), {"n": "jit-script"})


def test_locking_some_pipelines_keeps_the_others(lock):
    other = {"run": interface_of(pipeline(name="run"))}
    before = read_lock(lock)["walk"]
    assert update_lock(lock, other, keep_others=True) == ["run: added"]
    assert read_lock(lock)["walk"] == before
    assert update_lock(lock, other, keep_others=True) == []
    assert update_lock(lock, other, keep_others=False) == ["walk: removed"]
    with pytest.raises(BundleError, match="`walk` is not locked"):
        check_locked(lock, pipeline())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2", "too new"),
        ("version: 1\npipelines: {walk: {inputs: [a]}}", "not an interface lock"),
        ("[", "YAML"),
    ],
)
def test_a_lock_that_cannot_be_read_is_an_error_and_loses_nothing(lock, text, message):
    lock.write_text(text, encoding="utf-8")
    for attempt in (lambda: check_locked(lock, pipeline()), lambda: update_lock(lock, {}, keep_others=True)):
        with pytest.raises(BundleError, match=message):
            attempt()
    assert lock.read_text(encoding="utf-8") == text
    lock.unlink()
    with pytest.raises(BundleError, match="run `leapp lock`"):
        check_locked(lock, pipeline())
