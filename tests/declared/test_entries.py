from pathlib import Path

import numpy as np
import pytest

from leapp_build.errors import TraceError
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import NodeOptions
from leapp_build.ir.verdict import Tolerances
from leapp_build.validate.loop import validate_loop
from tests.declared.projects import Eager, swapping

BATCH = NodeOptions({"x": {0: Dim("batch")}})


def entry(body, ticks=3, value="torch.randn(3, 4)", setup="pass"):
    return f"""
        def run():
            with open("runs", "a") as file: file.write(".")
            {setup}
            for tick in range({ticks}):
                x = annotate.input_tensors("n", {{"x": {value}}})
                {body}
                annotate.output_tensors("n", {{"y": y}})
    """


def runs():
    return len(Path("runs").read_text(encoding="utf-8"))


@pytest.mark.parametrize("value", ["torch.randn(4)", "np.random.randn(4)"])
def test_probes_reach_clipping_that_the_trace_never_saw(project, value):
    project.write(entry("y = x.clip(-20, 20)", value=value))
    traced = project.annotate().passes()
    assert (runs(), len(traced.runs("probe"))) == (2, 3)
    assert max(tick.outputs["y"].max() for tick in traced.runs("probe")) == 20


def test_a_backend_that_drops_a_clip_fails_on_a_probe(project):
    project.write(entry("y = x.clamp(-20, 20)"))
    (failure,) = project.annotate().validate(swapping("clamp", "aten.clone.default")).failures
    assert "on probe 2, output `y`" in failure.message


def test_no_probes_means_that_the_entry_never_runs_again(project):
    project.write(entry("y = x * 2"))
    traced = project.annotate(nodes={"n": NodeOptions(BATCH.dynamic_axes, probes=0)})
    assert (runs(), traced.runs("probe"), traced.runs("size")) == (1, [], [])
    verdict = traced.validate()
    assert not verdict.failures
    assert "not compared with the Python" in verdict.notes[0].message


def test_an_entry_runs_as_often_and_as_long_as_its_probes_need(project):
    project.write(entry("y = x * 2", ticks=2))
    assert len(project.annotate(shared=NodeOptions(probes=5)).runs("probe")) == 5
    assert runs() == 1 + 3
    project.write(entry("y = x * 2", ticks=30))
    assert len(project.annotate().runs("probe")) == 8


def test_only_outer_inputs_are_replaced_and_the_loop_is_validated(project):
    project.write("""
        def run():
            last, total = torch.zeros(4), torch.ones(4)
            for _ in range(4):
                x, last = annotate.input_tensors("a", {"x": torch.randn(4), "last": last})
                annotate.output_tensors("a", {"obs": (obs := x + last)})
                obs = annotate.input_tensors("b", {"obs": obs})
                total = annotate.state_tensors("b", {"total": total}) + obs
                annotate.update_state("b", {"total": total})
                annotate.output_tensors("b", {"action": (last := torch.tanh(total))})
    """)
    traced = project.annotate().passes()
    first, second = traced.runs("probe", 0), traced.runs("probe", 1)
    np.testing.assert_array_equal(first[2].outputs["obs"], second[2].inputs["obs"])
    np.testing.assert_array_equal(first[2].inputs["last"], second[1].outputs["action"])
    for backend, failures in ((Eager(), 0), (swapping("tanh", "aten.sin.default"), 1)):
        parts = [(traced.export(backend, index)[0], backend) for index in range(2)]
        verdict = validate_loop(parts, traced.pipeline.edges, {"a": Tolerances(), "b": Tolerances()})
        assert len(verdict.failures) == failures


def test_module_level_state_starts_afresh_on_each_run(project):
    project.write("level = torch.zeros(3, 4)\n" + entry("y = level.add_(x) * 2", ticks=2).replace("\n        ", "\n"))
    traced = project.annotate(shared=NodeOptions(probes=4)).passes()
    assert len(traced.runs("probe")) == 4


def test_state_that_the_entry_resets_does_not_fail_the_closed_loop(project):
    body = "y = x + annotate.state_tensors('n', {'h': torch.zeros(3, 4)}); annotate.update_state('n', {'h': y})"
    project.write(entry(body))
    project.annotate().passes()


def test_a_probe_on_which_the_entry_raises_is_dropped(project):
    project.write(entry("assert x.abs().max() < 20\n                y = x * 2"))
    traced = project.annotate().passes()
    assert len(traced.runs("probe")) == 1
    assert any("AssertionError at user.py" in note.message for note in traced.node.notes)


def test_an_entry_that_ignores_what_input_tensors_returns_is_not_failed_by_probes(project):
    project.write("""
        def run():
            for _ in range(3):
                x = torch.randn(4)
                annotate.input_tensors("n", {"x": x})
                annotate.output_tensors("n", {"y": x * 2})
    """)
    assert len(project.annotate().passes().runs("probe")) == 3


def test_one_tensor_on_two_ports_gets_two_probes_and_is_put_back(project):
    project.write("""
        def run():
            rest = torch.ones(4)
            for _ in range(3):
                a, b = annotate.input_tensors("n", {"a": rest, "b": rest})
                annotate.output_tensors("n", {"y": a - b})
                assert rest.tolist() == [1] * 4
    """)
    assert [tick.outputs["y"].all() for tick in project.annotate().passes().runs("probe")] == [True] * 3


def test_dynamic_axes_are_probed_at_other_sizes(project):
    project.write(entry("y = x.reshape(x.shape[0], 2, 2).mean(0)"))
    traced = project.annotate(nodes={"n": BATCH}).passes()
    assert [len(tick.inputs["x"]) for tick in traced.runs("size")] == [4, 1]


@pytest.mark.parametrize("body", ["y = x.reshape(3, 2, 2)", "y = x / int(str(x.numel()))"])
def test_a_frozen_size_is_refused_at_its_line(project, body):
    project.write(entry(body))
    assert project.annotate(nodes={"n": BATCH}).node.refusals[0].where.text.strip() == body


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def run(): pass", "no node finished a tick"),
        ("def run(): 1 / 0", "user.py:2: the entry `user:run` raised ZeroDivisionError"),
        ("def run(): raise SystemExit", r"called sys.exit\(\)"),
    ],
)
def test_an_entry_that_fails_is_explained(project, source, message):
    project.write(source)
    with pytest.raises(TraceError, match=message):
        project.annotate()


def test_what_comes_before_an_entrys_own_start_does_not_count(project):
    project.write("""
        import leapp_build as leapp

        def step(node, size, gain):
            x = annotate.input_tensors(node, {"x": torch.randn(size)})
            annotate.output_tensors(node, {"y": x * gain})

        def run():
            for tick in range(12):
                step("n", 7, tick)
                step("warm_up", 1, 1)
            leapp.start("arm")
            for _ in range(3):
                step("n", 2, 0.5)
            leapp.stop()
    """)
    traced = project.annotate().passes()
    assert [(node.name, node.inputs[0].shape) for node in traced.pipeline.nodes] == [("n", (2,))]
    assert len(traced.runs("probe")) == 3


def test_a_bare_list_of_axes_reaches_each_input_that_has_them(project):
    project.write("""
        def run():
            for _ in range(2):
                shapes = {"x": (3, 4), "bias": (3, 1), "rows": (5, 4), "gain": ()}
                x, bias, rows, gain = annotate.input_tensors("n", {k: torch.randn(v) for k, v in shapes.items()})
                annotate.output_tensors("n", {"y": (x + bias) * rows.mean(0) * gain})
    """)
    traced = project.annotate(nodes={"n": NodeOptions(input_axes={0: Dim("axis0")})}).passes()
    names = [[dim.name for dim in port.dynamic.values()] for port in traced.node.inputs]
    assert names == [["axis0"], ["axis0"], ["rows_axis0"], []]
    assert traced.runs("size")


def test_code_that_a_prebuilt_file_stands_for_keeps_its_unused_inputs(project):
    project.write(entry("annotate.input_tensors('n', {'spare': torch.ones(1)}); y = -x"))
    assert project.annotate().node.pruned == ("spare",)
    assert project.annotate(shared=NodeOptions(model_path="m.onnx")).node.pruned == ()
