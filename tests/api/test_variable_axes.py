import pytest
import torch
import yaml

import leapp_build as leapp
from leapp_build import Axis, TensorSemantics, Variable, annotate
from leapp_build.errors import BundleError, TraceError
from leapp_build.ir import formulas
from leapp_build.ir.port import Dim
from tests.recorder.harness import assert_faithful
from tests.support import Project


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def varying(name="x", **bounds):
    return TensorSemantics(name, torch.randn(8), axes=[Axis(variable=Variable("n", **{"min": 4, "max": 32, **bounds}))])


def test_sizes_cross_edges_and_are_derived_or_read_from_the_data(tmp_path):
    with leapp.start("g"):
        for _ in range(2):
            x = annotate.input_tensors("a", varying(multiple_of=2))
            pairs, twice = x.reshape(x.shape[0] // 2, 2), torch.cat([x, x])
            annotate.output_tensors("a", {"pairs": pairs, "twice": twice}, export_with="jit")
            twice = annotate.input_tensors("b", {"twice": twice})
            annotate.output_tensors("b", {"tail": twice[1:], "kept": twice[twice > 0]}, export_with="jit")
    leapp.compile_graph(visualize=False)

    spec = yaml.safe_load((path := tmp_path / "g/g.yaml").read_bytes())
    sizes = {port["name"]: port["axes"][0]["variable"] for each in spec["models"].values() for port in each["outputs"]}
    assert sizes["pairs"]["expression"] == {"formula": {"op": "floordiv", "args": ["n", 2]}}
    assert sizes["twice"]["expression"] == {"terms": {"n": 2}, "offset": 0}
    assert sizes["twice"]["roots"] == {"n": {"min": 4, "max": 32, "multiple_of": 2}}
    assert sizes["tail"]["expression"] == {"terms": {"n": 2}, "offset": -1}
    assert "expression" not in sizes["kept"]

    results = leapp.InferenceManager(str(path)).run_policy({"a/x": torch.arange(12.0) - 9})
    assert {key: tuple(each.shape) for key, each in results.items()} == {
        "a/pairs": (6, 2),
        "b/tail": (23,),
        "b/kept": (4,),
    }
    with pytest.raises(ValueError, match="a multiple of 2"):
        leapp.InferenceManager(str(path)).run_policy({"a/x": torch.ones(7)})
    path.write_text(path.read_text().replace("offset: -1", "offset: -2"))
    with pytest.raises(BundleError, match=r"has size 23, but must be .* 22 with n=12"):
        leapp.InferenceManager(str(path)).run_policy({"a/x": torch.ones(12)})


@pytest.mark.parametrize("node", ["a", "b"])
def test_one_name_has_one_set_of_bounds(node):
    with pytest.raises(TraceError, match="conflicting bounds for the size `n`: `max` is 32"), leapp.start("g"):
        annotate.input_tensors("a", varying())
        annotate.input_tensors(node, varying("other", max=16))


@pytest.mark.parametrize(
    ("step", "size"),
    [
        (lambda x: x.flatten(), lambda n: 3 * n),
        (lambda x: x[::2], lambda n: (n + 1) // 2),
        (lambda x: (x @ x.T).flatten(), None),
        (lambda x: x[:100], None),
        (lambda x: x[x > 0], None),
    ],
)
def test_a_formula_is_written_only_if_it_always_holds(step, size):
    traced = assert_faithful(lambda: step, shapes=[(5, 3), (200, 3)], dynamic_axes={"x": {0: Dim("n")}})
    formula = traced.pipeline.nodes[0].outputs[0].dynamic[0].formula
    for n in (1, 7, 1000) if formula or size else ():
        assert formulas.evaluate(formula, {"n": n}) == len(step(torch.ones(n, 3)))
        assert not size or formulas.evaluate(
            formulas.from_expression(formulas.to_expression(formula)), {"n": n}
        ) == size(n)


def test_leapp_yaml_gives_a_multiple(tmp_path):
    manifest = """\
        version: 1
        defaults: {backend: onnx}
        pipelines:
          robot:
            nodes:
              pair:
                entry: code_:pair
                inputs:
                  x: {shape: [8], axes: [{variable: {multiple_of: 2}}]}
                dynamic_axes: {x: {0: n}}
                outputs: [pairs]
              add:
                entry: code_:add
                backend: jit
                inputs:
                  pairs: {from: pair/pairs}
                outputs: [sums]
        """
    code = "def pair(x): return x.reshape(x.shape[0] // 2, 2)\ndef add(pairs): return pairs.sum(1)"
    project = Project(tmp_path, {"leapp.yaml": manifest, "code_.py": code})
    project.build()
    assert leapp.InferenceManager("build/robot").run_policy({"pair/x": torch.ones(14)})["add/sums"].shape == (7,)
    project.edit("leapp.yaml", "[8]", "[7]")
    assert "must be a multiple of 2" in project.leapp("build").stderr
