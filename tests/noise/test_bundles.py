"""Noise inputs through the real command: validated on the same draws, and drawn by the runtime."""

import runpy

import numpy as np
import pytest
import torch

from leapp_build import InferenceManager
from leapp_build.errors import UsageError
from tests.support import Project

FILES = {
    "policy.py": """\
        import random
        import numpy as np, torch
        from leapp_build import annotate

        def flow(obs):
            torch.rand(2)
            action = torch.randn(obs.shape[0], 3)
            return action - 0.1 * torch.tanh(obs + action) + torch.rand(3)

        class Explorer:
            def __init__(self):
                self.drift, self.random = np.zeros(3), np.random.default_rng(1)

            def __call__(self, action: np.ndarray):
                self.drift = 0.9 * self.drift + self.random.normal(0, 0.1, 3)
                return action + self.drift * random.uniform(1, 2) + np.random.randint(3)

        def run():
            explore = Explorer()
            for _ in range(3):
                action = flow(annotate.input_tensors("flow", {"obs": torch.randn(1, 3)}))
                annotate.output_tensors("flow", {"action": action})
                action = annotate.input_tensors("explore", {"action": action})
                choice = torch.distributions.Categorical(logits=action).sample()
                annotate.output_tensors("explore", {"target": explore(action.numpy()), "choice": choice})
        """,
    "leapp.yaml": """\
        version: 1
        defaults: {backend: onnx}
        pipelines:
          annotated: {entry: "policy:run", link: true, target: isaac-ros}
          declared:
            nodes:
              flow:
                entry: policy:flow
                inputs: {obs: {shape: [2, 3]}}
                dynamic_axes: {obs: {0: batch}}
                outputs: [action]
              explore: {module: "policy:Explorer", inputs: {push: {shape: [3]}}, outputs: [target]}
        """,
}
OBS = np.ones((2, 3), np.float32)
GIVEN = {"flow/obs": OBS, "explore/push": OBS[0]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("noise"), FILES)
    return project, project.build()


def manager(built, name="declared", **options):
    return InferenceManager(built[0].root / "build" / name, **options)


def test_the_bundle_gives_what_python_gives_on_the_same_draws(built):
    torch.manual_seed(3)
    want = runpy.run_path(str(built[0].root / "policy.py"))["flow"](torch.tensor(OBS))
    torch.manual_seed(3)
    _, normal, uniform = torch.rand(2), torch.randn(2, 3), torch.rand(3)
    got = manager(built).run_policy(GIVEN | {"flow/noise_0": normal, "flow/noise_1": uniform})
    torch.testing.assert_close(got["flow/action"], want)


def test_the_runtime_draws_what_is_left_out_from_its_seed(built):
    def ticks(bundle):
        return [bundle.run_policy(GIVEN)["explore/target"].tolist() for _ in range(2)]

    bundle = manager(built, seed=1)
    assert set(bundle.inputs) == set(GIVEN)
    first = ticks(bundle)
    bundle.reset()
    assert first == ticks(bundle) == ticks(manager(built, seed=1))
    assert first[0] != first[1] and first != ticks(manager(built, seed=2))
    assert ticks(manager(built)) != ticks(manager(built))
    assert bundle.run_policy(GIVEN | {"flow/obs": np.ones((5, 3), np.float32)})["flow/action"].shape == (5, 3)
    with pytest.raises(UsageError, match="seed must be"):
        manager(built, seed=-1)


def test_linking_reference_ticks_and_tools_know_the_ports(built):
    project, build = built
    assert len(manager(built, "annotated/linked").noise_inputs) == 6
    assert project.leapp("verify", "build/annotated").returncode == 0
    assert "noise/normal" in project.leapp("inspect", "build/declared").stdout
    assert "Isaac ROS cannot draw the noise for the input `flow/noise_0`" in str(build.json)
