import functools
import io
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from leapp_build.aten.tensors import to_array
from leapp_build.backends.archive import write_records
from leapp_build.backends.base import ExportJob
from leapp_build.backends.pt2.binding import bind
from leapp_build.backends.registry import find_backend
from leapp_build.errors import ExportError, Location
from leapp_build.ir.graph import Graph, Op, Origin, Ref, TorchName, Value, Weight
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import save_tensors
from tests.backends.graphs import Net, export, job_of

BACKENDS = ("jit-script", "jit-trace", "exported-program")
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def writes(net, x):
    y = x.clone()
    y[:, 0] = 2
    y[y > 1] = 0.5
    y[:, torch.tensor([1, 2])] += 1
    return y


PROGRAMS = {
    "layers": lambda net, x: (net.actor(x) * net.gain, net.memory(x[None])[0], net.smooth(x[:, None]), x, net.gain),
    "attention": lambda net, x: functional.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
    "scalars": lambda net, x: (
        *(x.mean() * 0.5, x.long() * 0.5, 2 - x, 2**x, x // 2, torch.div(x, 2, rounding_mode="floor")),
        *((x > 0) * True, (x > 0).masked_fill(x > 1, False), torch.full((2,), True)),
        *(x.masked_fill(x > 0, -torch.inf), torch.zeros(3, dtype=torch.int16), x.double()),
    ),
    "sizes": lambda net, x: (
        *(x.reshape(x.shape[0] * 2, 2), torch.arange(x.shape[0]), x.new_ones(x.shape[0] // 2 + 1)),
        *(x * x.shape[0] ** 0.5, x.split(2, 1)[1], x.max(1).values),
    ),
    "sizes from data": lambda net, x: (x[x > 0], x[x > 0].shape[0] * x, x * x.sum().item()),
    "undefined on zeros": lambda net, x: (torch.linalg.inv(x[0].abs().diag()), x.long() // x.abs().ceil().long()),
    "short inner axes": lambda net, x: (x[::2].T.reshape(-1), torch.cat([x[:1], x[1:] - x[:-1]])),
    "writes": writes,
}


@functools.cache
def exported(name):
    net = Net(PROGRAMS[name])
    return net, *job_of(net)


def load(path):
    return torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()


def one_op(target, *args, weights=(), inputs=("x",), dtype="float32"):
    ports = tuple(Port(name, dtype, (2,)) for name in inputs)
    op = Op(target, args, {}, (Value(dtype, (2,)),))
    graph = Graph(ports, weights, (op,), (Port("y", dtype, (2,)),), (Ref(len(ports) + len(weights)),))
    return ExportJob(graph, origins=(Origin(Location("gait.py", 7)),))


@every_backend
@pytest.mark.parametrize("name", PROGRAMS)
def test_plain_torch_runs_the_file_as_the_python_at_other_sizes(name, backend, tmp_path):
    net, job, weights = exported(name)
    module = load(tmp_path / export(backend, job, weights, tmp_path).files[0])
    for batch in (5, 1):
        obs = torch.randn(batch, 4, generator=torch.Generator().manual_seed(batch))
        torch.testing.assert_close(module(obs), net(obs))


@every_backend
def test_weights_and_arguments_keep_their_names(backend, tmp_path):
    net, job, weights = exported("layers")
    model = export(backend, job, weights, tmp_path)
    module = load(tmp_path / model.files[0])
    torch.testing.assert_close(dict(module.state_dict()), dict(net.state_dict()))
    assert (model.runtime, *model.files) in (("jit", "policy.pt"), ("pt2", "policy.pt2"))
    assert model.inputs == {"obs": "obs"}
    if model.runtime == "jit":
        assert [each.name for each in module.forward.schema.arguments] == ["self", "obs"]


@every_backend
def test_names_that_python_cannot_spell(backend, tmp_path):
    names = ("a", "a.b", "training", "if.0", "é-x", "é+x", "forward")
    inputs = ("self", "torch", "a-b", "a_b", "1", "_1", "lambda", "input")
    values = tuple(map(Ref, range(len(inputs) + len(names))))
    job = one_op(
        "aten.cat.default", values, weights=tuple(Weight(name, "float32", (2,)) for name in names), inputs=inputs
    )
    arrays = [np.full(2, index, np.float32) for index in range(len(values))]
    model = export(backend, job, dict(zip(names, arrays[len(inputs) :], strict=True)), tmp_path)
    (result,) = find_backend(backend).load(model, tmp_path)(arrays[: len(inputs)])
    np.testing.assert_array_equal(result, np.concatenate(arrays))


@every_backend
@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "bool", "int8"])
def test_a_node_without_inputs_returns_a_copy_of_a_strided_weight(backend, dtype, tmp_path):
    want = torch.tensor([[1, 0, 1], [0, 0, 1]]).to(getattr(torch, dtype)).T
    weights = (Weight("gains", dtype, (3, 2), named=False), Weight("none", dtype, (0,)))
    graph = Graph((), weights, (), (Port("kp", dtype, (3, 2)), Port("kd", dtype, (0,))), (Ref(0), Ref(1)))
    model = export(backend, ExportJob(graph), {"gains": to_array(want), "none": to_array(want[:0, 0])}, tmp_path)
    module = load(tmp_path / model.files[0])
    module()[0].zero_()
    torch.testing.assert_close(module(), (want, want[:0, 0]))


@every_backend
def test_a_node_without_inputs_makes_a_tensor(backend, tmp_path):
    model = export(backend, one_op("aten.ones.default", (2,), inputs=()), {}, tmp_path)
    assert load(tmp_path / model.files[0])().tolist() == [1, 1]


def test_each_name_runs_its_own_exporter(tmp_path, monkeypatch):
    ran = []

    def spy(home, name):
        real = getattr(home, name)
        monkeypatch.setattr(home, name, lambda *args, **kw: ran.append((name, kw.get("strict"))) or real(*args, **kw))

    for home, name in ((torch.jit, "script"), (torch.jit, "trace"), (torch.export, "export")):
        spy(home, name)
    job = one_op("aten.neg.default", Ref(0))
    for backend, params in (("jit", {}), ("jit-trace", {}), ("pt2", {"strict": True})):
        export(backend, replace(job, params=params), {}, tmp_path / backend)
    assert ran == [("script", None), ("trace", None), ("export", True)]


@every_backend
def test_an_unknown_operator_is_listed_and_refused_at_its_line(backend, tmp_path):
    job = one_op("my_extension.filter.default", Ref(0))
    assert list(find_backend(backend).unsupported(job.graph, {})) == ["my_extension.filter.default"]
    assert not find_backend(backend).unsupported(exported("layers")[1].graph, {})
    with pytest.raises(ExportError, match=rf"gait.py:7: the `{backend}` backend cannot export `my_extension.filter"):
        export(backend, job, {}, tmp_path)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_torchscript_refuses_to_reinterpret_bits(backend, tmp_path):
    with pytest.raises(ExportError, match=r"gait.py:7.*aten.view.dtype"):
        export(backend, one_op("aten.view.dtype", Ref(0), TorchName("int32")), {}, tmp_path)


def test_pt2_names_the_line_that_torch_cannot_export(tmp_path):
    with pytest.raises(ExportError, match=r"gait.py:7.*aten.view.default"):
        export("pt2", one_op("aten.view.default", Ref(0), (3,)), {}, tmp_path)


def test_pt2_takes_an_axis_traced_at_one_and_limited_by_a_table(tmp_path):
    port = Port("x", "float32", (1,), {0: Dim("length")})
    ops = (
        Op("aten.sym_size.int", (Ref(0), 0), {}, (Value("int64", None),)),
        Op("aten.slice.Tensor", (Ref(1), 0, 0, Ref(2)), {}, (Value("float32", ("length",)),)),
        Op("aten.add.Tensor", (Ref(0), Ref(3)), {}, (Value("float32", ("length",)),)),
    )
    job = ExportJob(Graph((port,), (Weight("table", "float32", (8,)),), ops, (port,), (Ref(4),)))
    model = export("pt2", job, {"table": np.arange(8, dtype=np.float32)}, tmp_path)
    module = load(tmp_path / model.files[0])
    for length in (1, 3, 8):
        assert module(torch.ones(length)).tolist() == list(range(1, length + 1))


@every_backend
def test_earlier_work_and_switches_leave_the_bytes_alone(backend, tmp_path, monkeypatch):
    _, job, weights = exported("layers")
    first = tmp_path / "a" / export(backend, job, weights, tmp_path / "a").files[0]
    export(backend, *exported("sizes")[1:], tmp_path / "between")
    monkeypatch.setattr(torch.jit._state._enabled, "enabled", False)
    with torch.inference_mode():
        second = tmp_path / "b" / export(backend, replace(job, origins=()), weights, tmp_path / "b").files[0]
    assert not torch.jit._state._enabled
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(first) as archive:
        text = b"".join(map(archive.read, archive.namelist()))
    assert not [each for each in (b"mangle", b"leapp_build", str(tmp_path).encode()) if each in text]


ELSEWHERE = """
import sys
from pathlib import Path
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import load_tensors

job, weights = ExportJob(Graph.load(Path("graph.json"))), load_tensors(Path("weights.safetensors"))
for name in sys.argv[1:]:
    find_backend(name).bind(job, Path("old", name, "lowered"), weights, "policy", Path("refit", name))
assert "torch._dynamo" not in sys.modules
for name in ("jit-trace", "exported-program"):
    find_backend(name).lower(job, Path("clean", name))
"""


def test_another_process_refits_without_dynamo_and_lowers_to_the_same_bytes(tmp_path):
    _, job, old = exported("layers")
    new = {name: array + 1 for name, array in old.items()}
    job.graph.save(tmp_path / "graph.json")
    save_tensors(new, tmp_path / "weights.safetensors")
    for backend in BACKENDS:
        export(backend, job, old, tmp_path / "old" / backend)
        (tmp_path / "refit" / backend).mkdir(parents=True)
        (tmp_path / "clean" / backend).mkdir(parents=True)
    env = {**os.environ, "PYTORCH_JIT": "0", "PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-c", ELSEWHERE, *BACKENDS], cwd=tmp_path, env=env, check=True)
    for backend in BACKENDS:
        (file,) = export(backend, job, new, tmp_path / "new" / backend).files
        contents = [(tmp_path / step / backend / file).read_bytes() for step in ("new", "refit", "old")]
        assert contents[0] == contents[1] != contents[2]
        for lowered in (tmp_path / "clean" / backend).iterdir():
            assert lowered.read_bytes() == (tmp_path / "new" / backend / "lowered" / lowered.name).read_bytes()


def test_pt2_binds_the_state_dict_of_older_torch_and_refuses_an_unknown_layout(tmp_path):
    graph = one_op("aten.add.Tensor", Ref(0), Ref(1), weights=(Weight("a.b", "float32", (2,)),)).graph
    weights = {"a.b": np.array([1, 2], np.float32)}
    torch.save({"a.b": torch.nn.Parameter(torch.zeros(1))}, blank := io.BytesIO())
    write_records({"serialized_state_dict.pt": blank.getvalue()}, tmp_path / "old")
    bind(graph, tmp_path / "old", weights, tmp_path / "bound")
    saved = zipfile.Path(tmp_path / "bound", "serialized_state_dict.pt").read_bytes()
    assert torch.load(io.BytesIO(saved))["a.b"].tolist() == [1, 2]

    write_records({"archive/elsewhere": b""}, tmp_path / "future")
    with pytest.raises(ExportError, match="does not know"):
        bind(graph, tmp_path / "future", weights, tmp_path / "bound")
