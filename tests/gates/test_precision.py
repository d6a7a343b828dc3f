"""fp16 and int8 under a budget on the pipeline's outputs."""

import copy
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_graph, make_node, make_tensor_value_info

from leapp_build import InferenceManager
from leapp_build.backends.onnx.precision.fp16 import Fp16
from leapp_build.backends.onnx.precision.int8 import Int8
from leapp_build.errors import ManifestError
from leapp_build.manifest.load import load_manifest
from tests.gates.models import save_gain, save_model
from tests.support import Project

MANIFEST = """\
    version: 1
    pipelines:
      see:
        backend: none
        link: true
        recordings: frames.npz
        nodes:
          encoder:
            backend_params: {model_path: encoder.onnx}
            precision: {to: int8, budget: {head/y: 0.2}}
            inputs: {image: {shape: [1, 4, 4, 4]}}
            outputs: [features]
          head:
            backend_params: {model_path: head.onnx}
            inputs: {x: {from: encoder/features}}
            outputs: [y]
    """
RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.normal(size=(300, 1, 4, 4, 4)).astype("float32")


def save_encoder(path):
    """`touchy` reads one channel that is too large for fp16, and in int8 drowns the others."""
    random = copy.deepcopy(RANDOM)
    weights = {name: random.normal(size=(128, 128)) / 11 for name in ("first", "touchy", "last")}
    weights |= {"conv": random.normal(size=(8, 4, 3, 3)) / 6, "outlier": np.eye(128)[0] * 1e6}
    weights["touchy"][0] = 0
    nodes = [
        make_node("Conv", ["image", "conv"], ["a"], pads=[1] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("Flatten", ["b"], ["c"]),
        make_node("MatMul", ["c", "first"], ["d"]),
        make_node("Add", ["d", "outlier"], ["e"]),
        make_node("Gemm", ["e", "touchy"], ["f"]),
        make_node("MatMul", ["f", "last"], ["g"]),
        make_node("Squeeze", ["g"], ["features"]),
    ]
    save_model(path, nodes, {"image": [1, 4, 4, 4]}, {"features": [128]}, weights)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", {"leapp.yaml": MANIFEST})
    save_encoder(project.root / "encoder.onnx")
    save_gain(project.root / "head.onnx", 2, 128)
    np.savez(project.root / "frames.npz", image=FRAMES[:200])
    return project


def conversions(build):
    return {task["node"]: task["precision"] for task in build.json["tasks"] if task["stage"] == "precision"}


def error_on_unseen_frames(project, spec):
    exact, bundle = onnxruntime.InferenceSession(project.root / "encoder.onnx"), InferenceManager(project.root / spec)
    got = np.stack([bundle.run_policy({bundle.inputs[0]: frame})[bundle.outputs[0]] for frame in FRAMES[200:]])
    assert got.dtype == np.float32
    return np.abs(got - [2 * exact.run(None, {"image": frame})[0] for frame in FRAMES[200:]]).max()


def test_int8_keeps_the_sensitive_layer_in_float(project, tmp_path):
    build = project.build()
    found = conversions(build)["encoder"]
    assert (found["kept"], found["layers"], found["ticks"]) == (["touchy"], 4, 200)
    assert found["calibration_ticks"] <= 100
    assert found["sizes"][1] == (project.root / "build/see/encoder.onnx").stat().st_size < 0.55 * found["sizes"][0]
    assert build.json["warnings"] == []
    operators = {node.op_type for node in onnx.load(project.root / "build/see/encoder.onnx").graph.node}
    assert {"MatMulInteger", "QuantizeLinear"} <= operators
    for spec in ("build/see", "build/see/linked"):
        assert 0.001 < error_on_unseen_frames(project, spec) < 0.2
    for report in ("report.html", "report.md"):
        assert "touchy" in (project.root / "build" / report).read_text(encoding="utf-8")
    assert "in float: 1 of 4 layers" in build.stderr

    assert project.build().work == {}
    clone = project.clone(tmp_path / "clone")
    clone.build()
    assert clone.bundle("see") == project.bundle("see")

    before = project.bundle("see")
    project.edit("leapp.yaml", "0.2", "1e-6")
    failed = project.build(status=1)
    assert failed.having("ran", "failed") == {"precision encoder"}
    reached = re.search(r"cannot keep to its budget: `head/y` is off by (\S+) on row", failed.json["errors"][0])
    assert 0.01 < float(reached[1]) < 0.2
    assert project.bundle("see") == before


def test_fp16_on_generated_inputs_avoids_overflow(project):
    project.edit("leapp.yaml", "recordings: frames.npz", "")
    project.edit("leapp.yaml", "{to: int8, budget: {head/y: 0.2}}", "{to: fp16, budget: 0.02}")
    project.edit("leapp.yaml", "outputs: [y]", "outputs: [y]\n        precision: fp16")
    build = project.build()
    assert list(conversions(build)) == ["encoder", "head"]
    assert "`encoder` in fp16 had only generated inputs" in build.json["warnings"][0]
    stored = onnx.load(project.root / "build/see/encoder.onnx").graph.initializer
    assert {each.data_type for each in stored if each.name in ("conv", "last")} == {onnx.TensorProto.FLOAT16}
    assert 0 < error_on_unseen_frames(project, "build/see") < 0.02

    project.edit("leapp.yaml", "budget: 0.02", "budget: {head/why: 1}")
    assert "did you mean `head/y`" in project.build(status=2).json["errors"][0]


@pytest.mark.parametrize("kind", [Fp16, Int8])
def test_single_layers_inside_a_conditional(tmp_path, kind):
    def body(name, *nodes):
        return make_graph(nodes, name, [], [make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 64])])

    run = body("ran", make_node("MatMul", ["x", "a"], ["inner"]), make_node("MatMul", ["inner", "b"], ["ran"]))
    nodes = [
        make_node("Cast", ["due"], ["flag"], to=onnx.TensorProto.BOOL),
        make_node("If", ["flag"], ["y"], then_branch=run, else_branch=body("held", make_node("Neg", ["x"], ["held"]))),
    ]
    weights = dict(zip("ab", copy.deepcopy(RANDOM).normal(size=(2, 64, 64)) / 8, strict=True))
    save_model(tmp_path / "m.onnx", nodes, {"x": [1, 64], "due": [1]}, {"y": [1, 64]}, weights)
    converter, x = kind(tmp_path / "m.onnx", tmp_path), FRAMES[0].reshape(1, 64)
    for layer in (each for each in converter.layers if each.size):
        model = converter.converted([layer])
        in_float = {each.name for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
        assert in_float & {"a", "b"} == {"a", "b"} - {layer.name}
        (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "due": np.ones(1, "f4")})
        assert 1e-5 < np.abs(y - x @ weights["a"] @ weights["b"]).max() < 0.1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("precision: int4", "did you mean `int8`"),
        ("precision: fp16, backend: jit", "needs an ONNX model"),
        ("precision: {to: int8, budget: 0}", "budget"),
    ],
)
def test_mistakes_in_the_manifest(tmp_path, keys, message):
    node = f"{{entry: 'm:f', inputs: {{x: {{shape: [1]}}}}, outputs: [y], {keys}}}"
    (tmp_path / "leapp.yaml").write_text(f"{{version: 1, pipelines: {{p: {{nodes: {{n: {node}}}}}}}}}")
    with pytest.raises(ManifestError, match=message):
        load_manifest(tmp_path / "leapp.yaml")
