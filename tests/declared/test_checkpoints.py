import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from leapp_build.errors import TraceError
from leapp_build.ir.recipe import Checkpoint
from leapp_build.ir.tensors import load_tensors

WEIGHTS = {"weight": torch.arange(8.0).view(2, 4), "bias": torch.tensor([1.0, 2.0])}
ACTOR = {f"actor.{name}": tensor for name, tensor in WEIGHTS.items()}
FORGETFUL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.scaler = nn.Linear(4, 2), nn.BatchNorm1d(4, affine=False)
        def forward(self, x): return self.actor(x)
"""


def linear(project, path, **keys):
    return project.declare(module="torch.nn:Linear", args=[4, 2], weights=Checkpoint(path, **keys))


@pytest.mark.parametrize(
    ("save", "keys"),
    [
        (lambda path: save_file(WEIGHTS, path), {}),
        (lambda path: torch.save(WEIGHTS, path), {}),
        (lambda path: torch.save(WEIGHTS, path, _use_new_zipfile_serialization=False), {}),
        (
            lambda path: torch.save({"run": [{"model": ACTOR}], "iter": 3}, path),
            {"key": "run.0.model", "prefix": "actor"},
        ),
        (
            lambda path: torch.save({"m": WEIGHTS, "cfg": argparse.Namespace()}, path),
            {"key": "m", "weights_only": False},
        ),
    ],
)
def test_checkpoints_load_under_the_modules_names(project, save, keys):
    save("model.ckpt")
    traced = linear(project, "model.ckpt", **keys).passes()
    np.testing.assert_equal(load_tensors(traced.files.weights), {name: each.numpy() for name, each in WEIGHTS.items()})
    assert not traced.node.notes


@pytest.mark.parametrize(
    ("content", "keys", "fragments"),
    [
        (
            {"model_state_dict": ACTOR, "iter": 3},
            {},
            ["missing from the file: weight, bias", "{path: m.pt, key: model_state_dict, prefix: actor.}` would fit"],
        ),
        (ACTOR, {}, ["not in the module: actor.weight, actor.bias", "prefix: actor.}"]),
        ({"model": WEIGHTS}, {"key": "modle"}, ["no tensors under the key `modle`", "key: model}"]),
        ({"model": WEIGHTS}, {"key": "model", "prefix": "actor."}, ["{path: m.pt, key: model}"]),
        ({**WEIGHTS, "bias": torch.zeros(3)}, {}, ["bias is [3] in the file and [2] in the module", "`args`"]),
        ({**WEIGHTS, "obs_normalizer.mean": torch.zeros(4)}, {}, ["obs_normalizer.mean", "normaliser included"]),
        ({**WEIGHTS, "cfg": argparse.Namespace()}, {}, ["argparse.Namespace", "weights_only: false"]),
    ],
)
def test_a_mismatch_lists_the_keys_and_what_would_fit(project, content, keys, fragments):
    torch.save(content, "m.pt")
    with pytest.raises(TraceError) as caught:
        linear(project, "m.pt", **keys)
    for fragment in fragments:
        assert fragment in str(caught.value)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.97])
@pytest.mark.parametrize("save", [save_file, torch.save])
def test_a_half_written_file_is_a_clear_error(project, save, share):
    save(WEIGHTS, "m.pt")
    whole = Path("m.pt").read_bytes()
    Path("m.pt").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(TraceError, match=r"m\.pt of the node `node` is incomplete or damaged"):
        linear(project, "m.pt")


def test_a_missing_file_names_the_node_and_a_neighbour(project):
    torch.save(WEIGHTS, "model_100.pt")
    with pytest.raises(TraceError, match=r"(?s)node `node` does not exist.*model_100\.pt"):
        linear(project, "model_10.pt")


def test_a_file_may_hold_one_of_two_tied_weights(project):
    project.write("""
        def make():
            net = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
            net[1].weight = net[0].weight
            return net
    """)
    save_file({"0.weight": 2 * torch.eye(4)}, "m.safetensors")
    tick = project.declare(module="user:make", weights=Checkpoint("m.safetensors")).runs("trace")[0]
    np.testing.assert_array_equal(tick.outputs["y"], 4 * tick.inputs["x"])


def test_a_normaliser_that_key_leaves_out_gets_a_warning(project):
    torch.save({"model": WEIGHTS, "obs_norm_state_dict": {"_mean": torch.zeros(4)}}, "m.pt")
    (note,) = linear(project, "m.pt", key="model").pipeline.dropped_normalisers()
    assert (note.level, "obs_norm_state_dict._mean" in note.message) == ("warning", True)


def test_loaded_tensors_that_the_graph_never_uses_get_a_warning(project):
    scaler = torch.nn.BatchNorm1d(4, affine=False).state_dict(prefix="scaler.")
    torch.save(ACTOR | scaler, "m.pt")
    project.write(
        FORGETFUL
        + """
    def run():
        import copy
        net = Net()
        net.load_state_dict(torch.load("m.pt"))
        net = copy.deepcopy(net).eval()
        for _ in range(2):
            annotate.output_tensors("n", {"y": net(annotate.input_tensors("n", {"x": torch.randn(4)}))})
    """
    )
    original = torch.nn.Module.load_state_dict
    (declared,) = project.declare(module="user:Net", weights=Checkpoint("m.pt")).node.notes
    (annotated,) = project.annotate().pipeline.notes
    for note in (declared, annotated):
        assert note.message.endswith("2 of the checkpoint's tensors: scaler.running_mean, scaler.running_var")
    assert "load_state_dict" in annotated.where.text
    assert torch.nn.Module.load_state_dict is original


@pytest.mark.parametrize(("obs", "levels"), [("(x - self._mean) / self._std", []), ("x", ["warning"])])
def test_only_a_forgotten_normaliser_warns_in_an_rsl_rl_actor(project, obs, levels):
    project.write(f"""
        class Actor(nn.Module):
            def __init__(self):
                super().__init__()
                self.std = nn.Parameter(torch.ones(4))
                for name in ("_mean", "_var", "_std"):
                    self.register_buffer(name, torch.rand(4) + 1)
                self.load_state_dict(self.state_dict())

            def forward(self, x):
                return 2 * {obs}
    """)
    assert [note.level for note in project.declare(module="user:Actor").node.notes] == levels
