import pytest

from leapp_build.errors import ManifestError
from leapp_build.manifest import limits
from leapp_build.manifest.load import load_manifest


def test_every_mistake_comes_at_once_with_its_place_and_a_suggestion(errors):
    found = errors("""
        defaults: {backend: onxx}
        pipelines:
          p:
            frequncy: 50
            nodes:
              a:
                entry: m:f
                entry: m:g
                inputs:
                  x: {from: b/y}
                  k: {shape: [2], dtype: flaot32}
                outputs: {action: {shape: [3]}}
              b:
                entry: m:f
                inputs:
                  x: {from: a/action, shape: [4]}
                  z: {from: a/acton}
                outputs: [y]
    """)
    assert [(str(each.where), each.message, each.hint.split(";")[0]) for each in found] == [
        ("leapp.yaml:1:21", "unknown backend `onxx`", "did you mean `onnx`?"),
        ("leapp.yaml:4:5", "unknown key `frequncy`", "did you mean `frequency`?"),
        ("leapp.yaml:8:9", "duplicate key `entry`", "it is first given on line 7"),
        ("leapp.yaml:11:34", "unknown dtype `flaot32`", "did you mean `float32`?"),
        (
            "leapp.yaml:16:21",
            "these nodes form a cycle without `feedback`: a -> b -> a",
            "change one `from` on the cycle to `feedback`, which gives the value of the tick before",
        ),
        (
            "leapp.yaml:16:38",
            "`x` has shape [4], but `a/action` gives [3]",
            "both ends of an edge need the same shape and dtype",
        ),
        ("leapp.yaml:17:21", "the node `a` has no output `acton`", "did you mean `action`?"),
    ]
    assert found[1].where.text == "    frequncy: 50"


NODE = "pipelines: {p: {nodes: {n: {%s}}}}"
CODE = NODE % "entry: 'm:f', outputs: [y], %s"
INPUT = CODE % "inputs: {x: %s}"
ENTRY = "pipelines: {p: {entry: 'm:f', %s}}"

# The text, where the error points, and words of its message or hint.
MISTAKES = [
    ("seed: 1", "seed", "needs `pipelines`"),
    ("pipelines: {}", "pipelines", "is empty"),
    ("pipelines: {p: }", "p:", "nothing to build"),
    ("pipelines: [a]", "[a]", "should be a mapping, not a list"),
    ("pipelines: {../up: {entry: 'm:f'}}", "../up", "cannot hold a slash"),
    ("pipelines: {'a\\b': {entry: 'm:f'}}", "'a", "cannot hold a slash"),
    ("pipelines: {Report.md: {entry: 'm:f'}}", "Report", "that of a report"),
    ("pipelines: {a: {entry: 'm:f'}, A: {entry: 'm:f'}}", "A:", "share its files"),
    ("pipelines: {p: {entry: m.f}}", "m.f", "did you mean `m:f`?"),
    (ENTRY % "" + "\noutput: .leapp/out", ".leapp", "holds the store"),
    (ENTRY % "" + "\ntemplates: nowhere", "nowhere", "no folder"),
    (ENTRY % "" + "\ncache: {read_only: true}", "cache", "needs `url`"),
    (ENTRY % "frequency: .nan", ".nan", "should be a number"),
    (ENTRY % "frequency: 50Hz", "50Hz", "for example, `frequency: 50`"),
    (ENTRY % "frequency: 1, configs: {frequency: 2}", "1,", "also in `configs`"),
    (ENTRY % "rtol: 1", "rtol", "move it under `validation`"),
    (ENTRY % "opset_version: 17", "opset", "move it under `backend_params`"),
    (ENTRY % "python_path: src", "python_path", "another level: top level"),
    (ENTRY % "backend: ", "}", "write `none` to export nothing"),
    (ENTRY % "link:true", "link", "a colon, a space"),
    (ENTRY % "target: isaac", "isaac", "did you mean `isaac-ros`?"),
    (ENTRY % "target: {onnxruntime: latest}", "latest", "not a version"),
    (ENTRY % "env: [A=1]", "A=1", "does not set them"),
    (ENTRY % "args: {bias: no}", "no}", 'write false for the boolean, or "no"'),
    (ENTRY % "args: {id: 010}", "010", "octal"),
    (ENTRY % "args: !!python/object:a.b {}", "!!", "tag"),
    (ENTRY % "args: *nowhere", "*nowhere", "no anchor"),
    (ENTRY % "args: &a [*a]", "*a", "no anchor"),
    (ENTRY % "args: {a: ${x}}", "{x", "put a variable in quotes"),
    (ENTRY % "nodes: {n: {weights: a.pt}}", "weights", "under a pipeline `entry`"),
    (ENTRY % "nodes: {n: {inputs: {x: {shape: [1]}}}}", "shape", "under a pipeline `entry`"),
    (ENTRY % "backend_params: {opset: 17}", "opset", "did you mean `opset_version`?"),
    (ENTRY % "backend: jit, backend_params: {strict: true}", "strict", "parameter of `exported-program`"),
    (CODE % "backend_params: {opset_version: new}", "new", "should be a whole number"),
    (CODE % "backend_params: {opset_version: 9}", "9", "at least 13"),
    (CODE % "backend_params: {external_data_location: ../x}", "../x", "cannot be"),
    (CODE % "module: 'm:C'", "module", "exclude each other"),
    (CODE % "weights: a.pt", "weights", "needs `module`"),
    (CODE % "args: {k: 1}", "args", "`call_args`"),
    (CODE % "state: {h: {shape: [1]}}", "h:", "no output updates"),
    (CODE % "state: {y: {}}", "y: {}", "needs a shape"),
    (CODE % "validation: {outputs: {yy: {atol: 1}}}", "yy", "did you mean `y`?"),
    (CODE % "validation: {ticks: 1000000}", "1000000", "at most 100,000"),
    (CODE % "dynamic_axes: {z: [0]}", "z:", "no port `z`"),
    (INPUT % "{shape: [2]}}, dynamic_axes: {x: [1]", "1]", "no axis 1"),
    (INPUT % "{shape: [2]}}, dynamic_axes: {x: {batch: 0}", "batch", "not an axis"),
    (INPUT % "{shape: [2]}}, dynamic_axes: {x: {0: {name: b, min: 3}}", "{name", "outside the bounds"),
    (INPUT % "{shape: [2, 3]}}, dynamic_axes: {x: {0: b, 1: b}", "b}", "share one size"),
    (NODE % "entry: 'm:f'", "n:", "no outputs"),
    (NODE % "entry: 'm:f', outputs: [y, y]", "y]", "twice"),
    (NODE % "entry: 'm:f', outputs: [a/b]", "a/b", "cannot hold `/`"),
    (NODE % "outputs: [y]", "n:", "nothing to export"),
    (NODE % "entyr: 'm:f', outputs: [y]", "entyr", "did you mean `entry`?"),
    (NODE % "backend_params: {model_path: a.onnx}, outputs: [y]", "model_path", "parameter of `none`"),
    (NODE % "module: gait.Policy, outputs: [y]", "gait", "did you mean `gait:Policy`?"),
    (NODE % "module: 'm:C', weights: null, outputs: [y]", "null", "has no value"),
    (NODE % "module: 'm:C', weights: \"logs\\new.pt\", outputs: [y]", '"logs', "backslash"),
    (INPUT % "{}", "x:", "needs a shape"),
    (INPUT % "{shap: [1]}", "shap", "did you mean `shape`?"),
    (INPUT % "{shape: [1, -1]}", "-1", "`dynamic_axes`"),
    (INPUT % "{shape: [1.5]}", "1.5", "an item of `shape` should be a whole number"),
    (INPUT % "{shape: [100000, 100000]}", "[100000", "limit"),
    (INPUT % "{shape: [1000, 1000]}}, validation: {ticks: 99999", "n:", "limit"),
    (INPUT % "{shape: [1], range: [1, 0]}", "[1, 0]", "lowest value first"),
    (INPUT % "{shape: [1], initial: 1}", "initial", "without `feedback`"),
    (INPUT % "{shape: [2], feedback: n/y, initial: [1, 2, 3]}", "[1, 2", "has shape [3]"),
    (INPUT % "{shape: [2], feedback: n/y, initial: [[1], 2]}", "[[1]", "equal length"),
    (INPUT % "{feedback: n/y}", "x:", "needs a shape"),
    (INPUT % "{from: n/y}", "n/y", "n -> n"),
    (INPUT % "{from: m/y}", "m/y", "no node named `m`"),
    (INPUT % "{from: n.y}", "n.y", "did you mean `n/y`?"),
    (INPUT % "{samples: a.pt}", "a.pt", ".npy"),
    (INPUT % "{shape: [3], element_names: [a, b]}", "element_names", "2 names"),
    (INPUT % "{shape: [1], isaaclab_connection: a}", "isaaclab", "under `extra`"),
    ("pipelines:\n\tp: {}", "\t", "tabs"),
    ("seed:\xa01\noutput: a", ": a", "non-breaking"),
    ("deps: *.json", ".json", "quotes"),
    ("seed: 1\n---\nseed: 2", "seed: 2", "second YAML document"),
]


@pytest.mark.parametrize(("text", "place", "words"), MISTAKES)
def test_one_mistake_gives_one_error(errors, text, place, words):
    (found,) = errors(text)
    assert words in f"{found.message} {found.hint}"
    assert found.hint
    assert found.where.text[found.where.column - 1 :].startswith(place)


def test_a_mistake_behind_an_alias_or_in_a_matrix_is_reported_once(errors):
    assert len(errors("pipelines: {a: &a {entry: 'm:f', lnk: true, matrix: {n: [1, 2]}}, b: *a}")) == 1


@pytest.mark.parametrize(("content", "words"), [(b"", "empty"), (b"- a", "mapping"), (None, "cannot read")])
def test_a_file_that_is_no_manifest(tmp_path, content, words):
    if content is not None:
        (tmp_path / "leapp.yaml").write_bytes(content)
    with pytest.raises(ManifestError, match=words):
        load_manifest(tmp_path / "leapp.yaml")


def test_a_flood_of_errors_is_cut_short(errors):
    found = errors("\n".join(f"key{index}: 1" for index in range(1000)))
    assert len(found) == limits.PROBLEMS + 1
