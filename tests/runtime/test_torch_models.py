import numpy as np
import pytest
import torch

from leapp_build.errors import BundleError, UsageError
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Endpoint, Node, Pipeline
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.models import load_model
from leapp_build.tools.diff import compare_bundles
from tests.runtime.bundles import edge, finish, floats, part, port


class Careless(torch.nn.Module):
    """Writes to an input, and returns an input and a buffer."""

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("gain", torch.full((2,), gain))

    def forward(self, x, total):
        total.add_(x * self.gain)
        return x, self.gain, total


def bundle(folder, runtime, gain=2.0):
    folder.mkdir()
    if runtime == "jit":
        torch.jit.script(Careless(gain)).save(str(folder / "n.jit"))
    else:
        torch.export.save(torch.export.export(Careless(gain), (torch.ones(2), torch.ones(2))), folder / "n.pt2")
    node = Node("n", (port("x", 2), port("total", 2)), (port("same", 2), port("gain", 2), port("total", 2)))
    names = ({each.name: each.name for each in ports} for ports in (node.inputs, node.outputs))
    pipeline = Pipeline("one", (node,), (edge("n/total", "n/total", True),), ())
    finish(folder, pipeline, [part(folder, node, Model(runtime, (f"n.{runtime}",), *names))])
    return folder


@pytest.mark.parametrize("runtime", ["jit", "pt2"])
def test_torch_models_share_no_memory_with_the_caller_and_can_be_compared(tmp_path, runtime):
    threads = torch.get_num_threads()
    manager = InferenceManager(bundle(tmp_path / "old", runtime), threads=threads + 1)
    for given in (floats(1, 1), torch.ones(2)):
        for total in (2, 4):
            results = manager({"n/x": given})
            assert type(results["n/gain"]) is type(given) and results["n/gain"][0] == 2
            for each in results.values():
                each[:] = 99
            assert given[0] == 1 and manager.value_dict["n"]["total"][0] == total
        manager.reset()
    assert torch.get_num_threads() == threads

    found = compare_bundles(tmp_path / "old", bundle(tmp_path / "new", runtime, gain=2.5))
    assert [(each.name, each.max_difference) for each in found.weights] == [("gain", 0.5)]
    assert not found.graph


def test_what_cannot_be_loaded_is_our_error(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(np.arange(100).tobytes())
    for runtime in ("onnx", "jit", "pte"):
        with pytest.raises(BundleError, match=runtime):
            load_model(runtime, path)
    with pytest.raises(UsageError, match="cannot use the device `cuda:99`"):
        load_model("jit", path, device="cuda:99")


class Remembering(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, x):
        return self.total.add_(x) * 1


@pytest.mark.parametrize("runtime", ["jit", "pt2"])
def test_reset_clears_the_state_that_a_file_hides(tmp_path, runtime):
    if runtime == "jit":
        torch.jit.script(Remembering()).save(str(tmp_path / "n.jit"))
    else:
        torch.export.save(torch.export.export(Remembering(), (torch.ones(2),)), tmp_path / "n.pt2")
    node = Node("n", (port("x", 2),), (port("y", 2),))
    model = Model(runtime, (f"n.{runtime}",), {"x": "x"}, {"y": "y"})
    finish(tmp_path, Pipeline("one", (node,), (), (Endpoint("n", "y"),)), [part(tmp_path, node, model)])
    manager = InferenceManager(tmp_path)
    for _ in range(2):
        assert [manager({"n/x": floats(1, 1)})["n/y"][0] for _ in range(3)] == [2, 3, 4]
        manager.reset()


def test_off_the_cpu_a_model_runs_without_tf32(tmp_path):
    torch.jit.script(torch.nn.Identity()).save(tmp_path / "model.pt")
    model, seen = load_model("jit", tmp_path / "model.pt", device="meta"), []
    model.module = lambda: seen.append(torch.backends.cudnn.allow_tf32)
    model([])
    assert seen == [False] and torch.backends.cudnn.allow_tf32
