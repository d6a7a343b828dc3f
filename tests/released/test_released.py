"""Programs written against a release keep working, and the files that it stored keep opening.

`surface.txt` and `format1/` were written by the first release. A failure here is mended in the product, never there.
"""

import shutil

import numpy as np
import pytest
import torch
import yaml
from safetensors.numpy import load_file

from leapp_build import InferenceManager
from leapp_build.cli.main import main
from tests.released.surface import FORMAT1, surface
from tests.support import Project

CONFIG_VERSIONS = {"on_pt2": "1.3", "on_jit": "1.4", "on_onnx": "1.5"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(shutil.copytree(FORMAT1 / "project", tmp_path_factory.mktemp("released") / "project"))


@pytest.fixture(scope="module")
def today(project):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LEAPP_CACHE", "GITHUB_STEP_SUMMARY"):
            patch.delenv(name, raising=False)
        return surface(project.root)


def assert_computes_the_policy(bundle):
    weights = load_file(FORMAT1 / "project/policy.safetensors")
    manager = InferenceManager(str(bundle))
    points = {"mirror/points": np.ones((5, 2), "float32")} if "mirror" in manager.nodes else {}
    for _ in range(2):
        action, memory = np.zeros((1, 2)), np.array([[0.25, -0.5]])
        for position in np.float32([[[0.5, -1]], [[1.5, 0.25]], [[-2, 1]]]):
            obs = np.concatenate([0.5 * position, action], axis=-1)
            memory = 0.75 * memory + obs @ weights["actor.head.weight"].T + weights["actor.head.bias"]
            action = np.tanh(memory)
            outputs = manager.run_policy({"observe/position": position, **points})
            np.testing.assert_allclose(outputs["policy/action"], action, atol=1e-6)
        manager.reset()
    if points:
        np.testing.assert_array_equal(outputs["mirror/mirrored"], -points["mirror/points"])


def test_nothing_public_is_gone(today):
    released = (FORMAT1.parent / "surface.txt").read_text(encoding="utf-8").splitlines()
    assert len(released) > 1000
    assert [line for line in released if line not in today] == []


@pytest.mark.usefixtures("today")
def test_the_stored_project_builds_the_same_policy_under_its_lock(project):
    assert_computes_the_policy(project.root / "build/on_jit")
    assert (project.root / "leapp.lock").read_bytes() == (FORMAT1 / "project/leapp.lock").read_bytes()


@pytest.mark.usefixtures("today")
def test_the_stored_lock_still_catches_a_changed_interface(project, tmp_path):
    other = project.copy(tmp_path / "other")
    other.edit("leapp.yaml", "[shoulder, elbow]", "[elbow, shoulder]")
    assert "are swapped" in other.build("--locked", "on_jit", status=1).stderr


@pytest.mark.parametrize(("name", "config"), CONFIG_VERSIONS.items())
def test_a_stored_bundle_verifies_and_runs(name, config):
    bundle = FORMAT1 / "bundles" / name
    spec = yaml.safe_load((bundle / f"{name}.yaml").read_text(encoding="utf-8"))
    assert spec["system information"]["leapp config version"] == config
    if name == "on_pt2" and not torch.__version__.startswith("2.13."):
        pytest.skip("torch only promises to load a .pt2 file in the version that wrote it")
    assert main(["verify", str(bundle)]) == 0
    assert_computes_the_policy(bundle)
