"""`leapp init` on files that need no framework but rsl_rl. `make test-frameworks` has the others."""

import os
import sys

import numpy as np
import onnx
import pytest
import torch

from leapp_build.adapters.base import Framework, Source
from leapp_build.adapters.registry import adapters
from leapp_build.errors import UsageError
from tests.adapters.drafts import assert_matches, built, drafted
from tests.adapters.rsl_rl_runs import train
from tests.support import Project


def test_a_recurrent_run_of_rsl_rl(tmp_path):
    infer = train(tmp_path / "logs/my run", "tanh", "lstm", clip_actions=0.2)
    assert_matches(built(drafted(Project(tmp_path), "logs/my run/model_1.pt")), infer)


def test_an_onnx_file_becomes_a_prebuilt_node_with_its_state(tmp_path):
    header, ports = '<ir_version: 8, opset_import: ["": 17]>', "(float[N, 2] obs, float[N, 2] h_in)"
    text = (
        f"{header} m {ports} => (float[N, 2] action, float[N, 2] h_out) {{ action = Neg(h_in) h_out = Add(obs, h_in) }}"
    )
    onnx.save(onnx.parser.parse_model(text), tmp_path / "walk.onnx")
    manager = built(drafted(Project(tmp_path), "walk.onnx"))
    actions = [manager.run_policy({"policy/obs": np.ones((1, 2), "float32")})["policy/action"][0, 0] for _ in range(3)]
    assert actions == [0, -1, -2]


def test_another_package_adds_an_adapter(tmp_path):
    files = {
        "site/mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "site/mine-1.dist-info/entry_points.txt": "[leapp_build.adapters]\nmine = mine:Mine\n",
        "site/mine.py": """
            from leapp_build.adapters.base import Adapter, Drafted, todo

            class Mine(Adapter):
                def recognises(self, source):
                    return source.name.endswith(".gains")

                def draft(self, source):
                    node = {"entry": "torch:neg", "inputs": {"x": {"shape": todo([2], "how many?")}}, "outputs": ["y"]}
                    return Drafted("mine", {"nodes": {"policy": node}})
            """,
        "arm.gains": "1 2",
    }
    project = Project(tmp_path, files)
    project.env["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    assert drafted(project, "arm.gains", todo=["shape"]).leapp("check").returncode == 0


W = torch.zeros(2, 2)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ({"model_state_dict": {"std": W[0], "actor.0.weight": W}, "iter": 1}, ["rsl_rl"]),
        ({"model": {"_orig_mod.a2c_network.mu.weight": W}, "last_mean_rewards": np.float32(1)}, ["rl_games"]),
        ({"policy": {"net.0.weight": W}, "value": {}}, ["skrl"]),
        ({"model_state_dict": {"mlp.0.weight": W}, "epoch": 1}, []),
        ({"policy": {"net.0.weight": W}}, []),
    ],
)
def test_a_checkpoint_is_recognised_without_its_framework(tmp_path, content, names):
    torch.save(content, tmp_path / "m.pt")
    assert [name for name, adapter in adapters() if adapter.recognises(Source(str(tmp_path / "m.pt")))] == names


@pytest.mark.parametrize(
    ("framework", "message"),
    [
        (Framework("torch", "torch", (1, 4), (1, 6)), r"is not supported.* 1\.4 to 1\.6\n.*'torch>=1\.4,<1\.7'"),
        (Framework("absent", "absent-package", (2,), (3,)), "needs absent-package, which is not installed"),
    ],
)
def test_a_framework_that_is_absent_or_unsupported_is_named(framework, message):
    with pytest.raises(UsageError, match=message):
        framework.require()
