import json
from dataclasses import replace

import pytest
import torch
from torch import nn

import leapp_build
from leapp_build.errors import TraceError
from leapp_build.ir.pipeline import Edge, Endpoint
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import Checkpoint, DeclaredRecipe, Input, NodeOptions, Output, State
from leapp_build.tools.inspect.meta import outline_nodes

SCALE = torch.tensor([1.0, 2.0, 3.0])


def observe(q):
    return torch.cat([q * SCALE, torch.ones(q.shape[0], 1)], 1)


class Giant(nn.Module):
    """Four terabytes."""

    def __init__(self, inputs=4, device=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, 10**6), nn.Linear(10**6, 10**6))
        self.head = nn.Linear(10**6, 2, device=device)

    def forward(self, obs):
        return self.head(self.body(obs)) * SCALE[:2]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.hidden = nn.GRUCell(3, 5), None
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, q):
        self.steps += 1
        self.hidden = self.cell(q, self.hidden)
        return self.hidden * self.steps


OBSERVE = DeclaredRecipe(
    "observe",
    (Input("q", (1, 3)),),
    outputs=(Output("obs"),),
    entry=f"{__name__}:observe",
    options=NodeOptions({"q": {0: Dim("batch")}}),
)
POLICY = DeclaredRecipe(
    "policy", (Input("obs"),), outputs=(Output("action"),), module=f"{__name__}:Giant", weights=Checkpoint("absent.pt")
)
EDGES = [Edge(Endpoint("observe", "obs"), Endpoint("policy", "obs"))]


def test_shapes_flow_from_upstream_into_a_module_larger_than_memory():
    graph, origins = (outline := outline_nodes([OBSERVE, POLICY], EDGES)[1]).graph, outline.origins
    ports = [(port.name, port.shape, port.dynamic) for port in (*graph.inputs, *graph.outputs)]
    assert ports == [("obs", (1, 4), {0: Dim("batch")}), ("action", (1, 2), {0: Dim("batch")})]
    assert {weight.name: weight.shape for weight in graph.weights}["body.1.weight"] == (10**6, 10**6)
    assert [(each.module, each.classes[-1:]) for each in origins[:3]] == [
        (path, ("Linear",)) for path in ("body.0", "body.1", "head")
    ]
    assert origins[0].where.text.startswith("return self.head(")


def test_wrong_wiring_is_found_at_the_users_line():
    with pytest.raises(TraceError, match="the node `policy` raised RuntimeError") as caught:
        outline_nodes([OBSERVE, replace(POLICY, args={"inputs": 5})], EDGES)
    assert caught.value.diagnostics[0].where.text.strip().startswith("return self.head(")
    with pytest.raises(TraceError, match=r"declared as float32 \[1, 5\], but its producer gives float32 \[1, 4\]"):
        outline_nodes([replace(OBSERVE, options=NodeOptions()), replace(POLICY, inputs=(Input("obs", (1, 5)),))], EDGES)


def test_declared_and_found_state():
    state = (State("h", (1, 5), attribute="hidden"),)
    recipe = DeclaredRecipe("memory", (Input("q", (1, 3)),), state, (Output("y"),), module=f"{__name__}:Recurrent")
    (outline,) = outline_nodes([recipe], [])
    assert [port.name for port in outline.graph.outputs] == ["y", "h", "steps"]
    assert [(edge.target.port, edge.feedback) for edge in outline.pipeline.edges] == [("h", True), ("steps", True)]


def test_what_is_not_on_meta_is_told_how_to_get_there():
    with pytest.raises(TraceError, match=r"(?s)`head.weight` is on cpu \(and 1 more\).*torch.device\(\"meta\"\)"):
        outline_nodes([replace(POLICY, inputs=(Input("obs", (4,)),), args={"device": "cpu"})], [])
    with pytest.raises(TraceError, match=r"(?s)the input `input` is on cpu.*device=\"meta\""):
        leapp_build.inspect_module(nn.Linear(2, 2, device="meta"), (torch.ones(2),))


def test_inspect_module_needs_no_project_and_leaves_the_module_alone():
    module = nn.LSTM(3, 4, device="meta")
    before = list(module.parameters())
    state = (torch.empty(1, 4, device="meta"), torch.empty(1, 4, device="meta"))
    found = leapp_build.inspect_module(module, (torch.empty(2, 3, device="meta"),), {"hx": state}, backend="jit")
    data = json.loads(found.to_json())
    assert [port["name"] for port in data["inputs"]] == ["input", "hx_0", "hx_1"]
    assert [port["shape"] for port in data["outputs"]] == [[2, 4], [1, 4], [1, 4]]
    assert (data["parameters"], data["backend"], data["unsupported"]) == (144, "jit-script", [])
    assert all(old is new for old, new in zip(before, module.parameters(), strict=True))
    assert module(torch.empty(2, 3, device="meta"))[0].is_meta
