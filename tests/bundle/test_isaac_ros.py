from dataclasses import replace

import pytest

from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.port import Dim
from leapp_build.ir.target import Target
from leapp_build.runtime.manager import InferenceManager
from tests.runtime.bundles import controller_parts, document, finish, identity, onnx_part, port, single

ROS = Target(reader="isaac-ros")


def messages(notes):
    return "\n".join(note.message for note in notes)


def test_feedback_is_written_for_old_and_new_releases(tmp_path):
    notes = finish(tmp_path / "b", *controller_parts(tmp_path / "b"), ROS)
    section = document(tmp_path / "b/walk.yaml")["pipeline"]
    assert section["feedback_connections"] == section["feedback_flow"] != {}
    assert InferenceManager(tmp_path / "b").feedback_inputs == ["observe/last", "policy/total_in"]
    assert "takes one model" in messages(notes) and "start `policy/total_in` from zeros" in messages(notes)
    assert not finish(tmp_path / "c", *controller_parts(tmp_path / "c", start=0.0), ROS, linked=True)


@pytest.mark.parametrize(
    ("semantics", "kind"),
    [
        ({"kind": "state/joint/position", "element_names": [None, ["a", "b"]]}, "state/joint/position"),
        ({"kind": "joint/position", "axes": [None, {"kind": "element", "names": ["a", "b"]}]}, "state/joint/position"),
        ({"kind": "joint/position", "is_setpoint": True, "element_names": ["a", "b"]}, "command/joint/position"),
    ],
)
def test_semantics_are_written_as_isaac_ros_reads_them(tmp_path, semantics, kind):
    spec, notes = identity(tmp_path / "b", port("x", 1, 2, **semantics), target=ROS)
    data = document(spec)
    written = data["models"]["n"]["inputs"][0]
    assert (written["kind"], written["element_names"]) == (kind, [["a", "b"]])
    assert data["system information"]["leapp config version"] == "1.3" and not notes


@pytest.mark.parametrize(
    ("described", "options", "message"),
    [
        (port("x", 2, dtype="bfloat16"), {}, "for float32"),
        (port("x", 2, dynamic={0: Dim("n")}), {}, "needs fixed shapes"),
        (port("x", 2), {"side_file": "weights.bin"}, "only side files named n.onnx"),
    ],
)
def test_what_no_release_runs_is_an_error(tmp_path, described, options, message):
    with pytest.raises(BundleError, match=message):
        identity(tmp_path / "b", described, target=ROS, **options)


def test_only_onnx_is_accepted(tmp_path):
    pipeline, parts = controller_parts(tmp_path / "b")
    parts[1] = replace(parts[1], model=replace(parts[1].model, runtime="jit"))
    with pytest.raises(BundleError, match="`policy` is `jit`"):
        finish(tmp_path / "b", pipeline, parts, ROS)


def test_ports_that_share_a_bare_name_are_an_error(tmp_path):
    nodes = tuple(Node(name, (port(f"{name}_x", 1),), (port("y", 1),)) for name in ("a", "ensemble"))
    parts = [onnx_part(tmp_path / "b", node, [("Neg", [f"{node.name}_x"], "y")]) for node in nodes]
    with pytest.raises(BundleError, match=r"(?s)name `ensemble`.*confuse `a/y` with `ensemble/y`"):
        finish(tmp_path / "b", Pipeline("p", nodes, (), ()), parts, ROS)


def test_limits_of_one_release_and_shared_sources_are_warnings(tmp_path):
    inputs = tuple(port(name, dtype="float64", kind="state/joint/position") for name in ("left", "right"))
    node = Node("n", inputs, (port("y", dtype="float64"),))
    text = messages(single(tmp_path / "b", node, [("Add", ["left", "right"], "y")], target=ROS)[1])
    assert "only float32" in text and "rejects scalars" in text and "`n/left` and `n/right` from one source" in text
