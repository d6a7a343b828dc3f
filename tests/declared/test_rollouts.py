from pathlib import Path

import numpy as np
import pytest

from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import Input, NodeOptions, State
from leapp_build.ir.verdict import Tolerance, Tolerances

BATCH = NodeOptions({"x": {0: Dim("batch", max=64)}})
ROWS = [Input("x", (3, 4))]


@pytest.mark.parametrize("condition", ["ticks > 10", "ticks == 37"])
def test_a_counter_that_shows_late_is_state(project, condition):
    project.write(f"""
        ticks = 0
        def f(x):
            global ticks
            ticks += 1
            hidden = torch.tanh(x)
            scaled = hidden * (5.0 if {condition} else 2.0)
            return scaled + 1
    """)
    traced = project.declare(entry="user:f").passes()
    assert [port.name for port in traced.node.inputs] == ["x", "ticks"]
    assert not traced.validate().failures


def test_a_late_change_too_small_to_flag_is_left_to_the_users_tolerance(project):
    project.write("""
        calls = iter(range(1000))
        def f(x):
            return torch.mul(x, 1.0002 if next(calls) >= 10 else 1.0)
    """)
    traced = project.declare(entry="user:f", options=NodeOptions(assume=("f",))).passes()
    (failure,) = traced.validate(tolerances=Tolerances(Tolerance(1e-5, 0))).failures
    assert "rollout tick 11" in failure.message
    assert "the recorded graph differs from the Python" in failure.details


def test_state_found_in_a_buffer_is_checked_in_closed_loop(project):
    project.write("""
        class Filter(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("level", torch.ones(4))
            def forward(self, x):
                self.level.copy_(0.8 * self.level + x)
                return self.level * 2
    """)
    verdict = project.declare(module="user:Filter").passes().validate()
    assert max(len(check.errors) for check in verdict.checks if check.kind == "closed loop") >= 58


def test_inputs_outside_the_codes_domain_are_dropped_with_a_note(project):
    project.write("""
        def overflows(x): return torch.exp(x)
        def checks(x):
            assert torch.abs(x).max() < 50
            return x * 2
    """)
    for entry, reason in (("user:overflows", "`y` is infinite"), ("user:checks", "AssertionError at user.py:5")):
        traced = project.declare(entry=entry).passes()
        assert 0 < len(traced.runs("probe")) < 8
        assert any(reason in note.message and note.level == "note" for note in traced.node.notes)


def test_nan_on_a_traced_tick_fails_at_the_operation_that_made_it(project):
    project.write("def f(x):\n    root = torch.sqrt(x - 9)\n    return root + 1")
    (failure,) = project.declare(entry="user:f").validate().failures
    assert "is NaN" in failure.message
    assert "torch.sqrt" in failure.where.text


def test_the_counts_of_ticks_and_probes_can_be_set(project):
    traced = project.declare(entry="torch:tanh", options=NodeOptions(probes=0, ticks=7))
    assert (len(traced.runs("rollout")), len(traced.runs("probe"))) == (7, 0)


def test_a_large_node_runs_only_a_few_times(project):
    project.write("""
        def count(*_):
            with open("calls", "a") as file: file.write(".")
        def make():
            net = nn.Conv2d(64, 256, 7, padding=3)
            net.register_forward_hook(count)
            return nn.Sequential(nn.Upsample(scale_factor=70), net, nn.AdaptiveAvgPool2d(1))
    """)
    project.declare(module="user:make", inputs=[Input("x", (1, 64, 1, 1))])
    assert len(Path("calls").read_text(encoding="utf-8")) == 7


def test_dynamic_axes_are_run_at_other_sizes_with_their_state(project):
    project.write("def f(x, h): return torch.tanh(x + h).reshape(x.shape[0], 2, 2), h + x")
    options = NodeOptions({"x": BATCH.dynamic_axes["x"], "h": BATCH.dynamic_axes["x"]})
    traced = project.declare(
        entry="user:f", inputs=ROWS, state=(State("h", (3, 4)),), outputs=["y", "h"], options=options
    ).passes()
    assert [tick.outputs["y"].shape[0] for tick in traced.runs("size")] == [4, 1, 64]


@pytest.mark.parametrize(
    "line",
    [
        "frozen = x.reshape(3, 2, 2)",
        "frozen = x / int(str(x.numel()))",
        "frozen = x + torch.ones(3, 4)",
        "frozen = sum(x[i] for i in range(len(x)))",
    ],
)
def test_a_frozen_size_is_refused_at_its_line(project, line):
    project.write(f"def f(x):\n    x = torch.tanh(x)\n    {line}\n    return frozen * 2")
    (refusal, *_) = project.declare(entry="user:f", inputs=ROWS, options=BATCH).node.refusals
    assert refusal.where.line == 4


def test_token_ids_and_masks_work_without_a_range(project):
    project.write("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = nn.Embedding(2, 4)
            def forward(self, ids, mask):
                return (self.table(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    """)
    traced = project.declare(module="user:Net", inputs=[Input(name, (2, 3), "int64") for name in ("ids", "mask")])
    assert len(traced.passes().runs("probe")) == 8
    assert not np.all([tick.inputs["mask"] for tick in traced.runs("probe")])
