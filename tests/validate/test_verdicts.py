from dataclasses import replace

import numpy as np
import pytest

from leapp_build.backends.registry import find_backend
from leapp_build.ir.graph import TorchName
from leapp_build.ir.pipeline import Edge, Endpoint
from leapp_build.ir.recipe import Input, State
from leapp_build.ir.tensors import save_tensors
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.validate import diagnosis
from leapp_build.validate.loop import validate_loop
from leapp_build.validate.node import validate_node
from tests.declared.projects import Eager, swapping

NET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.squash, self.last = nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 2)
        def forward(self, x):
            hidden = self.first(x * 2 + 1)
            hidden = self.squash(hidden)
            return self.last(hidden) - 1
"""


class Altered(Eager):
    """Changes what the loaded model returns."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def load(self, model, folder, threads=1):
        function = super().load(model, folder, threads)
        return lambda arrays: [self.change(each) for each in function(arrays)]


def test_a_right_model_is_loaded_once_and_passes_every_kind_of_check(project):
    project.write("def f(x, h): return torch.tanh(x + h)")
    backend = Eager()
    verdict = project.declare(entry="user:f", state=(State("h", (4,)),), outputs=["h"]).validate(backend)
    assert (verdict.failures, backend.loads) == ((), 1)
    lengths = {check.kind: len(check.errors) for check in verdict.checks}
    assert lengths == {"trace": 2, "rollout": 50, "probe": 8, "closed loop": 50, "edge": 7}


@pytest.mark.parametrize("watched", [400, 2])
def test_a_failure_names_the_output_sample_size_and_first_diverging_line(project, monkeypatch, watched):
    monkeypatch.setattr(diagnosis, "_MOST_WATCHED", watched)
    project.write(NET)
    (failure,) = project.declare(module="user:Net").validate(swapping("elu", "aten.relu.default")).failures
    assert failure.message.startswith("on traced tick 1, output `y` of `node` is off by ")
    assert "first diverging operation: aten.elu.default in `squash`" in failure.details
    assert failure.where.text.strip() == "hidden = self.squash(hidden)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda array: array.astype(np.float64), "has dtype float64"),
        (lambda array: array[None], "has shape [1, 4]"),
        (lambda array: array * np.nan, "is NaN"),
        (lambda array: np.where(abs(array) > 500, np.float32(np.inf), array), "is inf"),
        (lambda array: array[99], "fails on traced tick 1"),
    ],
)
def test_a_model_of_the_wrong_form_fails(project, change, message):
    assert message in project.declare(entry="torch:neg").validate(Altered(change)).failures[0].message


def test_tolerances_apply_by_output(project):
    traced, backend = project.declare(entry="torch:tanh"), Altered(lambda array: array + np.float32(0.01))
    assert traced.validate(backend).failures
    assert not traced.validate(backend, Tolerances(outputs={"y": Tolerance(atol=0.02)})).failures


def test_rounding_at_large_inputs_passes_and_a_small_real_fault_there_does_not(project):
    project.write("def f(x): return torch.sin(x * 3 * 0.7)")
    traced = project.declare(entry="user:f", inputs=[Input("x", (64,))])

    def reordered(gain):
        return Eager(
            lambda op: replace(op, args=(op.args[0], {3: gain, 0.7: 3}[op.args[1]])) if "mul" in op.target else op
        )

    verdict = traced.validate(reordered(0.7))
    assert not verdict.failures
    assert "no more than rounding" in verdict.notes[0].message
    project.write("def f(x): return torch.cat([x.clamp(-500, 500), x * 1e4])")
    clipped = Eager(lambda op: replace(op, args=(op.args[0], -502, 502)) if "clamp" in op.target else op)
    assert "probe" in project.declare(entry="user:f").validate(clipped).failures[0].message


def test_lost_precision_is_not_taken_for_rounding(project):
    project.write("def f(x): return (x.to(torch.float64) + 1e6 - 1e6).float()")
    single = Eager(
        lambda op: replace(
            op,
            args=tuple(TorchName("float32") if each == TorchName("float64") else each for each in op.args),
            kwargs={key: TorchName("float32") if key == "dtype" else each for key, each in op.kwargs.items()},
        )
    )
    assert project.declare(entry="user:f").validate(single).failures


def test_an_error_that_passes_on_each_tick_fails_once_it_has_added_up(project):
    project.write("def f(x, h): return h + torch.abs(x) * 0.001")
    traced = project.declare(entry="user:f", state=(State("h", (4,), initial=1),), outputs=["h"])
    verdict = traced.validate(Altered(lambda array: array * np.float32(1.0003)))
    assert {check.kind for check in verdict.checks if max(check.margins) > 1} == {"closed loop"}
    assert "in closed loop" in verdict.failures[0].message


def test_a_wrong_initial_value_fails(project):
    traced = project.declare(entry="torch:add", state=(State("h", (4,), initial=1),), outputs=["h"])
    part, job = traced.export(Eager())
    save_tensors({"h": np.zeros(4, np.float32)}, part.trace.initial)
    assert "tick 1 in closed loop" in validate_node(part, Eager(), job, Tolerances()).failures[0].message


def test_declared_nodes_run_around_their_feedback_edge(project):
    project.write("def f(x, last): return torch.abs(x) * 0.001 + last")
    inputs = [Input("x", (4,)), Input("last", (4,), fed_back=True, initial=1)]
    first = project.declare(name="a", entry="user:f", inputs=inputs)
    second = project.declare({"x": first.output("y")}, name="b", entry="torch:abs", inputs=[Input("x")])
    edges = [Edge(Endpoint("a", "y"), Endpoint("b", "x")), Edge(Endpoint("b", "y"), Endpoint("a", "last"), True)]

    def loop(backend):
        assert not second.validate(backend).failures
        parts = [(first.export(Eager())[0], Eager()), (second.export(backend)[0], backend)]
        return validate_loop(parts, edges, {"a": Tolerances(), "b": Tolerances()})

    verdict = loop(Eager())
    assert (verdict.failures, [(check.output, len(check.errors)) for check in verdict.checks]) == (
        (),
        [("a/y", 50), ("b/y", 50)],
    )
    (failure,) = loop(Altered(lambda array: array * np.float32(1.0003))).failures
    assert failure.message.startswith("on tick 4 of the loop through `a`, `b`, `b/y` is off by")


def test_an_ordinary_recurrent_policy_passes_through_onnx_and_a_fault_in_it_is_found(project):
    project.write("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = nn.GRU(32, 64)
                self.head = nn.Sequential(nn.Linear(96, 256), nn.ELU(), nn.Linear(256, 99))
            def forward(self, x, h):
                _, h = self.cell(x * 5, h)
                return self.head(torch.cat([x, h], -1)).clamp(-9000, 9000), h
    """)
    traced = project.declare(
        module="user:Net", inputs=[Input("x", (1, 32))], state=(State("h", (1, 64)),), outputs=["y", "h"]
    )
    assert not traced.validate(find_backend("onnx")).failures
    (failure,) = traced.validate(find_backend("onnx"), Tolerances(Tolerance(0, 1e-12))).failures
    assert "first diverging operation" in failure.details
    assert failure.where.file == "user.py"
