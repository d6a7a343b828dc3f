"""What the ONNX backends write, and how their options change it."""

import dataclasses
import json
import os
import subprocess
import sys

import onnx
import pytest
import torch
from torch import nn

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx import OnnxDynamo
from leapp_build.backends.onnx.write import bind
from leapp_build.errors import ExportError
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import save_tensors
from tests.onnx.exporting import BACKENDS, build, capture

both = pytest.mark.parametrize("backend", BACKENDS)


class Policy(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.eyes = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.AvgPool2d(2))
        self.lstm, self.gru = nn.LSTM(4, 8, batch_first=True), nn.GRU(8, 8, batch_first=True)
        self.actor = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.ELU())
        self.eval()

    def forward(self, image):
        features = self.eyes(image).flatten(2).transpose(1, 2)
        return self.actor(self.gru(self.lstm(features)[0])[0]).mean(1).chunk(2, -1)


IMAGE = torch.linspace(-1, 1, 72).reshape(2, 1, 6, 6)


@pytest.fixture(scope="module")
def policy():
    return capture(Policy(), (IMAGE * 0,))


@both
@pytest.mark.parametrize(("opset", "ir_version"), [(13, 7), (17, 8), (20, 9), (23, 11)])
def test_the_file_has_the_opset_asked_for(policy, backend, opset, ir_version, tmp_path):
    built = build(policy, tmp_path, backend, opset_version=opset)
    built.check(Policy(), IMAGE)
    assert [(each.domain, each.version) for each in built.proto.opset_import] == [("", opset)]
    assert (built.proto.ir_version, built.model.parameters["opset_version"]) == (ir_version, opset)
    assert b".py" not in built.path.read_bytes()


def test_a_target_picks_and_enforces_the_opset(policy, tmp_path):
    proto = build(policy, tmp_path, runtime="1.12").proto
    assert (proto.opset_import[0].version, proto.ir_version) == (17, 8)
    with pytest.raises(ExportError, match="up to 19"):
        build(policy, tmp_path, runtime="1.16", opset_version=20)
    with pytest.raises(ExportError, match="opset_version"):
        build(policy, tmp_path, opset_version=99)


@both
def test_a_refit_in_another_process_needs_no_torch_and_gives_a_clean_builds_bytes(policy, backend, tmp_path):
    exporter = build(policy, tmp_path, backend).backend
    retrained = capture(Policy(seed=1), (IMAGE,))
    exporter.lower(ExportJob(policy[0]), tmp_path)
    policy[0].save(tmp_path / "graph")
    save_tensors(retrained[2], tmp_path / "weights")
    script = f"""
import sys, pathlib
from leapp_build.backends import base, registry
from leapp_build.ir import graph, tensors
here = pathlib.Path()
job = base.ExportJob(graph.Graph.load(here / "graph"))
registry.find_backend({backend!r}).bind(job, here, tensors.load_tensors(here / "weights"), "node", here)
assert not {{"torch", "onnxscript"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "PYTHONHASHSEED": "7"}, check=True)
    clean = build(retrained, tmp_path, backend)
    clean.check(Policy(seed=1), IMAGE)
    assert (tmp_path / "node.onnx").read_bytes() == clean.path.read_bytes()


def test_the_audit_names_every_initializer(policy, tmp_path):
    built = build(policy, tmp_path)
    statuses = {entry.name: entry.status for entry in built.model.audit}
    assert list(statuses) == [tensor.name for tensor in built.proto.graph.initializer]
    assert statuses.keys() <= Policy().state_dict().keys()
    wanted = {"eyes.0.weight": "matched", "actor.1.weight": "transposed", "lstm.weight_ih_l0": "folded"}
    assert statuses.items() >= wanted.items()
    assert {row[0]: row[1] for row in json.loads(built.proto.metadata_props[0].value)} == statuses


@pytest.mark.parametrize("option", ["do_constant_folding", "optimize"])
def test_without_folding_every_weight_is_stored_as_it_is(policy, option, tmp_path):
    built = build(policy, tmp_path, opset_version=13, **{option: False})
    built.check(Policy(), IMAGE)
    assert {entry.status for entry in built.model.audit} == {"matched"}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.table(tokens))


@both
def test_tied_weights_are_stored_once(backend, tmp_path):
    model, tokens = Tied(), torch.tensor([[1, 8, 0]])
    built = build(capture(model, (tokens,)), tmp_path, backend)
    built.check(model, tokens)
    assert len(built.proto.graph.initializer) == 1


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(3.0))

    def forward(self, a, b, c):
        product = a * self.weight + c
        return product, product, b, self.weight, torch.ones(2)


@both
def test_ports_of_any_name_and_kind(backend, tmp_path):
    model, args = Awkward(), (torch.tensor(1.0), torch.tensor(2.0), torch.tensor(4.0))
    inputs = [Port(name, "float32", ()) for name in ("weight", "h", "h_in")]
    built = build(capture(model, args, inputs, ["v0", "größe-1", "h", "op0_0", "a b"]), tmp_path, backend)
    built.check(model, *args)
    graph = built.proto.graph
    assert [each.name for each in graph.input] == list(built.model.inputs.values()) == ["weight", "h_in_2", "h_in"]
    assert [each.name for each in graph.output] == ["v0", "größe-1", "h_out", "op0_0", "a b"]


@both
def test_a_node_without_inputs(backend, tmp_path):
    def gains():
        return torch.full((2,), 40.0) * 2

    build(capture(gains, ()), tmp_path, backend).check(gains)


@both
@pytest.mark.parametrize("opset", [13, 20])
def test_dynamic_axes_carry_their_names(backend, opset, tmp_path):
    def pool(x):
        return (x.reshape(x.shape[0] * 2, 2).softmax(1).reshape(-1, 4) + x[:, :1].atan2(x)) / x.shape[0]

    port = Port("x", "float32", (3, 4), {0: Dim("batch")})
    captured = capture(pool, (torch.ones(3, 4),), [port], dynamic=({0: torch.export.Dim.DYNAMIC},))
    built = build(captured, tmp_path, backend, opset_version=opset)
    for batch in (1, 5):
        built.check(pool, torch.linspace(-2, 3, batch * 4).reshape(batch, 4))
    ends = [*built.proto.graph.input, *built.proto.graph.output]
    assert [each.type.tensor_type.shape.dim[0].dim_param for each in ends] == ["batch", "batch"]


def test_external_data(policy, tmp_path, monkeypatch):
    assert build(policy, tmp_path).model.files == ("node.onnx",)
    built = build(policy, tmp_path, external_data=True, external_data_location="node.onnx.bin")
    built.check(Policy(), IMAGE)
    assert built.model.files == ("node.onnx", "node.onnx.bin")
    with pytest.raises(ExportError, match="without a folder"):
        build(policy, tmp_path, external_data_location="../outside")
    monkeypatch.setattr(bind, "LARGEST_SINGLE_FILE", 1000)
    assert build(policy, tmp_path).model.files == ("node.onnx", "node.onnx.data")
    with pytest.raises(ExportError, match="external_data: false"):
        build(policy, tmp_path, external_data=False)


@both
def test_weights_as_inputs_still_runs(policy, backend, tmp_path):
    built = build(policy, tmp_path, backend, weights_as_inputs=True)
    built.check(Policy(), IMAGE)
    assert not built.proto.graph.initializer
    assert {each.name for each in built.proto.graph.input} >= {"image", *dict(Policy().named_parameters())}


@both
def test_modules_and_operators_as_functions(policy, backend, tmp_path):
    options = {"modules_as_functions": ["actor", "Linear"], "aten_as_function": ["aten.gelu"], "opset_version": 13}
    built = build(policy, tmp_path, backend, **options)
    built.check(Policy(), IMAGE)
    assert sorted(each.name for each in built.proto.functions) == ["Linear", "Sequential", "aten_gelu"]
    assert built.proto.ir_version == 8
    onnx.checker.check_model(built.proto, full_check=True)
    build(policy, tmp_path, backend, modules_as_functions=True, aten_as_function=True).check(Policy(), IMAGE)
    with pytest.raises(ExportError, match="did you mean `actor`"):
        build(policy, tmp_path, backend, modules_as_functions=["acter"])


def test_report_and_verify_only_add_notes(policy, tmp_path):
    built = build(policy, tmp_path, report=True, verify=True)
    (note,) = built.model.notes
    assert "aten.lstm.input" in note.details and "LSTM" in note.details
    assert built.path.read_bytes() == build(policy, tmp_path).path.read_bytes()


def test_every_option_has_a_schema():
    from leapp_build.backends.onnx.options import Options

    assert {field.name for field in dataclasses.fields(Options)} - {"runtime"} == OnnxDynamo.params.keys()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_rounds_where_torch_does(dtype, tmp_path):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in [(2, 3, 6), (4, 6), (4,)])

    def autocast(x):
        return torch.nn.functional.linear(x.to(dtype), weight.to(dtype), bias.to(dtype)).tanh().float()

    build(capture(autocast, (x,)), tmp_path).check(autocast, x, rtol=0, atol=0)


def test_a_run_of_reshapes_becomes_one_and_a_reordering_stays(tmp_path):
    def shuffled(x):
        return x[None, :].transpose(0, 1)[:, 0].unsqueeze(-1).flatten().sin(), x.T.flatten(), x.flip(0)[None][0]

    built = build(capture(shuffled, (torch.randn(2, 3),)), tmp_path)
    built.check(shuffled, torch.randn(2, 3))
    kinds = sorted(node.op_type for node in built.proto.graph.node if node.op_type != "Constant")
    assert kinds == ["Reshape", "Reshape", "Sin", "Slice", "Transpose"]
