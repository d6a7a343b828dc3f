import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from leapp_build.bundle.assemble import assemble
from leapp_build.bundle.link import assemble_linked, check_linked
from leapp_build.errors import BundleError
from leapp_build.ir.files import Model, Part, TraceFiles
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.samples import Run, Tick, save_samples
from leapp_build.ir.target import Target
from leapp_build.ir.tensors import save_tensors
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.spec import read_spec

GAIN = """<domain: "local", opset_import: ["": {opset}]> Act (v) => (r) {{ r = {op}(v) }}"""


class Project:
    """ONNX nodes written by hand. Every port is float32 [2], and each node has a weight named `w`."""

    def __init__(self, root):
        self.root, self.parts, self.edges = root, {}, []
        (root / "bundle").mkdir()

    def add(
        self, name, inputs, outputs, body, *, opset=18, w=2, act=None, apart=False, dim=None, initial=(), **meaning
    ):
        def signature(names):
            return ", ".join(f"float[{dim.name if dim else 2}] {each}" for each in names.split())

        header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
        function = GAIN.format(opset=opset, op=act) if act else ""
        model = parser.parse_model(
            f"{header} g ({signature(inputs)}) => ({signature(outputs)}) {{ {body} }} {function}"
        )
        model.graph.initializer.append(numpy_helper.from_array(np.full(np.shape(w), w, np.float32), "w"))
        files = (f"{name}.onnx", f"{name}.onnx.data")[: 1 + apart]
        onnx.save(
            model, self.root / "bundle" / files[0], save_as_external_data=apart, location=files[-1], size_threshold=0
        )

        def ports(names):
            return tuple(
                Port(each, "float32", (2,), {0: dim} if dim else {}, meaning.get(each, {})) for each in names.split()
            )

        node, trace = Node(name, ports(inputs), ports(outputs)), TraceFiles.under(self.root, len(self.parts))
        draw = np.random.default_rng(0).standard_normal
        ticks = [Tick({port.name: draw(2, np.float32) for port in node.inputs}, {}) for _ in range(3)]
        save_samples([Run("trace", ticks)], trace.samples)
        save_tensors({port: np.full(2, value, np.float32) for port, value in dict(initial).items()}, trace.initial)
        names = ({each: each for each in side.split()} for side in (inputs, outputs))
        self.parts[name] = Part(node, trace, Model("onnx", files, *names), self.root / "bundle")

    def wire(self, *edges):
        for edge in edges:
            source, arrow, target = edge.split()
            self.edges.append(Edge(Endpoint(*source.split("/")), Endpoint(*target.split("/")), arrow == "~>"))

    @property
    def pipeline(self):
        return Pipeline(
            "bot", tuple(part.node for part in self.parts.values()), tuple(self.edges), (), {"frequency": 50}
        )

    def link(self, folder="linked"):
        assemble_linked(self.pipeline, self.parts, self.root / folder, target=Target())
        onnx.checker.check_model(self.root / folder / "bot.onnx", full_check=True)
        return self.root / folder / "bot.yaml"

    def check(self, linked):
        assemble(self.pipeline, self.parts, self.root / "bundle", target=Target())
        return check_linked(self.root / "bundle/bot.yaml", linked, self.pipeline, self.parts, {})

    def linked_and_checked(self):
        verdict = self.check(linked := self.link())
        assert verdict.checks
        assert not verdict.failures
        return linked


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def loop(project):
    joints = {"kind": "state/joint/position", "element_names": [["hip", "knee"]]}
    project.add("observe", "q last", "obs", "t = Mul(q, w) obs = Add(t, last)", initial={"last": 1}, q=joints)
    project.add(
        "policy",
        "obs h_in",
        "action h_out",
        "t = Mul(obs, w) action = Sub(t, h_in) h_out = Identity(obs)",
        w=0.5,
        initial={"h_in": 3},
    )
    project.add("actuate", "action", "target", "target = Add(action, w)", target={"kind": "target/joint/position"})
    project.wire("observe/obs -> policy/obs", "policy/action -> actuate/action")
    project.wire("policy/action ~> observe/last", "policy/h_out ~> policy/h_in")
    return project


def run(spec, **inputs):
    results = spec.run_policy({f"bot/{name}": np.array(value, np.float32) for name, value in inputs.items()})
    return {key.removeprefix("bot/"): value.tolist() for key, value in results.items()}


def test_state_stays_as_ports_and_semantics_carry_over(loop):
    linked = loop.linked_and_checked()
    spec = read_spec(linked)
    (node,) = spec.pipeline.nodes
    graph = onnx.load(linked.with_suffix(".onnx")).graph
    assert [port.name for port in node.inputs] == [each.name for each in graph.input] == ["q", "last", "h_in"]
    assert [port.name for port in node.outputs] == [each.name for each in graph.output] == ["action", "h_out", "target"]
    assert node.inputs[0].semantics["element_names"] == [["hip", "knee"]]
    assert node.outputs[2].semantics["kind"] == "target/joint/position"
    assert spec.pipeline.configs == {"frequency": 50}
    robot = InferenceManager(linked)
    assert [run(robot, q=[1, 2]), run(robot, q=[0, 0])] == [{"target": [0.5, 1.5]}, {"target": [-1.75, -3.25]}]


def test_linking_twice_gives_the_same_bytes(loop):
    first, second = (loop.link(folder).parent for folder in ("a", "b"))
    assert {each.name: each.read_bytes() for each in first.iterdir()} == {
        each.name: each.read_bytes() for each in second.iterdir()
    }


def test_a_wrong_model_or_start_fails_the_check(loop):
    linked = loop.link()
    shutil.copytree(linked.parent, other := loop.root / "other")
    start = {"bot/last": np.ones(2, np.float32), "bot/h_in": np.zeros(2, np.float32)}
    save_tensors(start, other / "bot_initial_values.safetensors")
    assert "on tick 1 in closed loop" in loop.check(other / "bot.yaml").failures[0].message
    model = onnx.load(linked.with_suffix(".onnx"))
    next(node for node in model.graph.node if node.op_type == "Sub").op_type = "Add"
    onnx.save(model, linked.with_suffix(".onnx"))
    assert "`action` is off by" in loop.check(linked).failures[0].message


def test_clashing_ports_weights_and_functions_stay_apart(project):
    project.add("left", "x", "y", "t = Mul(x, w) y = local.Act(t)", act="Neg")
    project.add("right", "x left_x", "y", "t = Mul(x, w) u = local.Act(t) y = Add(u, left_x)", w=3, act="Abs")
    linked = project.linked_and_checked()
    assert len(onnx.load(linked.with_suffix(".onnx")).functions) == 2
    results = run(InferenceManager(linked), left_x_2=[1, -1], right_x=[-1, 2], left_x=[10, 10])
    assert results == {"left_y": [-2, 2], "right_y": [13, 16]}


def test_older_opsets_rise_to_the_newest(project):
    old = "t = Unsqueeze<axes=[0]>(x) u = ReduceSum<axes=[0], keepdims=0>(t) y = Mul(u, w)"
    project.add("old", "x", "y", old, opset=11)
    project.add("middle", "y", "z", "z = local.Act(y)", opset=18, act="Neg")
    project.add("new", "z", "out", "out = Add(z, w)", opset=20)
    project.wire("old/y -> middle/y", "middle/z -> new/z")
    linked = project.linked_and_checked()
    assert read_spec(linked).models["bot"].parameters["opset_version"] == 20
    assert run(InferenceManager(linked), x=[1, 2]) == {"out": [0, -2]}


def test_a_subgraph_reads_the_value_that_another_node_gives(project):
    branches = "then_branch = a () => (float[2] r) { r = Mul(y, w) }, else_branch = b () => (float[2] s) { s = Neg(y) }"
    project.add("first", "x", "y", "r = Add(x, w) y = Identity(r)")
    project.add("second", "y", "z", f"m = ReduceMax<keepdims=0>(y) c = Greater(m, w) z = If(c) <{branches}>")
    project.wire("first/y -> second/y")
    robot = InferenceManager(project.linked_and_checked())
    assert [run(robot, x=[1, 1]), run(robot, x=[-1, -1])] == [{"z": [6, 6]}, {"z": [-1, -1]}]


def test_side_files_become_one(project):
    body = "t = ReduceSum<keepdims=0>(w) y = Add(x, t)"
    project.add("a", "x", "y", body, w=[1] * 1000, apart=True)
    project.add("b", "x", "y", body, w=[2] * 1000, apart=True)
    project.wire("a/y -> b/x")
    linked = project.linked_and_checked()
    shutil.rmtree(project.root / "bundle")
    assert [file.path.name for file in read_spec(linked).models["bot"].files] == ["bot.onnx", "bot.onnx.data"]
    assert run(InferenceManager(linked), x=[0, 1]) == {"y": [3000, 3001]}


def test_sizes_join_along_edges_and_only_there(project):
    project.add("a", "x", "y", "y = Mul(x, w)", dim=Dim("n", 1, 9))
    project.add("b", "y", "z", "z = Mul(y, w)", dim=Dim("count", 2))
    project.add("c", "p", "q", "q = Mul(p, w)", dim=Dim("n"))
    project.wire("a/y -> b/y")
    linked = project.linked_and_checked()
    (node,) = read_spec(linked).pipeline.nodes
    assert [port.dynamic[0] for port in (*node.inputs, *node.outputs)] == [Dim("n", 2, 9), Dim("n_2")] * 2
    assert run(InferenceManager(linked), x=[1, 2, 3], p=[1]) == {"z": [4, 8, 12], "q": [2]}


def test_every_unlinkable_node_is_named(loop):
    for name, runtime in (("observe", "jit"), ("actuate", None)):
        loop.parts[name] = replace(loop.parts[name], model=replace(loop.parts[name].model, runtime=runtime))
    with pytest.raises(
        BundleError, match=r"(?s)`observe` cannot be linked.*`jit`.*`actuate` cannot be linked.*no model"
    ):
        loop.link()


def test_an_opset_that_does_not_convert_is_named(project):
    project.add("old", "x", "y", "y = NoSuchOperator(x, w)", opset=11)
    project.add("new", "p", "q", "q = Add(p, w)", opset=20)
    with pytest.raises(
        BundleError, match="`old` cannot be linked: its opset 11 does not convert to the opset 20 of `new`"
    ):
        project.link()


def test_linking_keeps_the_metadata_of_each_model(loop):
    for name, entries in {"observe": {"run": "a"}, "policy": {"run": "b", "joint_names": "hip,knee"}}.items():
        model = onnx.load(path := loop.root / "bundle" / f"{name}.onnx")
        onnx.helper.set_model_props(model, entries)
        onnx.save(model, path)
    found = {each.key: each.value for each in onnx.load(loop.link().with_suffix(".onnx")).metadata_props}
    assert found == {"observe/run": "a", "policy/run": "b", "joint_names": "hip,knee"}
