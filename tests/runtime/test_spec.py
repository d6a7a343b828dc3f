import contextlib
import copy

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leapp_build.errors import BundleError, LeappError
from leapp_build.ir.port import Dim
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.spec import read_spec
from tests.runtime.bundles import batched, controller, document, edit, floats

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def spec(tmp_path):
    return controller(tmp_path / "walk")


def first_input(data):
    return data["models"]["observe"]["inputs"][0]


def test_runs_the_dialect_of_isaac_ros_4_5(spec):
    def rewrite(data):
        data["pipeline"]["feedback_connections"] = data["pipeline"].pop("feedback_flow")
        del data["system information"]
        first_input(data).update(shape="[2]", element_names=[[]])
        for model in data["models"].values():
            model["parameters"] = {"model_path": model["parameters"]["model_path"], "backend": "triton"}
            for each in model["inputs"] + model["outputs"]:
                del each["dtype"]

    manager = InferenceManager(edit(spec, rewrite))
    assert [manager({"observe/position": floats(1, 1)})["actuate/target"][0] for _ in range(2)] == [-3, -11]


def test_reads_exporter_names_variable_sizes_and_unknown_keys(spec):
    def rewrite(data):
        data["models"]["policy"]["parameters"]["backend"] = "onnx-dynamo"
        first_input(data).update(shape=[-1], element_names=None)
        variable = {"symbol": "n", "max": 9, "expression": {"terms": {"m": 2}, "offset": 0}}
        data["models"]["actuate"]["outputs"][0]["axes"] = [{"variable": variable}]
        data["robot"] = {"mass": 35}

    read = read_spec(edit(spec, rewrite))
    assert read.models["policy"].runtime == "onnx" and read.document["robot"] == {"mass": 35}
    assert read.pipeline.nodes[0].inputs[0].dynamic[0].max is None
    assert read.pipeline.nodes[2].outputs[0].dynamic == {0: Dim("n", 1, 9, formula=(0, "m", 2, "*", "+"))}
    assert not read.pipeline.notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_a_spec_as_an_editor_saved_it(spec, encoding):
    text = spec.read_text(encoding="utf-8").replace("[[hip, knee]]", "[[on, 010]]").replace("\n", "\r\n")
    spec.write_bytes(text.encode(encoding))
    assert read_spec(spec).pipeline.nodes[0].inputs[0].semantics["element_names"] == [["on", "010"]]


def test_doubtful_specs_load_with_a_warning(spec):
    def rewrite(data):
        data["models"] = dict(reversed(data["models"].items()))
        data["pipeline"]["inputs"] = None
        data["system information"]["leapp config version"] = "2.0"

    read = read_spec(edit(spec, rewrite))
    assert [node.name for node in read.pipeline.nodes] == ["observe", "policy", "actuate"]
    assert list(map(str, read.inputs)) == ["observe/position"]
    assert len(read.pipeline.notes) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.pop("models"), "not a bundle's spec"),
        (lambda data: first_input(data).update(dtype="float23"), "did you mean `float32`"),
        (lambda data: first_input(data).update(shape=[2.5]), "must be a list of sizes"),
        (lambda data: first_input(data).update(name="last"), "`observe/last` appears twice"),
        (lambda data: data["pipeline"]["data_flow"].update({"observe/ob": []}), "did you mean `observe/obs`"),
        (lambda data: data["pipeline"]["data_flow"].update({"actuate/target": ["policy/obs"]}), "fed twice"),
        (lambda data: data["pipeline"]["data_flow"].update({"actuate/target": ["observe/position"]}), "has a cycle"),
        (lambda data: data["models"]["policy"]["inputs"][0].update(shape=[3]), "cannot feed `policy/obs`"),
    ],
)
def test_mistakes_are_named(spec, change, message):
    with pytest.raises(BundleError, match=message):
        read_spec(edit(spec, change))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(BOMB, "expands past the limit", id="aliases"),
        pytest.param(CHAIN, "nests deeper", id="alias chain"),
        pytest.param("- " * 200_000, "nests deeper", id="nesting"),
        pytest.param("#" * 17 * 2**20, "larger than the limit", id="size"),
        ("a: &a [*a]", "does not follow a finished anchor"),
        ("models: {}\nmodels: {}", r"spec.yaml:2:1: .*appears twice"),
        ("a: !!python/object:os.system {}", "not valid YAML"),
        ("a: !!int [1]", "not valid YAML"),
        ("a: !!bool {}", "not valid YAML"),
        ("a: !!map x", "not valid YAML"),
        ("a: !!float ''", "not valid YAML"),
        ("a: \x00", "not valid YAML"),
    ],
)
def test_text_past_the_limits_or_not_yaml_is_refused(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(BundleError, match=message):
        read_spec(tmp_path / "spec.yaml")


def test_paths_that_hold_no_spec(tmp_path):
    for path, message in ((tmp_path / "none.yaml", "does not exist"), (tmp_path, "holds no spec")):
        with pytest.raises(BundleError, match=message):
            read_spec(path)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.binary(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "variable", "names", "kind", "min", "multiple_of", 1, None]), inner)
    ),
    max_leaves=5,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, (dict, list)):
            yield from places(item)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [controller, lambda folder: batched(folder, floats([0], [0]))])
def test_any_edit_gives_a_result_or_our_own_error(tmp_path, make):
    spec = make(tmp_path / "walk")
    original, text = document(spec), spec.read_bytes()

    def survives(content):
        spec.write_bytes(content)
        with contextlib.suppress(LeappError):
            assert read_spec(spec).pipeline.nodes
            InferenceManager(spec)

    @settings(SEEDED, max_examples=150)
    @given(st.randoms(use_true_random=True), VALUES, st.text("[]{}&*!:-,'\"#\n a1<|?", max_size=5))
    def check(random, value, noise):
        data = copy.deepcopy(original)
        holder, key = random.choice(list(places(data)))
        holder[key] = value
        survives(yaml.dump(data, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False).encode())
        at = random.randrange(len(text))
        survives(text[:at] + noise.encode() + text[at + random.randrange(4) :])

    check()
