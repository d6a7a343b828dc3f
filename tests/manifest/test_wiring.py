import pytest

from leapp_build.errors import ManifestError
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.manifest.settings import settings_for
from leapp_build.manifest.wiring import compose

DECLARED = """
pipelines:
  p:
    frequency: 50
    nodes:
      b:
        entry: m:f
        inputs: {x: {from: a/y}, unused: {from: a/spare, kind: kd}}
        outputs: {z: {element_names: [i, j]}}
      a:
        entry: m:f
        inputs: {last: {shape: [2], feedback: b/z}}
        state: {h: {shape: [2], kind: memory}}
        outputs: [y, spare, h]
"""
STATE = Edge(Endpoint("a", "h"), Endpoint("a", "h"), feedback=True)


def ports(*names):
    return tuple(name if isinstance(name, Port) else Port(name, "float32", (2,)) for name in names)


def declared(load, y="y", z="z"):
    a = Node("a", ports("last", "h"), ports(y, "spare", "h"))
    b = Node("b", ports("x"), ports(z), pruned=("unused",))
    return compose(load(DECLARED).pipelines["p"], [Pipeline("b", (b,), (), ()), Pipeline("a", (a,), (STATE,), ())])


def annotated(load, text):
    labelled = Port("x", "float32", (2,), semantics={"kind": "kp", "element_names": [["a", "b"]], "source": "s"})
    node = Node("policy", (labelled,), ports("action"), export_with="jit", pruned=("unused",))
    trace = Pipeline("script", (node,), (), (Endpoint("policy", "action"),), {"frequency": 10, "robot": "g1"})
    return compose(load(f"pipelines: {{p: {{entry: 'm:f', {text}}}}}").pipelines["p"], [trace])


def test_declared_nodes_are_joined(load):
    pipeline = declared(load)
    assert (pipeline.name, pipeline.configs) == ("p", {"frequency": 50})
    assert [node.name for node in pipeline.nodes] == ["a", "b"]
    assert set(pipeline.edges) == {
        STATE,
        Edge(Endpoint("a", "y"), Endpoint("b", "x")),
        Edge(Endpoint("b", "z"), Endpoint("a", "last"), feedback=True),
    }
    assert list(map(str, pipeline.outputs)) == ["a/spare", "b/z"]
    a, b = pipeline.nodes
    assert a.inputs[1].semantics == a.outputs[2].semantics == {"kind": "memory"}
    assert b.outputs[0].semantics == {"element_names": [["i", "j"]]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"z": Port("z", "int64", (2,))}, r"yaml:11:18: `a/last` takes float32 \[2\], but `b/z` gives int64 \[2\]"),
        ({"z": Port("z", "float32", (3,))}, r"yaml:8:19: `z`: `element_names` has 2 names"),
        ({"y": Port("y", "float32", (2,), {0: Dim("n")})}, r"add `dynamic_axes: \{x: \{0: n\}\}` to `b`"),
    ],
)
def test_what_only_a_trace_shows(load, change, words):
    with pytest.raises(ManifestError, match=words):
        declared(load, **change)


def test_leapp_yaml_overrides_what_the_code_says(load):
    pipeline = annotated(load, "frequency: 50, nodes: {policy: {inputs: {x: {axes: [{names: [c, d]}]}, unused: }}}")
    assert (pipeline.name, pipeline.configs) == ("p", {"frequency": 50, "robot": "g1"})
    assert pipeline.nodes[0].inputs[0].semantics == {"kind": "kp", "axes": [{"names": ["c", "d"]}], "source": "s"}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("nodes: {polcy: {backend: onnx}}", "did you mean `policy`?"),
        ("nodes: {policy: {outputs: {acton: {kind: kp}}}}", "did you mean `action`?"),
        ("nodes: {policy: {dynamic_axes: {xx: [0]}}}", "did you mean `x`?"),
        ("validation: {outputs: {acton: {atol: 1}}}", "did you mean `action`?"),
        ("nodes: {policy: {backend_params: {opset_version: 17}}}", "it is a parameter of `onnx-dynamo`"),
    ],
)
def test_names_that_the_code_does_not_have(load, text, hint):
    with pytest.raises(ManifestError) as caught:
        annotated(load, text)
    (found,) = caught.value.diagnostics
    assert found.hint.startswith(hint)
    assert found.where.column


@pytest.mark.parametrize("default", ["backend_params: {opset_version: 17}", "validation: {outputs: {q: {atol: 1}}}"])
def test_a_default_that_the_only_entry_does_not_take(load, default):
    trace = Pipeline("script", (Node("policy", ports("x"), ports("action"), export_with="jit"),), (), ())
    text = f"defaults: {{{default}}}\npipelines:\n  p: {{entry: 'm:f'}}\n"
    with pytest.raises(ManifestError, match=r"yaml:1:.*(`opset_version`|`q`)"):
        compose(load(text).pipelines["p"], [trace])
    taker = "  other: {nodes: {n: {entry: 'm:f', inputs: {x: {shape: [1]}}, outputs: [q]}}}"
    assert compose(load(text + taker).pipelines["p"], [trace]).nodes


def test_with_several_entries_a_node_that_ignores_a_default_warns(load):
    text = "defaults: {backend_params: {opset_version: 17}}\npipelines: {p: {entry: 'm:f'}, q: {entry: 'm:g'}}"
    pipeline = load(text).pipelines["p"]
    assert "default is ignored" in settings_for(pipeline, "n", "jit").notes[0].message
    assert not settings_for(pipeline, "n", "onnx").notes


def test_the_trace_is_told_of_bare_axes_and_prebuilt_files(load):
    nodes = "{a: {dynamic_axes: [0]}, b: {backend_params: {model_path: m.onnx}}}"
    options = load(f"pipelines: {{p: {{entry: 'm:f', nodes: {nodes}}}}}").pipelines["p"].recipe.nodes
    assert (options["a"].input_axes, options["b"].model_path) == ({0: Dim("axis0")}, "m.onnx")
    assert annotated(load, "nodes: {policy: {dynamic_axes: [0]}}").nodes
