import subprocess
import sys

import pytest

from leapp_build.errors import ManifestError
from leapp_build.ir.pipeline import Edge, Endpoint
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import Checkpoint, Input, NodeOptions, Output, State
from leapp_build.ir.serial import to_data
from leapp_build.manifest.load import find_manifest

WALKER = """
defaults: {backend: onnx, validation: {rtol: 1e-3, probes: 4}}
pipelines:
  walk:
    frequency: 50
    configs: {robot: g1}
    nodes:
      actuate:
        entry: gait:actuate
        inputs:
          action: {from: policy/action}
        outputs:
          targets: {kind: target/joint/position, shape: [2], dtype: float64, select: 0}
      policy:
        module: gait:Policy
        args: {joints: 2, gains: {0: 1.5}}
        weights: {path: ./logs//model.pt, key: model, prefix: actor., weights_only: false}
        call: act
        inputs:
          obs: {shape: [1, 4], range: [-1, 1], samples: obs.npy}
          last: {shape: [2], feedback: policy/action, initial: [0, 0.5]}
        state:
          hidden: {shape: [8]}
        outputs: [action, hidden]
"""


def node(load, text):
    return load("pipelines: {p: {nodes: {n: {entry: 'm:f', " + text + "}}}}").pipelines["p"].nodes["n"]


def test_declared_nodes_become_recipes_with_producers_first(load):
    pipeline = load(WALKER).pipelines["walk"]
    assert list(pipeline.nodes) == ["policy", "actuate"]
    assert pipeline.configs == {"frequency": 50, "robot": "g1"}
    assert set(pipeline.edges) == {
        Edge(Endpoint("policy", "action"), Endpoint("actuate", "action")),
        Edge(Endpoint("policy", "action"), Endpoint("policy", "last"), feedback=True),
    }
    recipe = pipeline.nodes["policy"].recipe
    assert recipe.inputs == (
        Input("obs", (1, 4), range=(-1.0, 1.0), samples="obs.npy"),
        Input("last", (2,), fed_back=True, initial=[0, 0.5]),
    )
    assert recipe.state == (State("hidden", (8,)),)
    assert recipe.weights == Checkpoint("logs/model.pt", "model", "actor.", weights_only=False)
    assert (recipe.args, recipe.call, recipe.options) == (
        {"joints": 2, "gains": {0: 1.5}},
        "act",
        NodeOptions(probes=4),
    )
    assert pipeline.nodes["actuate"].recipe.outputs == (Output("targets", 0, (2,), "float64"),)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rtol: 1e-3", "rtol: 1e-2, strict: false, outputs: {action: {atol: 1}}"),
        ("backend: onnx", "backend: pt2, backend_params: {strict: true}, target: isaac-ros"),
        ("kind: target/joint/position", "kind: kp, element_names: [a, b]"),
        ("frequency: 50", "frequency: 100\n    link: true"),
        ("./logs//model.pt", "logs\\model.pt"),
        ("defaults:", "# A comment\n\ndefaults:"),
    ],
)
def test_edits_that_a_trace_does_not_read_leave_recipes_alone(load, old, new):
    def recipes(text):
        return [to_data(node.recipe) for node in load(text).pipelines["walk"].nodes.values()]

    assert recipes(WALKER.replace(old, new)) == recipes(WALKER)


def test_an_entry_recipe_names_only_nodes_that_are_traced_differently(load):
    recipe = load("""
        seed: 7
        pipelines:
          p:
            entry: .\\scripts\\export.py:main
            validation: {probes: 0}
            nodes:
              a: {backend: jit, inputs: {x: {kind: kp}}}
              b: {assume: gait.py:3, dynamic_axes: {x: [0]}}
              c:
    """).pipelines["p"].recipe  # fmt: skip
    assert (recipe.entry, recipe.seed, recipe.shared) == ("scripts/export.py:main", 7, NodeOptions(probes=0))
    assert recipe.nodes == {"b": NodeOptions({"x": {0: Dim("axis0")}}, ("gait.py:3",), probes=0)}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{a: {0: n, 1: {name: k, min: 2, max: 9}}}", {"a": {0: Dim("n"), 1: Dim("k", 2, 9)}}),
        ("{a: {0: n}, y: {0: {name: n, max: 8}}}", {"a": {0: Dim("n", 1, 8)}, "y": {0: Dim("n", 1, 8)}}),
        ("[0]", {"a": {0: Dim("axis0")}, "b": {0: Dim("axis0")}}),
        ("{a: [1], b: [1]}", {"a": {1: Dim("axis1")}, "b": {1: Dim("b_axis1")}}),
    ],
)
def test_dynamic_axes(load, written, expected):
    ports = "inputs: {a: {shape: [2, 3]}, b: {shape: [2, 5]}}, outputs: [y]"
    assert node(load, f"{ports}, dynamic_axes: {written}").recipe.options.dynamic_axes == expected


def test_semantics_are_normalised_and_state_has_them_on_both_sides(load):
    config = node(
        load,
        """inputs: {
          a: {shape: [2], extra: {source: imu}, element_names: [x, y], kind: mine},
          b: {shape: [4, 1], element_names: [__temporal_axis__, [x]], temporal_period_ms: 20},
          c: {shape: [1, 2], axes: [null, {kind: component, names: [x, y]}],
              spatial: {expressed_in: {selector: Self}}}},
        state: {h: {shape: [1], kind: kp, is_setpoint: true}}, outputs: [h]""",
    )
    assert config.input_semantics == {
        "a": {"kind": "mine", "element_names": [["x", "y"]], "source": "imu"},
        "b": {"element_names": ["__temporal_axis__", ["x"]], "temporal_period_ms": 20},
        "c": {
            "axes": [None, {"kind": "component", "names": ["x", "y"]}],
            "spatial": {"expressed_in": {"selector": "self"}},
        },
        "h": {"kind": "kp", "is_setpoint": True},
    }
    assert config.output_semantics == {"h": {"kind": "kp"}}


def test_a_fed_back_input_takes_the_shape_that_its_source_declares(load):
    config = node(load, "inputs: {x: {feedback: n/y}}, outputs: {y: {shape: [3], dtype: int64}}")
    assert config.recipe.inputs == (Input("x", (3,), "int64", fed_back=True),)


def test_a_prebuilt_node(load):
    pipeline = load("""
        pipelines:
          p:
            nodes:
              n: {backend: none, backend_params: {model_path: .\\go1.onnx}, inputs: {x: {shape: [1]}}, outputs: [y]}
    """).pipelines["p"]  # fmt: skip
    assert pipeline.nodes["n"].recipe.prebuilt == "go1.onnx"


def test_top_level_keys(load, tmp_path):
    pipelines = "pipelines: {p: {entry: 'm:f'}}\n"
    plain = load(pipelines)
    assert (plain.output, plain.cache, plain.templates) == (tmp_path / "build", None, None)
    (tmp_path / "templates").mkdir()
    full = load(pipelines + "output: ../out\npython_path: src/\ncache: {url: 's3://a//b', read_only: yes}")
    assert (full.output, full.python_path) == (tmp_path.parent / "out", ("src",))
    assert (full.cache, full.cache_read_only, full.templates) == ("s3://a//b", True, tmp_path / "templates")
    assert load(pipelines + "cache: shared").cache == str(tmp_path / "shared")


def test_the_manifest_is_found_from_a_subfolder_under_either_name(tmp_path):
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    with pytest.raises(ManifestError, match="leapp init"):
        find_manifest(inner)
    (tmp_path / "leapp.yml").touch()
    assert find_manifest(inner) == tmp_path / "leapp.yml"
    (tmp_path / "leapp.yaml").touch()
    with pytest.raises(ManifestError, match="both"):
        find_manifest(inner)


def test_a_manifest_that_passed_before_loads_without_heavy_imports(load, tmp_path):
    load(WALKER.replace("onnx,", "onnx, backend_params: {opset_version: 17},"), memo=tmp_path / "memo")
    code = (
        "import sys, pathlib, leapp_build.manifest.wiring\n"
        "from leapp_build.manifest.load import load_manifest\n"
        "load_manifest(pathlib.Path('leapp.yaml'), memo=pathlib.Path('memo'))\n"
        "print(sorted({'jsonschema', 'jinja2', 'numpy', 'torch', 'onnx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "[]"


def test_the_memo_never_excuses_a_mistake_and_may_be_corrupt_or_unwritable(load, errors, tmp_path):
    text, memo = "vars: {hz: 50}\npipelines: {p: {entry: 'm:f', frequency: '${hz}'}}", tmp_path / "memo"
    clean = load(text, memo=memo)
    for _ in range(2):
        assert "above 0" in errors(text, memo=memo, variables={"hz": "-1"})[0].message
    for file in memo.iterdir():
        file.write_bytes(b"\xff\x00 junk")
    assert load(text, memo=memo) == clean
    assert load(text, memo=tmp_path / "leapp.yaml" / "under a file") == clean
