import hashlib
import json
from dataclasses import replace

import jsonschema
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from leapp_build.bundle.reference import read_reference
from leapp_build.errors import BundleError
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.port import Dim
from leapp_build.ir.tensors import load_tensors
from leapp_build.ir.yaml_text import yaml_text
from leapp_build.resources import SCHEMAS
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.spec import read_spec
from leapp_build.tools.picture import draw_png
from tests.runtime import bundles
from tests.runtime.bundles import controller, controller_parts, edge, finish, floats, identity, onnx_part, port, single

SCHEMA = jsonschema.Draft7Validator(json.loads((SCHEMAS / "bundle.schema.json").read_bytes()))


def document(path):
    SCHEMA.validate(data := bundles.document(path))
    return data


def test_the_spec_is_in_leapps_format(tmp_path):
    spec = controller(tmp_path / "walk", side_file="policy.onnx.data")
    data, tensor = document(spec), {"dtype": "float32", "shape": [2], "type": "tensor"}
    model, side = (spec.with_name(name).read_bytes() for name in ("policy.onnx", "policy.onnx.data"))
    assert list(data) == ["models", "pipeline", "system information"]
    assert list(data["models"]) == ["observe", "policy", "actuate"]
    assert data["models"]["policy"] == {
        "inputs": [{"name": "obs", **tensor}, {"name": "total_in", **tensor}],
        "outputs": [{"name": "action", **tensor}, {"name": "total_out", **tensor}],
        "parameters": {
            "model_path": "policy.onnx",
            "md5sum": hashlib.md5(model).hexdigest(),
            "sha256sum": hashlib.sha256(model).hexdigest(),
            "backend": "onnx",
            "warp_segments": 0,
            "opset_version": 17,
            "side_files": {"policy.onnx.data": hashlib.sha256(side).hexdigest()},
        },
    }
    assert data["pipeline"] == {
        "configs": {"frequency": 50},
        "data_flow": {"observe/obs": ["policy/obs"], "policy/action": ["actuate/action"]},
        "feedback_flow": {"policy/action": ["observe/last"], "policy/total_out": ["policy/total_in"]},
        "initial_values": "walk_initial_values.safetensors",
        "inputs": {"observe": ["position"]},
        "outputs": {"actuate": ["target"], "policy": ["action"]},
    }
    initial = load_tensors(spec.with_name("walk_initial_values.safetensors"))
    assert {key: array[0] for key, array in initial.items()} == {"observe/last": 0, "policy/total_in": 0.5}
    data["models"]["policy"]["inputs"][0]["dtype"] = "float"
    assert not SCHEMA.is_valid(data)


def test_reference_ticks_are_the_closed_loop_on_the_samples(tmp_path):
    ticks = read_reference(read_spec(controller(tmp_path / "walk")))
    assert [tick.inputs["observe/position"][0] for tick in ticks] == [1, 2, 3, 1]
    assert [tick.outputs["actuate/target"][0] for tick in ticks] == [-3, -13, -45, -137]


def test_the_bytes_do_not_depend_on_the_folder(tmp_path):
    for name in ("a", "b"):
        finish(tmp_path / name, *controller_parts(tmp_path / name), draw=draw_png)
    sums = [(tmp_path / name / "SHA256SUMS").read_text(encoding="utf-8") for name in ("a", "b")]
    assert sums[0] == sums[1] and "walk.png" in sums[0]


@pytest.mark.parametrize(
    ("described", "versions"),
    [
        (port("x", 2, kind="state/joint/position"), ("1.3", None)),
        (port("x", 2, kind="joint/position"), ("1.4", None)),
        (port("x", 2, axes=[{"kind": "element", "names": ["a", "b"]}]), ("1.4", None)),
        (port("x", 2, dynamic={0: Dim("n")}), ("1.5", 1)),
        (port("x", 2, dynamic={0: Dim("n")}, axes=[{"variable": {"multiple_of": 2}}]), ("1.5", 2)),
    ],
)
def test_the_config_version_is_the_oldest_that_fits(tmp_path, described, versions):
    system = document(identity(tmp_path / "b", described)[0])["system information"]
    assert (system["leapp config version"], system.get("shape contract version")) == versions


def test_labels_move_into_axes_beside_a_variable_size(tmp_path):
    names = ["__temporal_axis__", ["a", "b"]]
    described = port("x", 3, 4, 2, dynamic={0: Dim("batch", 1, 16)}, element_names=names, temporal_period_ms=20)
    written = document(identity(tmp_path / "b", described)[0])["models"]["n"]["inputs"][0]
    assert written["shape"] == [3, 4, 2] and "element_names" not in written
    assert written["axes"] == [
        {"variable": {"symbol": "batch", "min": 1, "max": 16}},
        {"kind": "time", "period_ms": 20},
        {"kind": "element", "names": ["a", "b"]},
    ]


def test_a_wrong_label_count_is_an_error(tmp_path):
    with pytest.raises(BundleError, match=r"`observe/position`.*3 names for axis 0"):
        controller(tmp_path / "walk", joints=("a", "b", "c"))


def test_users_text_stays_text(tmp_path):
    odd = ["on", "010", "1e5", "~", "a: b # c", "{{ x }}", "膝\n'\"", "*x", "<<"]
    node = Node("null", (port("no", len(odd), element_names=odd, **dict.fromkeys(odd, odd)),), (port("- y", len(odd)),))
    spec, _ = single(tmp_path / "b", node, [("Neg", ["no"], "- y")], file="1.0")
    written = document(spec)["models"]["null"]["inputs"][0]
    assert written["element_names"] == [odd] and all(written[each] == odd for each in odd)
    assert InferenceManager(spec).outputs == ["null/- y"] and spec.read_bytes().isascii()


@settings(derandomize=True, database=None, deadline=None)
@example({"a": 1e-5, "b": [1e22, float("inf"), None], "c": "\U0001f916\x85\u2028 "}, False)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=8), inner),
        max_leaves=6,
    ),
    st.booleans(),
)
def test_any_value_reads_back_from_one_line(value, ascii_only):
    text = yaml_text(value, ascii_only=ascii_only)
    assert yaml.safe_load(f"key: {text}") == {"key": value} and "\n" not in text


@pytest.mark.parametrize(("gains", "warned"), [(floats(0, 0), True), (floats(0, 40), False)])
def test_all_zero_gains_get_a_warning(tmp_path, gains, warned):
    node = Node("n", (), (port("stiffness", 2, kind="kp"),))
    spec, notes = single(tmp_path / "b", node, [], weights={"stiffness": gains}, outputs={"stiffness": gains})
    assert ["`n/stiffness` is all zeros" in note.message for note in notes] == [True] * warned
    assert document(spec)["models"]["n"]["inputs"] == []


@pytest.mark.parametrize("case", ["placeholder", "disabled", "plug-in", "not run"])
def test_bundles_that_cannot_be_run_have_no_reference_ticks(tmp_path, case):
    pipeline, parts = controller_parts(folder := tmp_path / "walk")
    last = parts.pop()
    models = {
        "placeholder": Model(None, (), {}, {}),
        "plug-in": replace(last.model, runtime="trt"),
        "not run": last.model,
    }
    parts += [replace(last, model=models[case])] if case in models else []
    finish(folder, pipeline, parts, run=case != "not run")
    backend = document(folder / "walk.yaml")["models"]["actuate"]["parameters"]["backend"]
    assert backend == {"plug-in": "trt", "not run": "onnx"}.get(case)
    assert read_spec(folder).reference_ticks is None
    if case != "not run":
        with pytest.raises(BundleError, match=r"has no model|cannot run the backend `trt`"):
            InferenceManager(folder)


@pytest.mark.parametrize("also_forward", [False, True])
def test_a_feedback_target_runs_before_its_source_where_it_can(tmp_path, also_forward):
    folder = tmp_path / "b"
    a, b = Node("a", (port("x", 1),), (port("y", 1),)), Node("b", (port("old", 1), port("new", 1)), (port("z", 1),))
    parts = [onnx_part(folder, a, [("Neg", ["x"], "y")]), onnx_part(folder, b, [("Sub", ["new", "old"], "z")])]
    edges = (edge("a/y", "b/old", feedback=True), *[edge("a/y", "b/new")] * also_forward)
    notes = finish(folder, Pipeline("p", (a, b), edges, ()), parts)
    assert list(document(folder / "p.yaml")["models"]) == (["a", "b"] if also_forward else ["b", "a"])
    assert ["one tick early" in note.message for note in notes] == [True] * also_forward


def test_reference_ticks_stop_where_the_bundle_gives_out(tmp_path):
    lookup = Node("n", (port("at", 1, dtype="int64"),), (port("y", 1),))
    spec, notes = single(tmp_path / "a", lookup, [("Gather", ["table", "at"], "y")], weights={"table": floats(1, 2, 3)})
    assert len(read_reference(read_spec(spec))) == 2 and "only 2 of 4 reference ticks" in notes[0].message

    root = Node("n", (port("x", 1),), (port("y", 1),))
    spec, notes = single(tmp_path / "b", root, [("Neg", ["x"], "minus"), ("Sqrt", ["minus"], "y")])
    assert read_spec(spec).reference_ticks is None and "`n/y` is NaN" in notes[0].message


def test_a_model_that_is_not_copied_is_checksummed_and_run_where_it_lies_now(tmp_path):
    node = Node("n", (port("x", 1),), (port("y", 1),))
    ops, weights = [("Add", ["x", "bias"], "y")], {"bias": floats(1)}
    part = onnx_part(tmp_path / "models", node, ops, weights, "n.onnx.data")
    part = replace(part, model=replace(part.model, external="../../models/n.onnx"))
    (staging := tmp_path / "staging").mkdir()
    finish(staging, Pipeline("p", (node,), (), ()), [part])
    (tmp_path / "build").mkdir()
    spec = read_spec(staging.rename(tmp_path / "build/p"))
    assert list(spec.models["n"].parameters["side_files"]) == ["../../models/n.onnx.data"]
    assert InferenceManager(spec.path)({"n/x": floats(1)})["n/y"] == read_reference(spec)[0].outputs["n/y"] == 2
