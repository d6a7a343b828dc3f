"""Checkpoints as people save them, and files that are named where they do not belong."""

import gzip
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

from leapp_build.adapters.checkpoints.files import read_checkpoint
from leapp_build.adapters.checkpoints.fitting import load_checkpoint
from leapp_build.errors import LeappError, TraceError
from leapp_build.ir.recipe import Checkpoint

pytestmark = pytest.mark.usefixtures("project")


def network():
    return torch.nn.ModuleDict({"actor": torch.nn.Sequential(torch.nn.Linear(4, 2))})


TRAINED = network().state_dict()


def save_zip(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("policy.pth", "w") as inner:
        torch.save(TRAINED, inner)


def save_npz(path):
    with open(path, "wb") as file:
        np.savez_compressed(file, **{name: tensor.numpy() for name, tensor in TRAINED.items()})


def save_onnx(path):
    text = '<ir_version: 8, opset_import: ["": 17]> m (float[4] x) => (float[4] y) { y = Neg(x) }'
    Path(path).write_bytes(onnx.parser.parse_model(text).SerializeToString())


def renamed(old, new):
    return lambda path: torch.save({name.replace(old, new): tensor for name, tensor in TRAINED.items()}, path)


def assert_loads(**keys):
    load_checkpoint(module := network(), Checkpoint("file", **keys), "the node")
    torch.testing.assert_close(module.state_dict(), TRAINED, rtol=0, atol=0)


@pytest.mark.parametrize(
    "save",
    [
        save_zip,
        save_npz,
        lambda path: save_file(TRAINED, path),
        lambda path: torch.save(TRAINED, path, _use_new_zipfile_serialization=False),
        renamed("actor.", "_orig_mod.actor."),
        renamed("actor.", "actor._orig_mod."),
        renamed("actor.", "module.actor.module._orig_mod."),
    ],
)
def test_a_checkpoint_is_known_by_its_content_and_loads(save):
    save("file")
    assert_loads()


def test_a_prefix_is_found_behind_a_wrapper():
    renamed("actor.", "_orig_mod.net.actor.")("file")
    assert_loads(prefix="net")


def test_numpy_numbers_beside_the_tensors_need_no_trust():
    allowed = set(torch.serialization.get_safe_globals())
    torch.save({"model": TRAINED, "best": np.float32(3), "frame": np.int64(7), "rewards": np.ones(3)}, "file")
    assert_loads(key="model")
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("other", [Path("x"), np.array([{}], object)])
def test_other_objects_stay_refused(other):
    torch.save({"model": TRAINED, "other": other}, "file")
    with pytest.raises(TraceError, match="holds Python objects"):
        read_checkpoint(Checkpoint("file"))


def writing(content):
    return lambda path: Path(path).write_bytes(content)


@pytest.mark.parametrize(
    ("save", "called", "takers"),
    [
        (save_onnx, "an ONNX model", {"prebuilt"}),
        (save_zip, "a Stable-Baselines3 archive", {"weights"}),
        (save_npz, "a NumPy .npz archive", {"weights"}),
        (lambda path: save_file(TRAINED, path), "a safetensors checkpoint", {"weights"}),
        (lambda path: torch.save(TRAINED, path), "a checkpoint", {"weights"}),
        (writing(pickle.dumps({"weights": [1.0] * 9})), "a Python pickle", ()),
        (writing(gzip.compress(b"weights")), "an archive of other files", ()),
        (writing(b"<!DOCTYPE html><title>Sign in</title>"), "a web page", ()),
        (writing(b"version https://git-lfs.github.com/spec/v1\n"), "a Git LFS pointer", ()),
        (writing(b"policy: {activation: elu}\n"), "a text file", ()),
    ],
)
def test_the_wrong_kind_of_file_is_called_what_it_is(project, save, called, takers):
    save("m.pt")
    keys = {
        "weights": lambda: read_checkpoint(Checkpoint("m.pt")),
        "module": lambda: project.declare(module="m.pt"),
        "prebuilt": lambda: project.declare(prebuilt="m.pt"),
    }
    for key in keys.keys() - takers:
        with pytest.raises(LeappError, match=f"is {called}") as raised:
            keys[key]()
        assert "damaged" not in str(raised.value)
