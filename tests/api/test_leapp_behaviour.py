"""Small things that code written for LEAPP relies on."""

import pickle
import types

import pytest
import torch

import leapp_build as leapp
from leapp_build import Axis, FunctionPatch, LeappError, annotate
from leapp_build.tools.lock import interface_changes


@pytest.mark.parametrize(
    ("text", "builtin"), [(None, FileNotFoundError), ("pipeline: {}", ValueError), ("[", ValueError)]
)
def test_load_errors_are_also_pythons_own(tmp_path, text, builtin):
    if text is not None:
        (tmp_path / "robot.yaml").write_text(text)
    with pytest.raises(builtin) as raised:
        leapp.InferenceManager(str(tmp_path / "robot.yaml"))
    assert isinstance(raised.value, LeappError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_function_patch_ends_with_its_node_and_leaves_a_reassignment(tmp_path):
    library = types.ModuleType("library")
    library.f = lambda x: "original"
    with leapp.start("robot", save_path=str(tmp_path), patching=[FunctionPatch(library, "f", lambda x: "patched")]):
        y = annotate.input_tensors("node", {"x": torch.ones(2)}) + 1
        assert library.f(y) == "patched"
        annotate.output_tensors("node", {"y": y})
        assert library.f(y) == "original"
        library.f = abs
    assert library.f is abs


@pytest.mark.parametrize(
    ("helper", "spatial"),
    [
        (leapp.frame_twist, {"reference": None, "expressed_in": None}),
        (leapp.frame_pose, {"reference": None}),
        (leapp.frame_wrench, {"expressed_in": None}),
        (leapp.joint_position, None),
    ],
)
def test_a_frame_helper_writes_the_default_frames(helper, spatial):
    assert helper("x").to_dict().get("spatial") == spatial
    assert not interface_changes({"inputs": {"x": {}}}, {"inputs": {"x": {"spatial": spatial}}})


def test_axes_components_and_periods_are_checked():
    assert leapp.frame_twist("x", axes=[Axis("component", ["angular_z", "x"])]).to_dict()["axes"]
    for names, words in ((["x", "r"], "component `r`"), (["x", "x"], "twice")):
        with pytest.raises(ValueError, match=words):
            leapp.frame_position("x", axes=[Axis("component", names)])
    with pytest.raises(ValueError, match="2 `axes`"):
        leapp.TensorSemantics("x", torch.zeros(2), axes=[None, None])
    with pytest.raises(ValueError, match="period_ms"):
        Axis("token", period_ms=1)
