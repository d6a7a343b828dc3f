import pytest

from leapp_build.errors import UsageError
from leapp_build.ir.target import Target
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.manifest.settings import settings_for


@pytest.fixture
def annotated(load):
    def annotated(defaults="", pipeline="", node="", **code):
        text = f"defaults: {{{defaults}}}\npipelines: {{p: {{entry: 'm:f', nodes: {{n: {{{node}}}}}, {pipeline}}}}}"
        return settings_for(load(text).pipelines["p"], "n", **code)

    return annotated


def test_the_node_beats_the_pipeline_beats_the_code_beats_defaults(annotated):
    default, pipeline, node = "backend: pt2", "backend: jit-trace", "backend: onnx"
    assert annotated(default, pipeline, node, export_with="jit").backend == "onnx-dynamo"
    assert annotated(default, pipeline, export_with="jit").backend == "jit-trace"
    assert annotated(default, export_with="jit").backend == "jit-script"
    assert annotated(default).backend == "exported-program"
    assert annotated().backend == "none"
    assert annotated(default, code_params={"model_path": "a.onnx"}).backend == "none"


def test_a_declared_node_gets_onnx_and_only_its_own_backends_parameters(load):
    pipeline = load("""
        defaults: {backend_params: {opset_version: 17, strict: true}}
        pipelines:
          p:
            nodes:
              a: {entry: 'm:f', outputs: [y]}
              b: {entry: 'm:f', outputs: [y], backend: pt2}
    """).pipelines["p"]  # fmt: skip
    a, b = (settings_for(pipeline, name) for name in "ab")
    assert (a.backend, a.params, b.params) == ("onnx-dynamo", {"opset_version": 17}, {"strict": True})


def test_an_inherited_parameter_that_no_node_takes_is_an_error(errors):
    (found,) = errors("""
        defaults: {backend: jit, backend_params: {opset_version: 17}}
        pipelines: {p: {nodes: {a: {entry: 'm:f', outputs: [y]}}}}
    """)
    assert found.message == "`opset_version` is not a parameter of the `jit-script` backend"


def test_parameters_merge_by_key(annotated):
    found = annotated(
        "backend_params: {opset_version: 13, report: true, verify: true}",
        node="backend_params: {verify: off}",
        export_with="onnx",
        code_params={"opset_version": 17, "verify": True},
    )
    assert (found.params, found.notes) == ({"opset_version": 17, "report": True, "verify": False}, ())


def test_a_wrong_parameter_in_code_is_a_warning_unless_leapp_yaml_changed_the_backend(annotated):
    code = {"export_with": "onnx", "code_params": {"opset_version": 17, "opset": 1, "strict": True}}
    misspelt, misplaced = annotated(**code).notes
    assert (misspelt.level, misspelt.hint) == ("warning", "did you mean `opset_version`?")
    assert "`exported-program`" in misplaced.hint
    overridden = annotated(node="backend: jit", **code)
    assert (overridden.params, len(overridden.notes)) == ({}, 1)


def test_the_other_settings_merge(annotated):
    found = annotated(
        "validation: {rtol: 0.5, outputs: {y: {atol: 3}}}, target: isaac-ros, deps: [b], env: B",
        "validation: {strict: false, atol: 1}",
        "validation: {atol: 2, outputs: {z: {rtol: 0}}}, target: {onnxruntime: 1.20}, deps: [a, b], env: [A]",
    )
    assert found.tolerances == Tolerances(Tolerance(0.5, 2), {"y": Tolerance(0.5, 3), "z": Tolerance(0, 2)})
    assert (found.strict, found.deps, found.env) == (False, ("a", "b"), ("A", "B"))
    assert found.target == Target("isaac-ros", "1.20")
    assert annotated("target: isaac-ros", "target: null").target == Target()


def test_the_narrowest_level_says_how_many_gpus_a_node_needs(load):
    text = "defaults: {gpus: 2}\npipelines: {p: {entry: 'a:b', nodes: {half: {gpus: 0.5}, none: {gpus: %s}}}}"
    config = load(text % 0).pipelines["p"]
    assert [settings_for(config, node).gpus for node in ("half", "none", "other")] == [0.5, 0, 2]
    with pytest.raises(UsageError, match="whole number"):
        load(text % 1.5)
