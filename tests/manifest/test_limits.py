import contextlib
import copy
import json
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leapp_build.errors import ManifestError
from leapp_build.ir.serial import to_data
from leapp_build.manifest.load import load_manifest
from leapp_build.manifest.settings import settings_for

ENTRY = "pipelines: {p: {entry: 'm:f', %s}}\n"


def doubling(first, step):
    return "\n".join(
        [
            "vars:",
            f"  v0: {first}",
            *(f"  v{n + 1}: " + step.replace("N", str(n)).replace("M", str(n + 1)) for n in range(20)),
        ]
    )


BOMBS = {
    "size": ("#" * 5_000_000, "4 MiB"),
    "nesting": ("a: " + "[" * 100_000, "48 levels"),
    "aliases": (doubling("&a0 [x]", "&aM [*aN, *aN, *aN]"), "500,000 values"),
    "merges": (doubling("&a0 {x: 1}", "&aM {<<: *aN, aM: *aN, bM: *aN}"), "500,000 values"),
    "variables": (ENTRY % "args: '${v20}'" + doubling("[x]", "['${vN}', '${vN}', '${vN}']"), "500,000 values"),
    "text": (ENTRY % "args: ['${v20}']" + doubling("x" * 99, "'" + "${vN}" * 9 + "'"), "500,000 values"),
    "chain": (
        ENTRY % "args: '${v0}'" + "vars:\n" + "".join(f"  v{n}: ${{v{n + 1}}}\n" for n in range(2000)),
        "48 levels",
    ),
    "matrix": (
        ENTRY % ("matrix: " + str({name: list(range(10)) for name in "abcdefghi"})),
        "1,000,000,000 combinations",
    ),
    "nodes": (ENTRY % f"matrix: {{a: {list(range(999))}}}, nodes: { {n: {} for n in range(11)} }", "10,000"),
}


@pytest.mark.parametrize(("text", "words"), BOMBS.values(), ids=BOMBS)
def test_past_a_limit_comes_one_short_refusal(errors, text, words):
    (found,) = errors(text)
    assert words in found.message
    assert len(str(found)) < 1500


def test_a_long_chain_of_nodes_is_ordered_without_recursion(load):
    nodes = {f"n{n}": {"entry": "m:f", "inputs": {"x": {"from": f"n{n + 1}/y"}}, "outputs": ["y"]} for n in range(1100)}
    nodes["n1099"]["inputs"] = {"x": {"shape": [1]}}
    assert list(load("pipelines: " + json.dumps({"p": {"nodes": nodes}})).pipelines["p"].nodes) == list(nodes)[::-1]


FULL = """
version: 1
vars: {n: 2, names: [a, b]}
output: out
python_path: [src]
seed: 1
cache: {url: c, read_only: true}
defaults: {backend: onnx, backend_params: {opset_version: 17}, target: {reader: isaac-ros, onnxruntime: "1.16"}}
pipelines:
  e:
    entry: m:f
    args: {a: "${c}"}
    matrix: {c: [1, {name: x}]}
    nodes: {n: {assume: [a], inputs: {x: {kind: kp}}, outputs: [y], dynamic_axes: {x: [0]}}}
  d:
    frequency: 50
    configs: {a: 1}
    validation: {rtol: 1, ticks: 2, outputs: {y: {atol: 1}}}
    nodes:
      a:
        module: m:C
        weights: {path: a.pt, key: k}
        deps: [a]
        env: [A]
        inputs:
          x: {shape: [2, "${n}"], dtype: int8, range: [0, 1], element_names: "${names}", extra: {k: v}}
          f: {feedback: b/y, initial: [1], axes: [{kind: time, period_ms: 1}]}
          g: {samples: g.npy, spatial: {expressed_in: {selector: self}}}
        state: {h: {shape: [1], attribute: h, initial: 0}}
        outputs: {y: {select: 0, shape: [1]}}
        dynamic_axes: {x: {0: {name: b, max: 4}}}
      b: {backend: none, backend_params: {model_path: m.onnx}, inputs: {x: {from: a/y}}, outputs: [y]}
"""
DATA = yaml.safe_load(FULL)


def paths(value, prefix=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*prefix, key)
        yield from paths(inner, (*prefix, key))


PATHS = list(paths(DATA))
KEYS = st.sampled_from(sorted({str(path[-1]) for path in PATHS} | {"<<", "glob", "samples", "templates", "call"}))
WORDS = ["", "${n}", "${names}", "${c}", "${", "a/y", "..", "~x", "*", "no", "010", "1e999", "\0", "m:f", "a.npy", "²"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=5)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=4
)
QUICK = settings(
    max_examples=250, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def gives_a_result_or_our_error(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "leapp.yaml"
        path.write_bytes(content)
        try:
            manifest = load_manifest(path)
        except ManifestError as error:
            assert error.diagnostics[0].where.line >= 1
            return False
    for name, pipeline in manifest.pipelines.items():
        assert (manifest.output / name).resolve().parent == manifest.output.resolve()
        json.dumps(to_data(pipeline))
        for node in pipeline.nodes:
            json.dumps(to_data(settings_for(pipeline, node)))
    return True


def test_the_starting_point_of_the_properties_is_valid():
    assert gives_a_result_or_our_error(FULL.encode())


@QUICK
@given(st.lists(st.tuples(st.sampled_from(PATHS), st.none() | KEYS, VALUES), min_size=1, max_size=3))
def test_any_values(edits):
    data = copy.deepcopy(DATA)
    for path, new_key, value in edits:
        with contextlib.suppress(LookupError, TypeError):
            holder = data
            for step in path[:-1]:
                holder = holder[step]
            holder[new_key or path[-1]] = value
    gives_a_result_or_our_error(yaml.safe_dump(data, sort_keys=False).encode())


@QUICK
@given(
    st.integers(0, len(FULL)),
    st.integers(0, 30),
    st.binary(max_size=3) | st.text("{}[]:,&*!|>'\"\\-?%#\t\n $uU0", max_size=6),
)
def test_any_bytes(start, length, new):
    content = FULL.encode()
    gives_a_result_or_our_error(
        content[:start] + (new if isinstance(new, bytes) else new.encode()) + content[start + length :]
    )
