from dataclasses import replace

import pytest

from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.port import Dim
from leapp_build.ir.target import Target
from leapp_build.runtime.manager import InferenceManager
from tests.runtime.bundles import controller_parts, document, finish, identity, onnx_part, port, single
from tests.support import CHECKOUT

ROS = Target(reader="isaac-ros")


def messages(notes):
    return "\n".join(note.message for note in notes)


def test_feedback_is_written_for_old_and_new_releases(tmp_path):
    notes = finish(tmp_path / "b", *controller_parts(tmp_path / "b"), ROS)
    section = document(tmp_path / "b/walk.yaml")["pipeline"]
    assert section["feedback_connections"] == section["feedback_flow"] != {}
    assert InferenceManager(tmp_path / "b").feedback_inputs == ["observe/last", "policy/total_in"]
    assert "takes one model" in messages(notes) and "start `policy/total_in` from zeros" in messages(notes)
    (note,) = finish(tmp_path / "c", *controller_parts(tmp_path / "c", start=0.0), ROS, linked=True)
    assert "no converter for the output `actuate/target`" in note.message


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
    assert data["system information"]["leapp config version"] == "1.3" and "`n/x`" not in messages(notes)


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


def written(tmp_path, kind, labels, *shape):
    """The input's kind and labels in the spec, and what the build says of it."""
    names = {"element_names": labels.split()} if labels else {}
    described = port("x", *(shape or (1, len(labels.split()))), **({"kind": kind} if kind else {}), **names)
    spec, notes = identity(tmp_path / "b", described, target=ROS)
    found = document(spec)["models"]["n"]["inputs"][0]
    said = messages(note for note in notes if "`n/x`" in note.message)
    return found.get("kind"), " ".join(found.get("element_names", [[]])[-1]), said


@pytest.mark.parametrize(
    ("kind", "ours", "theirs"),
    [
        ("state/body/rotation", "qw qx qy qz", "w x y z"),
        ("frame/orientation", "qx qy qz qw", "x y z w"),
        ("command/body/rotation", "quat_w quat_x quat_y quat_z", "w x y z"),
        ("state/body/angular_velocity", "yaw_rate angular_x WY", "z x y"),
        ("state/body/linear_velocity", "vy lin_vel_x", "y x"),
        ("command/body/velocity", "vx vy vz wx wy wz", "lin_x lin_y lin_z ang_x ang_y ang_z"),
    ],
)
def test_labels_that_can_mean_one_thing_become_the_readers(tmp_path, kind, ours, theirs):
    assert written(tmp_path, kind, ours)[1:] == (theirs, "")


@pytest.mark.parametrize(
    ("kind", "labels", "shape", "message"),
    [
        ("state/body/rotation", "q0 q1 q2 q3", (), "with x, y, z, w in that order"),
        ("state/body/rotation", "qx x qy qz", (), "does not know the labels"),
        ("state/body/rotation", "", (1, 4), "has no labels"),
        ("state/body/angular_velocity", "vx vy vz", (), "does not know the labels"),
        ("command/body/velocity", "vx vy yaw", (), "fail to fit lin_x"),
        ("command/body/velocity", "lin_vel_x lin_vel_y ang_vel_z", (), "only some can read"),
        ("state/joint/position", "", (1, 3), "which joints"),
        ("state/joint/effort", "a b", (), "no converter for the kind `state/joint/effort`"),
        ("state/camera/image", "", (1, 3, 4, 4), "would scramble"),
        (None, "", (1, 1), "has no `kind`"),
    ],
)
def test_an_input_that_would_be_misread_is_named_and_left_as_it_is(tmp_path, kind, labels, shape, message):
    *semantics, said = written(tmp_path, kind, labels, *shape)
    assert semantics == [kind, labels] and message in said


def test_a_camera_gets_the_readers_kind(tmp_path):
    assert written(tmp_path, "image", "", 1, 4, 4, 3) == ("state/camera/image", "", "")


def test_an_output_that_would_not_reach_the_joints_is_named(tmp_path):
    outputs = (
        port("good", 1, 2, kind="target/joint/position", element_names=["a", "b"]),
        port("unnamed", 1, 2, kind="kp"),
        port("speeds", 1, 2, kind="target/joint/velocity", element_names=["a", "b"]),
    )
    ops = [("Neg", ["x"], each.name) for each in outputs]
    text = messages(single(tmp_path / "b", Node("n", (port("x", 1, 2),), outputs), ops, target=ROS)[1])
    assert "joints the output `n/unnamed`" in text and "`n/speeds`, so it never" in text and "good" not in text


def test_the_example_labels_its_quaternion_as_the_reader_does():
    text = (CHECKOUT / "examples/balance.py").read_text(encoding="utf-8")
    assert 'BODY_ROTATION, ["w", "x", "y", "z"]' in text
