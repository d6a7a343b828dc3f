import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from leapp_build.backends.prebuilt import Prebuilt
from leapp_build.errors import ExportError, TraceError
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import Input, NodeOptions, State
from leapp_build.ir.target import Target


def write_onnx(signature, body):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(f"{header} model {signature} {{ {body} }}"), "m.onnx")


def test_ports_come_from_the_file_and_samples_from_running_it(project):
    write_onnx("(float[N, 4] obs) => (float[N, 4] action)", "action = Neg(obs)")
    traced = project.declare(prebuilt="m.onnx", inputs=[], outputs=[])
    assert (traced.node.inputs, traced.node.outputs) == (
        (Port("obs", "float32", (1, 4)),),
        (Port("action", "float32", (1, 4)),),
    )
    assert not traced.files.graph.exists()
    tick = traced.runs("trace")[0]
    np.testing.assert_array_equal(tick.outputs["action"], -tick.inputs["obs"])
    assert not traced.validate(Prebuilt(), model_path="m.onnx").failures


def test_declared_names_state_and_dynamic_axes_apply_to_the_file(project):
    write_onnx(
        "(float[N, 4] h_in, float[N, 4] obs) => (float[N, 4] h_out, float[N, 4] action)",
        "h_out = Add(obs, h_in) action = Neg(h_in)",
    )
    options = NodeOptions({"x": {0: Dim("batch")}, "h": {0: Dim("batch")}})
    traced = project.declare(prebuilt="m.onnx", inputs=[Input("x")], state=(State("h", initial=3),), options=options)
    assert [(port.name, port.dynamic) for port in traced.node.outputs] == [(name, {0: Dim("batch")}) for name in "hy"]
    first, second, *_ = traced.runs("trace")
    np.testing.assert_array_equal(second.outputs["y"], -(first.inputs["x"] + 3))
    assert not traced.validate(Prebuilt(), model_path="m.onnx").failures


def test_a_torchscript_file_runs_on_its_declared_ports(project):
    torch.jit.script(torch.nn.Linear(4, 2)).save("m.pt")
    assert project.declare(prebuilt="m.pt").node.outputs == (Port("y", "float32", (2,)),)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": [Input("x", (5,))]}, r"fails on `x` float32 \[5\]"),
        ({"outputs": ["y", "z"]}, "the outputs of m.onnx are `y`, but"),
    ],
)
def test_ports_that_do_not_fit_the_file_are_explained(project, keys, message):
    write_onnx("(float[4] x) => (float[4] y)", "y = Neg(x)")
    with pytest.raises(TraceError, match=message):
        project.declare(prebuilt="m.onnx", **keys)


def test_other_values_fail_a_declared_node_and_warn_for_an_annotated_placeholder(project):
    write_onnx("(float[4] x) => (float[4] y)", "y = Neg(x)")
    project.write("""
        def run():
            for _ in range(2):
                annotate.output_tensors("n", {"y": annotate.input_tensors("n", {"x": torch.randn(4)}) * 2})
    """)
    assert not project.declare(entry="torch:neg").validate(Prebuilt(), model_path="m.onnx").failures
    assert project.declare(entry="torch:tanh").validate(Prebuilt(), model_path="m.onnx").failures
    verdict = project.annotate().validate(Prebuilt(), model_path="m.onnx")
    assert (verdict.failures, [note.level for note in verdict.notes]) == ((), ["warning"])


def test_a_placeholder_without_a_file_is_not_validated(project):
    verdict = project.declare(entry="torch:neg").validate(Prebuilt())
    assert (verdict.checks, verdict.failures, len(verdict.notes)) == ((), (), 1)


def test_a_passing_onnx_model_is_validated_without_torch(project):
    write_onnx("(float[4] x) => (float[4] y)", "y = Tanh(x)")
    folder = project.declare(entry="torch:tanh").folder
    script = f"""
import sys
from dataclasses import replace
from pathlib import Path
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.ir.files import Part, TraceFiles
from leapp_build.ir.graph import Graph
from leapp_build.ir.pipeline import Node
from leapp_build.ir.verdict import Tolerances
from leapp_build.validate.node import validate_node
files = TraceFiles.under(Path({folder.name!r}), 0)
job = ExportJob(Graph.load(files.graph))
part = Part(Node("n", job.graph.inputs, job.graph.outputs), files, job.model("onnx", "m.onnx"), Path())
verdict = validate_node(part, find_backend("onnx"), job, Tolerances())
print(len(verdict.checks), len(verdict.failures), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["4", "0", "False"]


@pytest.mark.parametrize(
    ("before", "after", "hint"),
    [
        ("h_in", "h_out", "state: {h: {}}"),
        ("hidden", "next_hidden", "feedback: node/next_hidden"),
        ("x_in", "x_out", ""),
    ],
)
def test_state_that_nothing_feeds_is_named(project, before, after, hint):
    write_onnx(f"(float[4] {before}) => (float[4] {after})", f"{after} = Neg({before})")
    notes = project.declare(prebuilt="m.onnx", inputs=[], outputs=[]).node.notes
    assert [hint in note.hint for note in notes] == [True] * bool(hint)


def test_random_operators_are_named(project):
    write_onnx("(float[4] x) => (float[4] y)", "noise = RandomNormalLike(x) y = Add(x, noise)")
    model = project.declare(prebuilt="m.onnx").export(Prebuilt(), model_path="m.onnx")[0].model
    assert not model.repeatable
    assert "draws random numbers (`RandomNormalLike`)" in model.notes[0].message


def test_a_model_that_the_target_cannot_load_is_refused(project):
    write_onnx("(float[4] x) => (float[4] y)", "y = Neg(x)")
    job = project.declare(prebuilt="m.onnx").export(Prebuilt(), model_path="m.onnx")[1]
    Prebuilt().bind(replace(job, target=Target(onnxruntime="1.14")), project.folder(), {}, "node", project.folder())
    with pytest.raises(ExportError, match=r"has opset 17, but the target, ONNX Runtime 1\.10, reads at most 15"):
        Prebuilt().bind(replace(job, target=Target(onnxruntime="1.10")), project.folder(), {}, "node", project.folder())


def test_code_that_calls_a_session_is_told_of_prebuilt_nodes(project):
    write_onnx("(float[4] x) => (float[4] y)", "y = Neg(x)")
    project.write("""
        import onnxruntime
        session = onnxruntime.InferenceSession("m.onnx")

        def act(x: np.ndarray):
            return session.run(None, {"x": x})[0]
    """)
    assert "make it a prebuilt node" in project.declare(entry="user:act").node.refusals[0].hint
