"""A normaliser that is dropped, left as the identity, or still learning."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from leapp_build.ir.recipe import Checkpoint

LAYER = torch.nn.Linear(4, 2).state_dict()
MEAN, STD = torch.tensor([0.1, -0.4, 2.0, 0.7]), torch.tensor([1.5, 0.3, 2.2, 0.9])


def warnings(traced):
    found = (*traced.node.notes, *traced.pipeline.notes, *traced.pipeline.dropped_normalisers())
    return [each.message for each in found if each.level == "warning"]


def linear(project, **others):
    torch.save({"policy": LAYER, **others}, "m.pt")
    return project.declare(module="torch.nn:Linear", args=[4, 2], weights=Checkpoint("m.pt", key="policy"))


@pytest.mark.parametrize(
    ("key", "names"),
    [
        ("state_preprocessor", ("running_mean", "running_variance")),
        ("observation_preprocessor", ("running_mean", "running_variance")),
        ("running_mean_std", ("running_mean", "running_var")),
        ("obs_rms", ("mean", "var")),
        ("stats", ("joints.min", "joints.max")),
    ],
)
def test_statistics_that_key_leaves_out_are_named(project, key, names):
    (warning,) = warnings(linear(project, **{key: dict(zip(names, (MEAN, STD), strict=True))}))
    assert warning.endswith(f"never used: {key}.{names[0]}, {key}.{names[1]}")


@pytest.mark.parametrize(
    "others",
    [
        {"std": STD},
        {"model_state_dict": {"log_std": STD, "std": STD}},
        {"value_preprocessor": {"running_mean": MEAN, "running_variance": STD}},
        {"critic_obs_norm_state_dict": {"_mean": MEAN, "_std": STD}},
        {"encoder": torch.nn.BatchNorm1d(4).state_dict(prefix="bn.")},
    ],
)
def test_what_only_training_needs_is_no_normaliser(project, others):
    assert warnings(linear(project, **others)) == []


READERS = {
    "torch.load('s.pt')": lambda found: torch.save(found, "s.pt"),
    "load_file('s.safetensors')": lambda found: save_file(found, "s.safetensors"),
    "np.load('s.npz')": lambda found: np.savez("s.npz", **found),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("uses", [True, False])
def test_the_users_own_read_of_a_file_is_followed(project, reader, uses):
    READERS[reader]({"gain": STD + 5, "obs_mean": MEAN, "obs_std": STD})
    project.write(f"""
        from safetensors.torch import load_file
        saved = {{name: torch.as_tensor(each).double() for name, each in {reader}.items()}}

        def act(x):
            x = (x - saved["obs_mean"]) / saved["obs_std"] if {uses} else x
            return torch.tanh(x * saved["gain"]).float()
    """)
    assert ["obs_mean, obs_std" in each for each in warnings(project.declare(entry="user:act"))] == [True] * (not uses)


def test_another_node_may_be_the_one_that_normalises(project):
    policy = linear(project, obs_rms={"mean": MEAN, "std": STD}).pipeline
    project.write("rms = torch.load('m.pt')['obs_rms']\ndef scale(x): return (x - rms['mean']) / rms['std']")
    both = policy.statistics + project.declare(entry="user:scale").pipeline.statistics
    assert policy.dropped_normalisers()
    assert not replace(policy, statistics=both).dropped_normalisers()


@pytest.mark.parametrize(
    ("result", "is_identity"),
    [
        ("x", True),
        ("(x - torch.zeros(4)) / (torch.ones(4) + 1e-8)", True),
        ("x.clamp(-99, 99)", False),
        ("x / 2", False),
    ],
)
def test_a_stage_that_is_the_identity_is_named(project, result, is_identity):
    project.write(f"def scale(x): return {result}")
    assert ["is the identity" in each for each in warnings(project.declare(entry="user:scale"))] == [True] * is_identity


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_statistics_that_keep_learning_are_named(project, mode):
    project.write(f"""
        from rsl_rl.modules import EmpiricalNormalization

        def run():
            norm = EmpiricalNormalization(4).{mode}()
            for _ in range(3):
                x = annotate.input_tensors("n", {{"x": torch.randn(8, 4)}})
                norm.update(x)
                annotate.output_tensors("n", {{"y": norm(x).tanh()}})
    """)
    assert ["training mode" in each for each in warnings(project.annotate())] == [True] * (mode == "train")
