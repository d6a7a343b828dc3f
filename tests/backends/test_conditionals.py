"""Guarded operations become conditionals, which every backend runs only when their predicate is true."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from leapp_build.aten.exported import from_exported_program
from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_tensor
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.errors import ExportError
from leapp_build.ir.checker import check_graph
from leapp_build.ir.conditionals import may_fault, with_conditionals
from leapp_build.ir.graph import CONDITIONAL, Graph, Ref
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Dim, Port
from leapp_build.tools.inspect.facts import Inspection, describe_graph, describe_node
from leapp_build.tools.model_contents import read_contents
from leapp_build.validate.path import path_taken
from tests.backends.graphs import export

BACKENDS = ["onnx", "onnx-torchscript", "jit", "jit-trace", "pt2"]


def marks(kind):
    """The operations that run in `Side2` are guarded by the last value that `Flag2` computed."""
    return nn.ModuleList(type(f"{kind}{n}", (nn.Module,), {"forward": lambda _, run: run()})() for n in range(4))


class Program(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 64), nn.LayerNorm(64), nn.ELU(), nn.Linear(64, 4))
        self.memory = nn.GRU(4, 4)
        self.register_buffer("table", torch.arange(5.0))
        self.side, self.flag = marks("Side"), marks("Flag")

    def guarded(self, *examples, dynamic=False):
        shapes = ({0: torch.export.Dim.DYNAMIC}, None) if dynamic else None
        program = torch.export.export(self.eval(), examples, dynamic_shapes=shapes)
        ports = [Port("x", "float32", (3, 4), {0: Dim("batch")} if dynamic else {}), Port("n", "int64", ())]
        graph, origins, self.weights = from_exported_program(program, ports)
        flags, predicates, first = {}, [], len(graph.given())
        for op, origin in zip(graph.ops, origins, strict=True):
            sides = [name[4:] for name in origin.classes if name.startswith("Side")]
            predicates.append(flags[sides[-1]] if sides else None)
            flags |= {name[4:]: Ref(first) for name in origin.classes if name.startswith("Flag")}
            first += len(op.outputs)
        return with_conditionals(graph, origins, predicates)


class Controller(Program):
    """A network, an index that a nested branch guards, an integer division, and a cheap branch."""

    def forward(self, x, n):
        runs, odd = self.flag[0](lambda: n >= 0), self.flag[1](lambda: n.abs() > 0)
        hidden = self.side[0](lambda: self.memory(self.net(x))[0])
        share = self.side[1](lambda: torch.div(torch.full_like(n, 100), n, rounding_mode="floor"))
        hidden = self.side[0](lambda: hidden * 2)
        fits = self.side[0](lambda: self.flag[2](lambda: (n < 5) & (hidden.sum() < 1e9)))
        looked_up = self.side[2](lambda: self.table.index_select(0, n[None] * n.abs().clamp(max=1)))
        hidden = self.side[0](lambda: torch.where(fits, looked_up, hidden))
        large = self.flag[3](lambda: x.sum() > 0)
        doubled = self.side[3](lambda: x * 2)
        return torch.where(runs, hidden, x), torch.where(odd, share, n), torch.where(large, doubled, x)

    def python(self, x, n):
        hidden = x if n < 0 else self.table[n].expand_as(x) if n < 5 else self.memory(self.net(x))[0] * 2
        return hidden, 100 // n if n else n, x * 2 if x.sum() > 0 else x


class Sizes(Program):
    """One result has the size of the batch, and one a size that no input has."""

    def forward(self, x, n):
        runs, other = self.flag[0](lambda: n > 0), self.flag[1](lambda: n <= 0)
        whole = self.side[0](lambda: self.net(x).reshape(x.shape[0], 2, 2))
        twice = self.side[0](lambda: torch.cat([whole, whole]))
        negated = self.side[1](lambda: torch.cat([x, -x]).reshape(-1, 2, 2))
        return torch.where(runs, whole, x.reshape(-1, 2, 2)), (torch.where(runs, twice, negated) + 1).sum(0), other

    def python(self, x, n):
        whole = (self.net(x) if n > 0 else x).reshape(-1, 2, 2)
        return whole, (torch.cat([whole, whole if n > 0 else -whole]) + 1).sum(0), n <= 0


@pytest.fixture(scope="module")
def programs():
    torch.manual_seed(0)
    examples, made = (torch.randn(3, 4), torch.tensor(1)), {}
    for module in (Controller(), Sizes()):
        made[type(module)] = module, *module.guarded(*examples, dynamic=isinstance(module, Sizes))
    return made


def check(module, run, batches=(3,)):
    for batch in batches:
        for n in (-900, -1, 0, 3, 5, 700):
            x, n = torch.randn(batch, 4), torch.tensor(n)
            with torch.no_grad():
                for got, want in zip(run([x.numpy(), n.numpy()]), module.python(x, n), strict=True):
                    np.testing.assert_allclose(got, want.numpy(), rtol=1e-4, atol=1e-5, strict=True)


def test_only_costly_or_risky_groups_become_conditionals(programs, tmp_path):
    module, graph, origins = programs[Controller]
    assert not list(check_graph(graph, origins)) and len(origins) == len(graph.all_ops())
    bodies = [[op.target.split(".")[1] for op in body.ops] for _, body, _ in graph.bodies()]
    assert sorted(bodies[0].count(name) for name in ("linear", "gru", "mul")) == [1, 1, 2]
    assert [("index_select" in body, "div" in body) for body in bodies[1:]] == [(True, False), (False, True)]
    assert [op.target for op in graph.ops].count("aten.mul.Tensor") == 1
    assert {origins[index].module for index, op in enumerate(graph.all_ops()) if "linear" in op.target} == {
        "net.0",
        "net.3",
    }
    graph.save(tmp_path / "graph.json")
    assert Graph.load(tmp_path / "graph.json") == graph
    weights = {name: to_tensor(array) for name, array in module.weights.items()}
    check(module, lambda inputs: run_graph(graph, weights, [*map(to_tensor, inputs)]))


def test_a_predicate_that_nothing_needs_is_dropped():
    class Cheap(Program):
        def forward(self, x, n):
            flag = self.flag[0](lambda: n > 0)
            return self.side[0](lambda: (x * 2)[:, self.table.long()[:2]] + n % 4), flag

    cheap = Cheap()
    graph, origins = cheap.guarded(torch.randn(3, 4), torch.tensor(1))
    assert not any(graph.bodies())
    graph = replace(graph, outputs=graph.outputs[:1], results=graph.results[:1])
    kept, _ = with_conditionals(graph, origins, [None, *[Ref(len(graph.given()))] * (len(graph.ops) - 1)])
    assert [op.target for op in kept.ops] == [op.target for op in graph.ops[1:]]


def test_what_may_fault():
    assert may_fault("aten.index.Tensor", "float32") and may_fault("aten.linalg_inv.default", "float32")
    assert may_fault("aten.remainder.Tensor", "int64") and not may_fault("aten.remainder.Tensor", "float64")
    assert may_fault("operator.floordiv") and not may_fault("aten.linalg_cross.default", "float32")


def test_the_checker_looks_into_conditionals(programs):
    _, graph, origins = programs[Controller]
    index, body, span = next(graph.bodies())
    op = graph.ops[index]

    def faults(changed):
        return list(check_graph(replace(graph, ops=(*graph.ops[:index], changed, *graph.ops[index + 1 :])), origins))

    assert "a bool of no dimensions" in faults(replace(op, args=(Ref(0), *op.args[1:])))[0].message
    assert "not the inputs of its body" in faults(replace(op, args=(op.args[0], (), op.args[2])))[0].message
    assert "needs a body" in faults(replace(op, body=None))[0].message and op.target == CONDITIONAL
    broken = replace(body, ops=(replace(body.ops[0], args=(Ref(999),)), *body.ops[1:]))
    assert [fault.where for fault in faults(replace(op, body=broken))] == [origins[span][0].where]


@pytest.mark.parametrize("kind", [Controller, Sizes])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_side_that_is_not_taken_does_not_fault(programs, backend, kind, tmp_path):
    module, graph, origins = programs[kind]
    model = export(backend, ExportJob(graph, origins=origins), module.weights, tmp_path)
    check(module, find_backend(backend).load(model, tmp_path), (3,) if kind is Controller else (1, 3, 7))


@pytest.mark.parametrize("backend", ["onnx", "onnx-torchscript"])
def test_weights_in_a_body_are_folded_and_audited_at_an_old_opset(programs, backend, tmp_path):
    module, graph, origins = programs[Controller]
    model = export(backend, ExportJob(graph, {"opset_version": 13}, origins=origins), module.weights, tmp_path)
    check(module, find_backend(backend).load(model, tmp_path))
    saved = onnx.load(tmp_path / model.files[0])
    assert not {"Gemm", "MatMul", "GRU", "Gather", "Div"} & {node.op_type for node in saved.graph.node}
    statuses = {entry.name: entry.status for entry in model.audit}
    assert statuses["net.0.bias"] == "matched" and statuses["memory.weight_ih_l0"] == "folded"


@pytest.mark.parametrize("backend", ["onnx", "jit"])
def test_an_operator_that_fails_in_a_body_is_named_with_its_line(programs, backend, tmp_path):
    module, graph, origins = programs[Controller]
    index, body, span = next(graph.bodies())
    at = [op.target for op in body.ops].index("aten.elu.default")
    unknown = "aten.view.dtype" if backend == "jit" else "aten.special_airy_ai.default"
    body = replace(body, ops=(*body.ops[:at], replace(body.ops[at], target=unknown), *body.ops[at + 1 :]))
    graph = replace(graph, ops=(*graph.ops[:index], replace(graph.ops[index], body=body), *graph.ops[index + 1 :]))
    with pytest.raises(ExportError, match=unknown) as raised:
        export(backend, ExportJob(graph, origins=origins), module.weights, tmp_path)
    assert raised.value.diagnostics[0].where == origins[span][at].where
    assert find_backend(backend).unsupported(graph, {}) == [unknown]


def test_modules_in_a_body_become_functions(programs, tmp_path):
    module, graph, origins = programs[Controller]
    job = ExportJob(graph, {"modules_as_functions": ["LayerNorm", "memory"], "verify": True}, origins=origins)
    model = export("onnx", job, module.weights, tmp_path)
    assert {each.name for each in onnx.load(tmp_path / model.files[0]).functions} == {"LayerNorm", "GRU"}
    assert not model.notes
    check(module, find_backend("onnx").load(model, tmp_path))


@pytest.mark.parametrize("backend", ["onnx", "jit", "pt2"])
def test_diff_sees_the_operations_of_a_body(programs, backend, tmp_path):
    module, graph, origins = programs[Controller]
    model = export(backend, ExportJob(graph, origins=origins), module.weights, tmp_path)
    assert any("gru" in operator.lower() for operator, _, _ in read_contents(backend, tmp_path / model.files[0]).ops)


def test_inspect_says_when_each_operation_runs(programs):
    _, graph, origins = programs[Controller]
    found = Inspection(
        describe_node(Node("n", graph.inputs, graph.outputs), "onnx") | describe_graph(graph, origins, [])
    )
    by_operator = {op["operator"]: op for op in found.data["operations"]}
    (runs,) = by_operator["aten.ge.Scalar"]["outputs"]
    assert by_operator["aten.gru.input"]["when"] == [runs["name"]] and by_operator["aten.ge.Scalar"]["when"] == []
    assert re.search(rf"net\.0 +if {runs['name']} +aten\.linear\(x, net\.0\.weight, net\.0\.bias\)", str(found))
    assert f"if #37;{runs['name'][1:]}" in found.to_mermaid()


def test_the_path_of_a_sample_has_the_lines_of_the_bodies_that_it_ran(programs):
    module, graph, origins = programs[Controller]
    weights = [to_tensor(module.weights[weight.name]) for weight in graph.weights]
    for n, runs in ((7, True), (-7, False)):
        path, found = path_taken(graph, origins, [torch.randn(3, 4), torch.tensor(n), *weights])
        assert not any(path.bodies()) and not list(check_graph(path)) and len(found) == len(path.ops)
        assert [each.module for op, each in zip(path.ops, found, strict=True) if "gru" in op.target] == [
            "memory"
        ] * runs


class Numbers(nn.Module):
    """What Python's own numbers become: values of no dimensions."""

    def forward(self, flag, count, x, y):
        chosen = torch.where(flag, flag, count > 3), torch.where(flag, count, -count), torch.where(flag, x, y)
        floored = torch.div(x, y, rounding_mode="floor"), torch.floor_divide(x, y), count // -7, count % -7
        return *chosen, *floored, x.sin(), x.cos(), torch.remainder(x, y), torch.atan2(x, y)


@pytest.mark.parametrize("backend", BACKENDS)
def test_values_of_no_dimensions_keep_their_full_precision(backend, tmp_path):
    def given(flag, count, x, y):
        return torch.tensor(flag), torch.tensor(count), *torch.tensor([x, y], dtype=torch.float64).unbind()

    graph, _, _ = from_exported_program(torch.export.export(Numbers(), tuple(map(torch.clone, given(True, 1, 1, 2)))))
    model = export(backend, ExportJob(graph), {}, tmp_path)
    run = find_backend(backend).load(model, tmp_path)
    pairs = [(0.1, 0.7), (-2.5, 0.3), (1234.5678, -2 * np.pi), (1.0, 0.1), (-1e-9, -3.0), (1.5707, 1e-7), (0.0, -1.0)]
    for index, pair in enumerate(pairs):
        inputs = given(index % 2 == 0, (-3) ** index * 1001, *pair)
        for place, (got, want) in enumerate(zip(run([x.numpy() for x in inputs]), Numbers()(*inputs), strict=True)):
            assert got.dtype == want.numpy().dtype and got.shape == ()
            close = want.is_floating_point() and np.isclose(got, want, rtol=1e-12, atol=1e-15)
            assert close or got == want.numpy(), (place, pair, got, want)
    assert not model.notes
