from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser

from leapp_build.backends.base import ExportJob
from leapp_build.backends.prebuilt.ports import FilePort, match_ports
from leapp_build.backends.registry import find_backend
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.target import Target

NONE = find_backend("none")
OBS, STATE, ACTION = Port("obs", "float32", (1, 3)), Port("h", "float32", (3,)), Port("action", "float32", (1, 3))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ("project/models", "out"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    save_onnx("models/policy.onnx")


def save_onnx(path, **options):
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        policy (float[3] h_in, float[batch, 3] obs, float[3] gain) => (float[batch, 3] action) {
            scaled = Mul(obs, gain)
            action = Sub(scaled, h_in)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(np.full(3, 2, np.float32), "gain"))
    onnx.save(model, path, **options)


def bind(inputs=(OBS, STATE), outputs=(ACTION,), reader=None, **params):
    job = ExportJob(Graph(inputs, (), (), outputs, ()), {"model_path": "models/policy.onnx", **params}, Target(reader))
    return NONE.bind(job, Path(), {}, "policy", Path("../out"))


def test_ports_take_the_files_order_and_the_model_runs():
    model = bind()
    assert (model.runtime, model.external, model.notes) == ("onnx", "models/policy.onnx", ())
    assert list(model.inputs.items()) == [("h", "h_in"), ("obs", "obs")]
    (action,) = NONE.load(model, Path("../out"))([np.ones(3, np.float32), np.full((1, 3), 5, np.float32)])
    assert action.tolist() == [[9, 9, 9]]


def test_a_copy_is_no_link_to_the_original():
    assert bind(copy_original_model=True).external is None
    assert Path("../out/policy.onnx").read_bytes() == Path("models/policy.onnx").read_bytes()
    assert not Path("../out/policy.onnx").samefile("models/policy.onnx")


def test_a_path_is_absolute_only_if_given_so_and_outside(tmp_path, monkeypatch):
    save_onnx(tmp_path / "far.onnx")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert bind(model_path=str(Path.cwd() / "models/policy.onnx")).external == "models/policy.onnx"
    assert bind(model_path="models\\policy.onnx").external == "models/policy.onnx"
    assert bind(model_path="../far.onnx").external == "../far.onnx"
    assert bind(model_path="~/far.onnx").external == (tmp_path / "far.onnx").as_posix()


def test_a_placeholder_has_no_file_and_warns():
    model = bind(model_path=None)
    assert (model.runtime, model.files, list(model.inputs)) == (None, (), ["obs", "h"])
    assert [note.level for note in model.notes] == ["warning"]


def test_other_names_go_by_position_and_are_renamed_for_a_reader_that_binds_by_name():
    outputs = (Port("torque", "float32", (1, 3)),)
    model = bind(outputs=outputs)
    assert model.outputs == {"torque": "torque"}
    assert "`torque` to `action`" in model.notes[0].message
    assert bind(outputs=outputs, reader="isaac-ros").outputs == {"torque": "action"}


def test_a_copy_takes_the_ports_names_even_that_of_an_inner_value():
    model = bind(outputs=(Port("scaled", "float32", (1, 3)),), copy_original_model=True)
    graph = onnx.load("../out/policy.onnx").graph
    assert [each.name for each in graph.output] == list(model.outputs.values()) == ["scaled"]
    assert [each.name for each in graph.input[:2]] == list(model.inputs.values()) == ["h", "obs"]
    (action,) = NONE.load(model, Path("../out"))([np.ones(3, np.float32), np.full((1, 3), 5, np.float32)])
    assert action.tolist() == [[9, 9, 9]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((OBS,), r"are `h_in` float32 \[3\], `obs` float32 \[batch, 3\], but those of `policy` are `obs`"),
        ((Port("obs", "float32", (1, 4)), STATE), r"`policy/obs` is float32 \[1, 4\], but .* float32 \[batch, 3\]"),
        ((Port("obs", "float64", (1, 3)), STATE), "is float64"),
        ((Port("obs", "float32", (1,)), STATE), r"is float32 \[1\]"),
        ((OBS, Port("h", "float32", (3,), {0: Dim("n")})), r"`policy/h` is float32 \[n\]"),
    ],
)
def test_ports_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(ExportError, match=message):
        bind(inputs)


def test_side_files_come_along_and_are_checked():
    Path("models/data").mkdir()
    save_onnx("models/policy.onnx", save_as_external_data=True, location="data/w.bin", size_threshold=0)
    model = bind()
    assert model.files == ("policy.onnx", "data/w.bin")
    assert NONE.load(model, Path("../out"))([np.zeros(3, np.float32), np.ones((1, 3), np.float32)])[0].sum() == 6
    Path("models/data/w.bin").write_bytes(b"1234")
    with pytest.raises(ExportError, match="has 4 of its 12 bytes"):
        bind()
    Path("models/data/w.bin").unlink()
    with pytest.raises(ExportError, match=r"data/w\.bin, which cannot be read"):
        bind()
    stray = onnx.load("models/policy.onnx", load_external_data=False)
    stray.graph.initializer[0].external_data[0].value = "../w.bin"
    Path("models/policy.onnx").write_bytes(stray.SerializeToString())
    with pytest.raises(ExportError, match="outside its folder"):
        bind()


def test_torch_files_are_known_by_their_content():
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), "models/a.pth")
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1, 3),)), "models/b.pt2")
    for path, runtime in (("models/a.pth", "jit"), ("models/b.pt2", "pt2")):
        model = bind((OBS,), model_path=path)
        assert model.runtime == runtime
        assert NONE.load(model, Path("../out"))([np.array([[-1, 0, 2]], np.float32)])[0].tolist() == [[0, 0, 2]]


def test_files_that_are_no_models_say_what_they_are():
    torch.save({"weight": torch.ones(1)}, "models/checkpoint.pt")
    Path("models/lfs.onnx").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    Path("models/cut.onnx").write_bytes(Path("models/policy.onnx").read_bytes()[:40])
    Path("models/empty.onnx").touch()
    Path("models/a.engine").write_bytes(b"ftrt" + bytes(60))
    messages = {
        "checkpoint.pt": "is a checkpoint",
        "lfs.onnx": "git lfs pull",
        "cut.onnx": "not an ONNX model",
        "empty.onnx": "incomplete or damaged",
        "a.engine": "in no format that leapp reads",
        "polcy.onnx": "did you mean `policy.onnx`",
    }
    for name, message in messages.items():
        with pytest.raises(ExportError, match=message):
            bind(model_path=f"models/{name}")


@pytest.mark.parametrize(
    ("ports", "in_file", "expected"),
    [
        ("obs h", "h_in obs", ["h", "obs"]),
        ("a obs b", "obs x y", ["obs", "a", "b"]),
        ("h h_in", "h_in x", ["h_in", "h"]),
        ("obs", "x obs", [None, "obs"]),
        ("a", "x y", None),
    ],
)
def test_ports_match_by_name_then_as_state_then_by_position(ports, in_file, expected):
    pairs = match_ports(ports.split(), [FilePort(name) for name in in_file.split()], "input")
    assert (pairs and [port for port, _ in pairs]) == expected
