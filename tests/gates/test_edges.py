"""Edges whose ends disagree, and where a bundle's weights came from."""

import hashlib
import json

import numpy as np
import pytest
from onnx.helper import make_node

from leapp_build import InferenceManager
from leapp_build.errors import ManifestError
from leapp_build.manifest.load import load_manifest
from tests.gates.models import save_gain, save_model
from tests.support import Project

MANIFEST = """\
    version: 1
    pipelines:
      walk:
        link: true
        backend: none
        nodes:
          policy:
            backend_params: {model_path: logs/policy.onnx}
            inputs:
              x: {shape: [3]}
              last: {shape: [3], feedback: drive/y, element_names: [hip, knee, ankle]}
            outputs: {y: {element_names: [hip, knee, ankle], kind: target/joint/position}}
          drive:
            backend_params: {model_path: drive.onnx}
            inputs: {x: {from: policy/y, element_names: [knee, ankle, hip], kind: state/joint/velocity}}
            outputs: {y: {element_names: [knee, ankle, hip]}}
    """


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", {"leapp.yaml": MANIFEST})
    add = [make_node("Add", ["x", "last"], ["y"])]
    save_model(project.root / "logs/policy.onnx", add, {"x": [3], "last": [3]}, {"y": [3]}, {})
    save_gain(project.root / "drive.onnx", 2)
    return project


def test_a_disagreement_warns_and_reorder_mends_it(project):
    for _ in range(2):
        warnings = "\n".join(project.build().json["warnings"])
        assert "`policy/y` has the elements [hip, knee, ankle], and passes them by position to `drive/x`" in warnings
        assert "to `policy/last`, which has [hip, knee, ankle]" in warnings
        assert "is a `target/joint/position`, and feeds `drive/x`, which is a `state/joint/velocity`" in warnings

    project.edit("leapp.yaml", "kind: state/joint/velocity", "kind: joint/position, reorder: true")
    project.edit("leapp.yaml", "feedback: drive/y", "feedback: drive/y, reorder: true")
    assert project.build().json["warnings"] == []
    for spec in ("build/walk", "build/walk/linked"):
        bundle = InferenceManager(project.root / spec)
        ticks = [bundle.run_policy({bundle.inputs[0]: np.array([1, 2, 3], "float32")}) for _ in range(2)]
        assert [[each.tolist() for each in tick.values()] for tick in ticks] == [[[4, 6, 2]], [[12, 18, 6]]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[knee, ankle, hip], kind", "[knee, toe, hip], reorder: true, kind", "and `drive/x` [knee, toe, hip]"),
        ("element_names: [knee, ankle, hip], kind", "reorder: true, kind", "`drive/x` has none there"),
        ("x: {shape: [3]}", "x: {shape: [3], reorder: true}", "has no effect without `from`"),
    ],
)
def test_a_reorder_that_cannot_work(project, old, new, message):
    project.edit("leapp.yaml", old, new)
    with pytest.raises(ManifestError) as raised:
        load_manifest(project.root / "leapp.yaml")
    assert message in str(raised.value)


def test_a_bundle_names_its_checkpoints(project):
    def entry(node, path):
        return {"path": path, "sha256": hashlib.sha256((project.root / path).read_bytes()).hexdigest(), "node": node}

    project.edit("leapp.yaml", "link: true", "link: true\n    backend_params: {copy_original_model: true}")
    project.build()
    before = [entry("policy", "logs/policy.onnx"), entry("drive", "drive.onnx")]
    for spec in ("build/walk", "build/walk/linked"):
        assert json.loads(project.leapp("inspect", spec, "--json").stdout)["checkpoints"] == before
    assert f"logs/policy.onnx  {before[0]['sha256']}" in project.leapp("inspect", "build/walk").stdout

    old = project.copy(project.root.parent / "old", ".leapp")
    (project.root / "drive.onnx").rename(project.root / "logs/drive.onnx")
    project.edit("leapp.yaml", "path: drive", "path: logs/drive")
    project.build()
    shown = project.leapp("diff", old.root / "build/walk", "build/walk", "--exit-code")
    assert shown.returncode == 0
    for line in ("both: logs/policy.onnx for policy", "old:  drive.onnx", "new:  logs/drive.onnx"):
        assert line in shown.stdout
