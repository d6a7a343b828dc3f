import numpy as np
import pytest
import torch
import yaml

import leapp_build as leapp
from leapp_build import Axis, LeappError, TensorSemantics, Variable, annotate

pytest.importorskip("executorch")


def export(folder, step, axes=None):
    with leapp.start("robot", save_path=str(folder)):
        for seed in range(2):
            x = torch.randn(3, 4, generator=torch.Generator().manual_seed(seed))
            x = annotate.input_tensors("policy", TensorSemantics("x", x, axes=axes))
            annotate.output_tensors("policy", {"y": step(x)}, export_with="pte")
    leapp.compile_graph(visualize=False)
    return folder / "robot"


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
        self.register_buffer("mean", torch.zeros(2))

    def forward(self, x):
        action = torch.nn.functional.elu(self.layer(x))
        self.mean = (0.5 * self.mean + action.mean(0)).detach()
        return action - self.mean


def test_a_policy_with_state_and_a_dynamic_axis_runs_on_xnnpack(tmp_path):
    torch.manual_seed(0)
    policy = Policy()
    bundle = export(tmp_path, policy, [Axis(variable=Variable("robots", 2, 8)), None])
    assert b"XnnpackBackend" in (bundle / "policy.pte").read_bytes()
    assert yaml.safe_load((bundle / "robot.yaml").read_text())["models"]["policy"]["parameters"]["backend"] == "pte"
    manager, policy.mean = leapp.InferenceManager(str(bundle)), torch.zeros(2)
    for rows in (8, 2, 5):
        x = torch.randn(rows, 4)
        got = manager.run_policy({"policy/x": x.numpy()})["policy/y"]
        np.testing.assert_allclose(got, policy(x).detach(), atol=1e-5)


def test_an_axis_without_a_bound_is_refused(tmp_path):
    with pytest.raises(LeappError, match="`robots` of `x` has no bound"):
        export(tmp_path, torch.tanh, [Axis(variable=Variable("robots")), None])


def test_an_operator_without_a_kernel_is_refused_at_its_line(tmp_path):
    with pytest.raises(LeappError, match=r"(?s)test_executorch.py:\d+.*cannot export `aten.lgamma"):
        export(tmp_path, lambda x: torch.lgamma(x * x + 1))
