import io

import pytest
import torch
from torch import nn

from leapp_build.aten.exported import from_exported_program
from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_tensor
from leapp_build.errors import TraceError
from leapp_build.ir.graph import Graph
from leapp_build.ir.port import Dim, Port


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 4, bias=False))
        self.again, self.unused = nn.Linear(4, 4, bias=False), nn.Linear(1, 1)
        self.again.weight = self.actor[0].weight

    def forward(self, x, fill):
        y = self.again(self.actor(x)) + torch.tensor([1.0, 2, 3, 4]).to(x.device)
        y[:, 0] = fill
        with torch.no_grad():
            return y, y.reshape(x.shape[0] * 2, 2).max(1).values, y[y > 0]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total += x
        return self.total * 2


@pytest.fixture(scope="module")
def tied():
    module, batch = Tied(), torch.export.Dim("batch", max=9)
    return module, torch.export.export(module, (torch.randn(3, 4), 2), dynamic_shapes=({0: batch}, None), strict=False)


def test_the_graph_computes_the_module_at_other_sizes_and_survives_saving(tied, tmp_path):
    module, program = tied
    graph, _, weights = from_exported_program(program)
    graph.save(tmp_path / "graph.json")
    assert Graph.load(tmp_path / "graph.json") == graph
    assert "cpu" not in (tmp_path / "graph.json").read_text(encoding="utf-8")
    for x in (torch.randn(5, 4), torch.randn(1, 4)):
        got = run_graph(graph, {name: to_tensor(array) for name, array in weights.items()}, [x])
        torch.testing.assert_close(got, list(module(x, 2)))
    assert [weight.name for weight in graph.weights if weight.named] == ["actor.0.weight"]
    assert graph.inputs == (Port("x", "float32", (3, 4), {0: Dim("x_0", 1, 9)}),)


def test_ports_take_the_given_names_and_origins_the_users_lines(tied):
    port = Port("obs", "float32", (3, 4), {0: Dim("batch", 1, 9)})
    graph, origins, _ = from_exported_program(tied[1], [port], ["y", "peaks", "positive"])
    assert graph.inputs == (port,)
    assert [(each.name, each.dynamic[0].name, each.dynamic[0].min) for each in graph.outputs] == [
        ("y", "batch", 1),
        ("peaks", "peaks_0", 1),
        ("positive", "positive_0", 0),
    ]
    op, origin = next(pair for pair in zip(graph.ops, origins, strict=True) if pair[0].target == "aten.linear.default")
    assert op.outputs[0].shape == ("batch", 4)
    assert (origin.module, origin.classes) == ("actor.0", ("Sequential", "Linear"))
    assert origin.where.text.startswith("y = self.again(")
    with pytest.raises(TraceError, match="1 outputs are named, but the program returns 3"):
        from_exported_program(tied[1], None, ["y"])


def test_a_program_that_was_loaded_from_a_file():
    module, shapes = nn.Linear(4, 2), ({0: torch.export.Dim("batch", min=4)},)
    torch.export.save(torch.export.export(module, (torch.randn(6, 4),), dynamic_shapes=shapes), saved := io.BytesIO())
    graph, _, _ = from_exported_program(torch.export.load(io.BytesIO(saved.getvalue())))
    assert graph.inputs[0].dynamic == graph.outputs[0].dynamic == {0: Dim("input_0", 4)}
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((6, 4), (6, 2))


def test_meta_weights_have_shapes_and_no_values():
    program = torch.export.export(nn.Linear(4, 2, device="meta"), (torch.empty(4, device="meta"),))
    graph, _, weights = from_exported_program(program)
    assert ([(each.name, each.shape) for each in graph.weights], weights) == ([("weight", (2, 4)), ("bias", (2,))], {})


def test_an_overwritten_buffer_is_refused_or_made_state():
    program = torch.export.export(Counter(), (torch.ones(2),), strict=False)
    with pytest.raises(TraceError, match="overwrites `total`"):
        from_exported_program(program)
    graph, _, _ = from_exported_program(program, buffers_as_state=True)
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["x", "total", "output_0", "total"]
    assert [each.tolist() for each in run_graph(graph, {}, [torch.ones(2), torch.ones(2)])] == [[4, 4], [2, 2]]
