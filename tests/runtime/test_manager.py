import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from leapp_build.errors import BundleError, UsageError
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.port import DTYPES
from leapp_build.ir.tensors import numpy_dtype, save_tensors
from leapp_build.runtime import plan
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.sizes import InputError
from tests.runtime.bundles import batched, controller, edit, finish, floats, identity, onnx_part, part, port, single

KEY = "observe/position"
TARGETS = [-3, -11, -35]
"""The controller's first ticks when every position is 1."""


@pytest.fixture
def spec(tmp_path):
    return controller(tmp_path / "walk")


@pytest.fixture
def manager(spec):
    return InferenceManager(spec)


def tick(manager):
    return float(manager.run_policy({KEY: floats(1, 1)})["actuate/target"][0])


def test_feedback_arrives_on_the_next_tick_and_reset_starts_again(manager):
    assert [tick(manager) for _ in TARGETS] == TARGETS
    manager.reset()
    assert [tick(manager) for _ in TARGETS] == TARGETS


def test_has_the_surface_of_leapps_manager(spec):
    manager = InferenceManager(str(spec.parent))
    assert (manager.inputs, manager.outputs) == ([KEY], ["actuate/target", "policy/action"])
    assert manager.feedback_inputs == ["observe/last", "policy/total_in"]
    assert manager.pipeline["configs"] == {"frequency": 50}
    assert manager.organized_pipeline_connections["actuate"] == {"target": [("==out==", "actuate/target")]}
    node = manager.nodes["policy"]
    assert (node.device, node.input_names, node.output_shapes) == ("cpu", ["obs", "total_in"], [[2], [2]])
    assert manager.nodes["observe"].input_descriptions[0]["element_names"] == [["hip", "knee"]]
    assert [each.tolist() for each in node(torch.ones(2), torch.ones(2))] == [[4, 4], [2, 2]]
    assert manager.nodes["actuate"](floats(1, 2)).tolist() == [-1, -2]
    results = manager(manager.get_mock_input())
    assert torch.equal(manager.value_dict["==out=="]["actuate/target"], results["actuate/target"])
    assert torch.equal(manager.value_dict["observe"]["last"], results["policy/action"])


def test_results_follow_the_inputs_from_tick_to_tick(manager):
    given = [floats(1, 1), torch.ones(2), torch.ones(2, requires_grad=True)]
    results = [manager({KEY: value})["actuate/target"] for value in given]
    assert [type(each) for each in results] == [np.ndarray, torch.Tensor, torch.Tensor]
    assert [each[0] for each in results] == TARGETS
    assert type(manager({KEY: np.ones(4, np.float32)[::2]})["actuate/target"]) is np.ndarray


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "missing input: `observe/position`"),
        ({"observe/positon": floats(1, 1)}, "did you mean `observe/position`"),
        ({"position": floats(1, 1)}, "did you mean `observe/position`"),
        ({KEY: floats(1, 1), "policy/obs": floats(1, 1)}, "`observe/obs` feeds it"),
        ({KEY: floats(1)}, r"`observe/position` has the shape \[1\], and should have \[2\]"),
        ({KEY: torch.ones(1, 2)}, r"has the shape \[1, 2\]"),
        ({KEY: np.ones(2)}, "`observe/position` is float64, and should be float32"),
        ({KEY: np.ones(2, ">f4")}, "should be float32"),
        ({KEY: [1.0, 1.0]}, "`observe/position` is a list"),
        ({KEY: torch.ones(2, device="meta")}, "not a plain dense tensor"),
        ({KEY: floats(1, 1), "policy/total_in": floats(1)}, "`policy/total_in` has the shape"),
        ([floats(1, 1)], "must be a mapping"),
    ],
)
def test_a_bad_input_is_named_and_changes_nothing(manager, inputs, message):
    assert tick(manager) == TARGETS[0]
    with pytest.raises(InputError, match=message):
        manager.run_policy(inputs)
    assert tick(manager) == TARGETS[1]


def test_a_model_that_fails_leaves_the_state_whole(tmp_path):
    node = Node("n", (port("at", 1, dtype="int64"), port("sum", 1)), (port("y", 1), port("sum", 1)))
    ops = [("Gather", ["table", "at"], "y"), ("Add", ["y", "sum_in"], "sum_out")]
    manager = InferenceManager(single(tmp_path / "b", node, ops, weights={"table": floats(1, 2, 3, 4)})[0])
    manager({"n/at": np.array([1])})
    with pytest.raises(BundleError, match="the node `n` failed"):
        manager({"n/at": np.array([9]), "n/sum_in": floats(100)})
    assert manager.value_dict["n"]["sum_in"].tolist() == [2]


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_callers_own_what_they_pass_and_get(manager, make):
    kept = []
    for expected in TARGETS:
        given = make(floats(1, 1))
        results = manager({KEY: given})
        assert given.tolist() == [1, 1] and results["actuate/target"][0] == expected
        for each in (given, *results.values()):
            each[:] = 99
            kept.append(each)
    manager.reset()
    assert tick(manager) == TARGETS[0]
    assert all(each.tolist() == [99, 99] for each in kept)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor([9.0, 1.0, 2.0])[1:],
        lambda: torch.tensor([1.0, 9.0, 2.0])[::2],
        lambda: torch.tensor([1.0, 2.0], requires_grad=True),
        lambda: torch._neg_view(torch.tensor([-1.0, -2.0])),
        lambda: np.array([1, 9, 2], "float32")[::2],
    ],
)
def test_a_value_is_read_as_it_seems_however_it_lies_in_memory(spec, make):
    ours, plain = InferenceManager(spec), InferenceManager(spec)
    for _ in range(3):
        got, wanted = ours({"observe/position": make()}), plain({"observe/position": floats(1, 2)})
        assert got["actuate/target"].tolist() == wanted["actuate/target"].tolist()


@pytest.mark.parametrize(
    "bad", [torch.ones(2).double(), torch.ones(3), torch.ones(2).to_sparse(), torch.ones(2, device="meta")]
)
def test_a_bad_tensor_is_refused_after_good_ones(manager, bad):
    for _ in range(2):
        manager({"observe/position": torch.ones(2)})
    with pytest.raises(InputError, match="observe/position"):
        manager({"observe/position": bad})


def test_outputs_that_are_an_input_or_a_constant_are_copies(tmp_path):
    node = Node("n", (port("x", 2), port("held", 2)), (port("kp", 2), port("y", 2), port("held", 2)))
    ops = [("Identity", ["x"], "held_out"), ("Identity", ["held_in"], "y")]
    manager = InferenceManager(single(tmp_path / "b", node, ops, weights={"kp": floats(5, 5)})[0])
    for value in range(1, 4):
        given = floats(value, value)
        results = manager({"n/x": given})
        assert (results["n/kp"][0], results["n/y"][0]) == (5, value - 1)
        for each in (given, *results.values()):
            each[:] = 99


def test_state_can_be_replaced_in_each_of_leapps_ways(manager):
    def by_call():
        value = floats(10, 10)
        manager.set_input_value("policy", "total_in", value)
        value[:] = 99

    def by_assignment():
        manager.value_dict["policy"]["total_in"] = torch.full((2,), 10.0)

    def in_place():
        view = manager.value_dict["policy"]["total_in"]
        manager.value_dict["policy"]["total_in"][0]
        view[:] = 10

    for replace in (by_call, by_assignment, in_place):
        replace()
        assert tick(manager) == -22
        manager.reset()
    assert manager({KEY: floats(1, 1), "policy/total_in": floats(10, 10)})["actuate/target"][0] == -22
    manager.reset()
    assert tick(manager) == TARGETS[0]


def test_a_held_input_lasts_until_a_tick_passes_it(manager):
    manager.set_input_value("observe", "position", floats(1, 1))
    assert [manager({})["actuate/target"][0] for _ in range(2)] == TARGETS[:2]
    tick(manager)
    with pytest.raises(InputError, match="missing input"):
        manager({})
    with pytest.raises(InputError, match="did you mean"):
        manager.set_input_value("observe", "positon", floats(1, 1))


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_passes_through(tmp_path, dtype, shape):
    manager = InferenceManager(identity(tmp_path / "b", port("x", *shape, dtype=dtype))[0])
    for given in (np.ones(shape, numpy_dtype(dtype)), torch.ones(shape, dtype=getattr(torch, dtype))):
        for _ in range(2):
            result = manager({"n/x": given})["n/y"]
            assert (result.dtype, result.shape, result.tolist()) == (given.dtype, given.shape, given.tolist())
    assert manager(manager.get_mock_input())["n/y"].shape == shape


def rows(size):
    return dict.fromkeys(("n/x", "n/mask"), np.ones((size, 1), np.float32))


def test_dynamic_sizes_are_held_to_their_range_and_to_each_other(tmp_path):
    manager = InferenceManager(batched(tmp_path / "b", floats([3], [3])))
    for size in (1, 2, 8):
        manager.reset()
        assert [manager(rows(size))["n/y"].tolist() for _ in range(2)] == [[[4]] * size, [[5]] * size]
    with pytest.raises(InputError, match=r"call reset\(\) first"):
        manager(rows(3))
    manager.reset()
    for size in (0, 9):
        with pytest.raises(InputError, match=f"has size {size}, but `batch` must be from 1 to 8"):
            manager(rows(size))
    with pytest.raises(InputError, match="`batch` must be 3, as in `n/x`"):
        manager(rows(3) | {"n/mask": floats([1])})


def test_initial_state_with_distinct_rows_is_not_resized(tmp_path):
    manager = InferenceManager(batched(tmp_path / "b", floats([1], [2])))
    with pytest.raises(InputError, match="`n/total_in` has size 2"):
        manager(rows(3))
    manager.set_input_value("n", "total_in", floats([1], [2], [3]))
    assert manager(rows(3))["n/y"].tolist() == [[2], [3], [4]]


def test_a_size_can_be_held_to_a_multiple(tmp_path):
    def step(data):
        data["models"]["n"]["inputs"][0]["axes"][0]["variable"]["multiple_of"] = 2

    manager = InferenceManager(edit(batched(tmp_path / "b", floats([0], [0])), step))
    with pytest.raises(InputError, match="a multiple of 2"):
        manager(rows(3))
    assert manager(rows(4))["n/y"].shape == (4, 1)


@pytest.mark.parametrize("name", ["policy.onnx", "policy.onnx.data", "walk_initial_values.safetensors"])
def test_a_changed_or_missing_file_refuses_to_load(tmp_path, name):
    spec = controller(tmp_path / "walk", side_file="policy.onnx.data")
    assert tick(InferenceManager(spec)) == TARGETS[0]
    path = spec.with_name(name)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(BundleError, match=f"{name} fails its checksum"):
        InferenceManager(spec)
    path.unlink()
    with pytest.raises(BundleError, match=f"{name} is missing"):
        InferenceManager(spec)


def test_weights_that_the_graph_takes_as_inputs_come_from_their_side_file(tmp_path):
    folder, node = tmp_path / "b", Node("n", (port("x", 2),), (port("y", 2),))
    onnx_part(folder, Node("n", (*node.inputs, port("gain", 2)), node.outputs), [("Mul", ["x", "gain"], "y")])
    save_tensors({"gain": floats(2, 3)}, folder / "n.onnx.safetensors")
    model = Model("onnx", ("n.onnx", "n.onnx.safetensors"), {"x": "x"}, {"y": "y"})
    finish(folder, Pipeline("p", (node,), (), ()), [part(folder, node, model)])
    assert InferenceManager(folder)({"n/x": floats(1, 1)})["n/y"].tolist() == [2, 3]


def test_onnx_ports_bind_by_name_and_must_match_the_file(spec):
    edit(spec, lambda data: data["models"]["policy"]["outputs"].reverse())
    assert tick(InferenceManager(spec)) == TARGETS[0]
    edit(spec, lambda data: data["models"]["actuate"]["outputs"][0].update(shape=[3]))
    with pytest.raises(BundleError, match=r"the output `actuate/target` has the shape \[2\]"):
        tick(InferenceManager(spec))
    edit(spec, lambda data: data["models"]["actuate"]["outputs"][0].update(dtype="int64"))
    with pytest.raises(BundleError, match="`target` is float32 against int64"):
        InferenceManager(spec)


def test_a_bundle_that_is_replaced_during_the_load_is_not_mixed(tmp_path, monkeypatch):
    spec, newer = controller(tmp_path / "walk"), controller(tmp_path / "new", gain=3.0, start=1.0)
    load_model = plan.load_model

    def publish_then_load(*arguments, **options):
        if newer.exists():
            os.rename(spec.parent, tmp_path / "old")
            os.rename(newer.parent, spec.parent)
        return load_model(*arguments, **options)

    monkeypatch.setattr(plan, "load_model", publish_then_load)
    assert tick(InferenceManager(spec)) == -6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads must be"),
        ({"device": "tpu"}, "cannot run on the device `tpu`"),
        ({"providers": "CpuExecutionProvider"}, "did you mean `CPUExecutionProvider`"),
    ],
)
def test_options_that_cannot_be_met_are_errors(spec, options, message):
    with pytest.raises(UsageError, match=message):
        InferenceManager(spec, **options)


def test_a_cuda_device_picks_the_cuda_provider_and_never_falls_back_silently(spec, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UsageError, match="install onnxruntime-gpu"):
        InferenceManager(spec, device=torch.device("cuda:1"))

    asked, session = [], onnxruntime.InferenceSession

    def without_a_driver(path, options, providers, **others):
        asked.append(providers[0])
        return session(path, options, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime, "InferenceSession", without_a_driver)
    with pytest.raises(BundleError, match="`CUDAExecutionProvider` failed to start"):
        InferenceManager(spec, device="cuda:1")
    assert asked[0][1]["device_id"] == 1


def test_wrong_label_counts_warn_when_read(spec):
    edit(spec, lambda data: data["models"]["observe"]["inputs"][0].update(element_names=[["hip"]]))
    with pytest.warns(UserWarning, match="1 name for axis 0"):
        assert tick(InferenceManager(spec)) == TARGETS[0]


def test_ticks_keep_no_memory(tmp_path):
    manager = InferenceManager(controller(tmp_path / "walk", gain=0.0))

    def blocks_after(ticks):
        for _ in range(ticks):
            tick(manager)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(100)
    assert blocks_after(3000) - before < 300


def test_an_onnx_bundle_needs_only_numpy_onnxruntime_and_yaml(spec):
    absent = "torch onnx jinja2 jsonschema rich PIL doit safetensors ml_dtypes importlib_metadata psutil filelock"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent.split()}))
from leapp_build import InferenceManager
from leapp_build.cli.main import main
manager = InferenceManager(sys.argv[1])
print(type(manager(manager.get_mock_input())["actuate/target"]).__name__)
sys.exit(main(["verify", sys.argv[1]]) or main(["bench", sys.argv[1], "--ticks", "5"]))
"""
    done = subprocess.run([sys.executable, "-c", script, spec], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("ndarray") and "4 reference ticks agree" in done.stderr
