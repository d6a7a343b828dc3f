"""Faults that show only at the edges, and differences there that are nobody's fault."""

from dataclasses import replace

import onnx
import pytest

from leapp_build.backends.registry import find_backend
from leapp_build.ir.recipe import Input, NodeOptions, State
from leapp_build.ir.samples import load_samples
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.validate.node import validate_node
from leapp_build.validate.tolerances import for_node
from tests.declared.projects import Eager, swapping
from tests.support import Project

X, MASK = Input("x", (64,)), Input("mask", (64,), "bool")


def retargeting(old, new):
    return Eager(lambda op: replace(op, target=new) if op.target == old else op)


def titles(traced):
    return [run.title for run in load_samples(traced.files.samples, edges=True)]


@pytest.mark.parametrize(
    ("line", "backend", "title"),
    [
        ("y = torch.maximum(x, x.flip(0))", retargeting("aten.maximum.default", "aten.fmax.default"), "NaN in each"),
        ("y = x.isnan()", swapping("isnan", "aten.isinf.default"), "NaN in each"),
        ("y = x.isposinf()", swapping("isposinf", "aten.isinf.default"), "minus infinity"),
        ("y = x >= 0", retargeting("aten.ge.Scalar", "aten.gt.Scalar"), "zeros"),
        ("y = (x >= x.flip(0)) & (x != 0)", retargeting("aten.ge.Tensor", "aten.gt.Tensor"), "ties"),
        ("y = mask.sum().clamp_min(1)", swapping("clamp_min", "aten.clone.default"), "masks all false"),
    ],
)
def test_a_fault_at_an_edge_fails_at_its_line(project, line, backend, title):
    project.write(f"def f(x, mask):\n    {line}\n    return y")
    traced = project.declare(entry="user:f", inputs=[X, MASK]).passes()
    (failure,) = traced.validate(backend).failures
    assert f"on the probe with {title}" in failure.message and failure.where.text.strip() == line


def test_a_counter_is_probed_far_along(project):
    project.write("def f(x, step): return step.double().long() % 2, step + 1")
    traced = project.declare(entry="user:f", state=(State("step", (1,), "int64"),), outputs=["y", "step"]).passes()
    narrow = Eager(lambda op: op.map_leaves(lambda x: replace(x, name="float32") if "float64" in repr(x) else x))
    assert "`step` at 1,099," in traced.validate(narrow).failures[0].message


def test_an_annotated_entry_is_held_to_its_graph_and_never_sees_a_nan(project):
    project.write("""
        def run():
            for _ in range(3):
                x = annotate.input_tensors("node", {"x": torch.randn(4)})
                annotate.output_tensors("node", {"y": (y := torch.maximum(x, x.flip(0)))})
                if y.isnan().any():
                    open("simulator_saw_nan", "w").close()
    """)
    failures = project.annotate().passes().validate(retargeting("aten.maximum.default", "aten.fmax.default")).failures
    assert "expected NaN" in failures[0].message and not (project.root / "simulator_saw_nan").exists()


def test_what_the_code_or_a_range_rules_out_is_not_probed(project):
    project.write("def f(x):\n    assert not x.isnan().any()\n    return torch.maximum(x, x.flip(0))")
    traced = project.declare(entry="user:f", inputs=[replace(X, range=(1, 2))])
    assert titles(traced) == ["ties"]
    assert not traced.validate(retargeting("aten.maximum.default", "aten.fmax.default")).failures
    assert not titles(project.declare(entry="torch:neg", options=NodeOptions(probes=0)))


def test_a_number_that_sets_a_size_stays_small(project):
    project.write("def f(n): return torch.arange(n[0] + 1).sum()")
    assert titles(project.declare(entry="user:f", inputs=[Input("n", (1,), "int64")])) == ["zeros"]


def test_a_probe_on_which_the_python_gives_nan_is_compared_too(project):
    project.write("def f(x): return (50 - x.abs()).sqrt()")
    assert "inputs on which `y` is NaN" in titles(project.declare(entry="user:f").passes())


def test_what_torch_leaves_open_is_a_warning_at_its_line(project):
    line, reason = "y = x.topk(5).indices", "which of several equal values"
    project.write(f"def f(x):\n    {line}\n    return y + 1")
    verdict = project.declare(entry="user:f", inputs=[X]).validate(find_backend("onnx"))
    (warning,) = verdict.notes
    assert not verdict.failures and reason in warning.details and warning.where.text.strip() == line


def test_rounding_that_a_tie_magnifies_is_a_warning(project):
    project.write("def f(x): return x * 0.7 >= x.flip(0) * 0.3 / 0.3 * 0.7")
    traced = project.declare(entry="user:f", inputs=[X])

    def rounds_up(op):
        return replace(op, args=(op.args[0], 0.2999999)) if op.target == "aten.div.Tensor" else op

    verdict = traced.validate(Eager(rounds_up))
    assert not verdict.failures and "only magnifies their rounding" in verdict.notes[0].details


def test_a_prebuilt_model_that_hides_nan_builds_with_a_warning_at_its_node(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> guard (float[4] x) => (float[4] y) {
            zero = Constant <value = float {0}> ()
            positive = Greater (x, zero)
            y = Where (positive, x, zero)
        }
    """)
    keys = "backend: none, backend_params: {model_path: m.onnx}, inputs: {x: {shape: [4]}}, outputs: [y]"
    nodes = f"      alone: {{{keys}}}\n      coded: {{entry: 'torch:relu', {keys}}}"
    project = Project(tmp_path, {"leapp.yaml": f"version: 1\npipelines:\n  robot:\n    nodes:\n{nodes}"})
    onnx.save(model, tmp_path / "m.onnx")
    told = project.leapp("build")
    assert told.returncode == 0, told.stderr
    assert "gives ordinary numbers when its inputs are NaN" in told.stderr and "leapp.yaml:5" in told.stderr
    assert "expected NaN" in told.stderr and "leapp.yaml:6" in told.stderr


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_default_tolerances_follow_the_dtype(project, dtype):
    project.write(f"""
        net = nn.Sequential(nn.Linear(64, 64), nn.ELU(), nn.LayerNorm(64), nn.Linear(64, 32)).to(torch.{dtype})
        def f(x): return net(x.to(torch.{dtype})).float(), x * 2
    """)
    backend, traced = find_backend("onnx"), project.declare(entry="user:f", inputs=[X], outputs=["y", "z"])
    part, job = traced.export(backend)
    fitted = for_node(Tolerances(), part)
    assert not validate_node(part, backend, job, fitted).failures
    assert (fitted.of("z").rtol, fitted.of("z").atol) == (1e-3, 1e-5)
    assert for_node(Tolerances(Tolerance.given(rtol=1e-3)), part).of("y").rtol == 1e-3
    assert traced.validate(swapping("elu", "aten.relu.default"), fitted).failures
