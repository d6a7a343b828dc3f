import argparse
import json
import re

import pytest

import leapp_build
from leapp_build.cli import inspect as command
from leapp_build.errors import BundleError, Location, UsageError
from leapp_build.ir.graph import Graph, Op, Origin, Ref, Value, Weight
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Dim, Port
from leapp_build.tools.inspect.facts import Inspection, describe_graph, describe_node

HOSTILE = 'a"]) --> <b>`x`\x1b[2J\nend'
SPEC = """
models:
  policy:
    inputs:
    - {name: obs, dtype: float32, shape: [1, 3], kind: state/joint/position, element_names: [[hip, knee, ankle]]}
    - {name: h_in, dtype: float32, shape: [2]}
    outputs: [{name: action, dtype: float32, shape: [3]}, {name: h_out, dtype: float32, shape: [2]}]
    parameters: {model_path: policy.onnx, backend: onnx, opset_version: 17}
  motor:
    inputs: [{name: action, dtype: float32, shape: [3]}]
    outputs: [{name: torque, dtype: float32, shape: [3]}]
    parameters: {model_path: null}
pipeline:
  data_flow: {policy/action: [motor/action]}
  feedback_flow: {policy/h_out: [policy/h_in]}
  inputs: {policy: [obs]}
  outputs: {motor: [torque]}
  configs: {frequency: 50}
"""


def node(name="obs"):
    shape = Value("float32", ("batch", 1200))
    graph = Graph(
        (Port(name, "float32", (1, 4), {0: Dim("batch", 1, 8)}),),
        (Weight("actor.weight", "float32", (1200, 4)), Weight("constant_0", "float64", (2,), named=False)),
        (
            Op("aten.linear.default", (Ref(0), Ref(1)), {}, (shape,)),
            Op("aten.odd.default", (Ref(3),), {"fill": -float("inf")}, (shape,)),
        ),
        (Port("action", "float32", (1, 1200)),),
        (Ref(4),),
    )
    origins = (Origin(Location("gait.py", 7), "actor", ("Linear",)), Origin(Location("gait.py", 9)))
    described = describe_node(Node("policy", graph.inputs, graph.outputs), "jit-script")
    return Inspection(described | describe_graph(graph, origins, ["aten.odd.default"]))


def test_text_gives_ports_counts_places_and_what_cannot_be_lowered():
    lines = [" ".join(line.split()) for line in str(node()).splitlines()]
    assert lines[0] == "policy: jit-script, 2 operations, 4,800 parameters, 18.8 KiB"
    assert "obs float32 [batch, 4] batch in 1..8" in lines
    assert "%0 float32 [batch, 1200] gait.py:7 actor aten.linear(obs, actor.weight)" in lines
    assert lines[-2:] == ["The `jit-script` backend cannot lower", "aten.odd.default gait.py:9"]


def test_json_is_strict_and_follows_values_by_name():
    data = json.loads(node().to_json(), parse_constant=pytest.fail)
    first, second = data["operations"]
    assert (first["inputs"], first["module"], first["source"]) == (["obs", "actor.weight"], "actor", "gait.py:7")
    assert (second["inputs"], second["kwargs"], data["results"]) == (["%0"], {"fill": "-inf"}, {"action": "%1"})
    assert (data["parameters"], data["weight_bytes"]) == (4800, 4800 * 4 + 16)


def test_mermaid_has_the_flow_and_names_stay_text():
    chart = node(HOSTILE).to_mermaid()
    bare = [re.sub(r'"[^"]*"', "L", line).strip() for line in chart.splitlines()]
    assert bare[:-1] == [
        *("flowchart TD", "in0([L])", "op0[L]", "in0 --> op0", "op1[L]:::unsupported"),
        *("op0 -->|L| op1", "out0([L])", "op1 --> out0"),
    ]
    assert not re.search("<b>|`|\x1b", chart)
    assert "\x1b" not in str(node(HOSTILE))


def test_a_bundle_is_described_without_its_models(tmp_path):
    (spec := tmp_path / "walk/walk.yaml").parent.mkdir()
    spec.write_text(SPEC, encoding="utf-8")
    found = leapp_build.inspect(spec)
    assert "policy: onnx, opset 17, policy.onnx (missing)" in str(found)
    assert "state/joint/position  element_names=[[hip, knee, ankle]]" in str(found)
    assert found.data["edges"][1] == {"from": "policy/h_out", "to": "policy/h_in", "feedback": True}
    assert (found.data["inputs"], found.data["outputs"]) == (["policy/obs"], ["motor/torque"])
    assert 'node0 -.->|"h_out to h_in<br/>float32 [2]"| node0' in found.to_mermaid()
    (spec.parent / "policy.onnx").write_bytes(bytes(2048))
    assert "policy.onnx (2.0 KiB)" in str(leapp_build.inspect(spec.parent))
    with pytest.raises(UsageError, match="--meta is for a project's nodes"):
        leapp_build.inspect(spec, meta=True)
    with pytest.raises(BundleError, match=r"absent\.yaml"):
        leapp_build.inspect(tmp_path / "absent.yaml")


def test_wrong_targets_get_a_suggestion_before_anything_runs(tmp_path):
    nodes = "{policy: {entry: 'a:b', inputs: {x: {shape: [1]}}, outputs: [y]}}"
    manifest = f"version: 1\npipelines:\n  walk: {{nodes: {nodes}}}\n  script: {{entry: 'a:b'}}\n"
    (tmp_path / "leapp.yaml").write_text(manifest, encoding="utf-8")
    for target, hint in (("wakl/policy", "`walk`"), ("walk/polcy", "`policy`"), ("script/a", "declare the node")):
        with pytest.raises(UsageError, match=hint):
            leapp_build.inspect(target, project=tmp_path, meta=True)


@pytest.mark.parametrize(
    ("options", "start"),
    [([], "walk: 2 nodes"), (["--json"], "{"), (["--format", "json"], "{"), (["--mermaid"], "flowchart LR")],
)
def test_the_command_prints_the_format_that_was_asked_for(options, start, tmp_path, capsys):
    (tmp_path / "walk.yaml").write_text(SPEC, encoding="utf-8")
    command.add_arguments(parser := argparse.ArgumentParser())
    assert command.run(parser.parse_args([str(tmp_path / "walk.yaml"), *options])) == 0
    assert capsys.readouterr().out.splitlines()[0] == start
