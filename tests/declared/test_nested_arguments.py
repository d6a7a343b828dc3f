"""Ports that fill a tuple or a dict."""

import numpy as np
import pytest
import torch

from leapp_build.errors import TraceError
from leapp_build.ir.recipe import Input, State


@pytest.mark.parametrize(
    "annotation", ["", ": tuple[torch.Tensor, torch.Tensor]", ": 'list[torch.Tensor] | None' = None"]
)
def test_states_fill_a_tuple_in_order(project, annotation):
    project.write(f"def step(x, hc{annotation}):\n    h, c = hc\n    return h - c, (h + x, 2 * c)")
    state = (State("h", (4,), initial=5), State("c", (4,), initial=2))
    traced = project.declare(entry="user:step", state=state, outputs=["y", "h", "c"]).passes()
    np.testing.assert_array_equal(traced.runs("trace")[0].outputs["y"], [3] * 4)


def test_states_fill_the_tuple_of_a_torchscript_file(project):
    project.write("""
        class Net(nn.Module):
            def forward(self, x, hc: tuple[torch.Tensor, torch.Tensor]):
                return hc[0] - hc[1], (hc[0] + x, hc[1] * 2)
    """)
    torch.jit.script(__import__("user").Net()).save("m.pt")
    state = (State("h", (4,), initial=5), State("c", (4,), initial=2))
    traced = project.declare(module="m.pt", state=state, outputs=["y", "h", "c"]).passes()
    np.testing.assert_array_equal(traced.runs("trace")[0].outputs["y"], [3] * 4)


def test_argument_gives_a_place_at_any_depth(project):
    project.write("def step(batch): return batch['obs']['a.b'] - 2 * batch['memory'][1]")
    inputs = [Input("m", (4,), argument="batch.memory.1"), Input("x", (4,), argument="batch.obs['a.b']")]
    tick = project.declare(entry="user:step", inputs=inputs).passes().runs("trace")[0]
    np.testing.assert_array_equal(tick.outputs["y"], tick.inputs["x"] - 2 * tick.inputs["m"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([None], "give each port an `argument` such as `batch.obs`"),
        (["bach.obs"], "did you mean `batch`"),
        (["batch", "batch.obs"], "puts both `x0` and `x1` into `batch`"),
    ],
)
def test_ports_that_do_not_reach_their_place_are_explained(project, arguments, message):
    project.write("def step(batch): return batch.get('obs')")
    inputs = [Input(f"x{index}", (4,), argument=each) for index, each in enumerate(arguments)]
    with pytest.raises(TraceError, match=message):
        project.declare(entry="user:step", inputs=inputs)


def test_the_annotation_of_open_keywords_chooses_arrays(project):
    project.write(
        "class Net(nn.Module):\n    def forward(self, **ports: np.ndarray): return -torch.from_numpy(ports['x'])"
    )
    project.declare(module="user:Net").passes()
