import pytest

from leapp_build.ir.serial import to_data

VARIABLES = """
vars: {size: 3, rate: 1.10, shape: [1, "${size}"], names: [on, no, 010], robot: {name: g1}, backend: jit}
defaults: {backend: "${backend}"}
pipelines:
  p:
    nodes:
      n:
        module: m:C
        args:
          size: ${size}
          rate: ${rate}
          text: ${robot.name}/v${rate}/${shape.1}
          literal: $${size} $5
        inputs:
          x: {shape: "${shape}", element_names: "${names}"}
        outputs: [y]
"""


def matrix(axes, args="[]"):
    return f"pipelines:\n  p:\n    entry: m:f\n    args: {args}\n    matrix: {axes}"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_whole_value_keeps_its_type_and_a_part_its_spelling(load):
    node = load(VARIABLES).pipelines["p"].nodes["n"]
    assert node.recipe.args == {"size": 3, "rate": 1.1, "text": "g1/v1.10/3", "literal": "${size} $5"}
    assert node.recipe.inputs[0].shape == (1, 3)
    assert node.input_semantics["x"] == {"element_names": [["on", "no", "010"]]}


def test_set_overrides(load):
    given = {"size": "2", "names": "[a, b]", "rate": "a: b #c", "backend": "PT2"}
    pipeline = load(VARIABLES, variables=given).pipelines["p"]
    recipe = pipeline.nodes["n"].recipe
    assert (recipe.inputs[0].shape, recipe.args["size"], recipe.args["rate"]) == ((1, 2), 2, "a: b #c")
    assert pipeline.defaults.backend == "exported-program"


def test_set_may_supply_a_variable_that_the_file_only_uses(load):
    assert load("pipelines: {p: {entry: 'm:f', args: ['${n}']}}", variables={"n": "'7'"}).pipelines[
        "p"
    ].recipe.args == ["7"]


@pytest.mark.parametrize(
    ("old", "new", "given", "words"),
    [
        ("size: ${size}", "size: ${sise}", {}, "did you mean `size`?"),
        ("size: ${size}", "size: ${size", {}, "no closing"),
        ("size: ${size}", "size: a${shape}", {}, "cannot be part of a text"),
        ("robot.name", "robot.nme", {}, "did you mean `name`?"),
        ("name: g1", "name: null", {}, "has no value"),
        ("rate: 1.10", "rate: '${rate}'", {}, "rate -> rate"),
        ("size: 3", "size: 3, 1st: 1", {}, "cannot name a variable"),
        ("", "", {"sise": "1"}, "did you mean `size`?"),
        ("", "", {"shape": "[1,"}, "not valid YAML"),
        ('"${shape}"', '"$${shape}"', {}, "should be a list"),
    ],
)
def test_mistakes(errors, old, new, given, words):
    found = errors(VARIABLES.replace(old, new), variables=given)
    assert all(words in f"{each.message} {each.hint}" for each in found)


def test_a_matrix_gives_a_bundle_for_each_combination(load):
    text = matrix("{robot: [{name: g1, n: 12}, {n: 10}], gain: [0.5, 2]}", "['${robot.n}', '${path}']")
    pipelines = load("vars: {path: 'k${gain}'}\n" + text).pipelines
    assert {name: each.recipe.args for name, each in pipelines.items()} == {
        "p-g1-0.5": [12, "k0.5"],
        "p-g1-2": [12, "k2"],
        "p-2-0.5": [10, "k0.5"],
        "p-2-2": [10, "k2"],
    }
    assert {each.family for each in pipelines.values()} == {"p"}


def test_what_a_matrix_does_not_touch_has_one_recipe(load):
    first, second = load(matrix("{n: [1, 2]}")).pipelines.values()
    assert to_data(first.recipe) == to_data(second.recipe)


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        ("'logs/a/model_*.pt'", ["model_2", "model_10"]),
        ("{glob: '.\\logs\\*\\model_2.pt'}", ["a_model_2", "b_model_2"]),
        ("'**/*_2.pt'", ["logs_a_model_2", "logs_b_model_2"]),
        (
            "[logs/a/model_10.pt, logs/a/model_2.pt, logs/b/model_2.pt]",
            ["model_10", "logs_a_model_2", "logs_b_model_2"],
        ),
        ("['../../up', '..', 'a b']", ["up", "_", "a_b"]),
    ],
)
def test_labels(load, tmp_path, axis, labels):
    touch(tmp_path, "logs/a/model_2.pt", "logs/a/model_10.pt", "logs/b/model_2.pt", "build/p/policy_2.pt")
    assert list(load(matrix(f"{{c: {axis}}}")).pipelines) == [f"p-{label}" for label in labels]


def test_a_glob_gives_relative_paths_and_is_listed_for_watching(load, tmp_path):
    touch(tmp_path, "logs/${odd}.pt")
    manifest = load(matrix("{c: './logs/*.pt'}", "['${c}']"), on_glob=(globs := []).append)
    assert manifest.pipelines["p-odd"].recipe.args == ["logs/${odd}.pt"]
    assert globs == ["logs/*.pt"]


@pytest.mark.parametrize(
    "axes", ["{a: [x-y, x], b: [z, y-z]}", "{a: [x, X], b: [m.pt, m.onnx]}", "{a: [%s, %sy], b: [1, 2]}"]
)
def test_names_never_collide_and_do_not_depend_on_order(load, axes):
    names = list(load(matrix(axes.replace("%s", "x" * 300))).pipelines)
    assert len({name.lower() for name in names}) == 4
    assert max(map(len, names)) <= 200
    assert set(load(matrix(axes.replace("%s", "x" * 300).replace("[z, y-z]", "[y-z, z]"))).pipelines) == set(names)


def test_set_narrows_a_matrix_and_keeps_its_names(load, tmp_path):
    touch(tmp_path, "logs/a/m.pt", "logs/b/m.pt")
    text = matrix("{robot: [{name: g1, n: 12}, {name: h1, n: 10}], c: 'logs/*/m.pt'}", "['${robot.n}', '${c}']")
    pipelines = load(text, variables={"robot": "h1", "c": "./logs/b/m.pt"}).pipelines
    assert {name: each.recipe.args for name, each in pipelines.items()} == {"p-h1-b_m": [10, "logs/b/m.pt"]}
    assert list(load(text, variables={"robot": "g1", "c": "[new.pt, a_m]"}).pipelines) == ["p-g1-new", "p-g1-a_m"]


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ("{c: 'none/*.pt'}", "matches no file"),
        ("{c: []}", "list of values"),
        ("{c: [1, 1]}", "twice"),
        ("[c]", "mapping"),
    ],
)
def test_matrix_mistakes(errors, axes, words):
    assert words in errors(matrix(axes, "['${c}']"))[-1].message


def test_a_combination_cannot_take_the_name_of_a_pipeline(errors):
    assert "share its files" in errors(matrix("{c: [a]}") + "\n  p-a: {entry: 'm:f'}")[0].message
