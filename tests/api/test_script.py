import inspect
import logging
import types

import numpy as np
import pytest
import torch
import yaml

import leapp_build as leapp
from leapp_build import annotate
from leapp_build.errors import TraceError, UsageError
from leapp_build.trace.annotations import listener


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tick(compute=torch.tanh, node="n"):
    y = compute(annotate.input_tensors(node, {"x": torch.randn(2)}))
    return annotate.output_tensors(node, {"y": y}, export_with="jit")


def test_the_signatures_are_leapps():
    def defaults(function):
        return [(name, each.default) for name, each in inspect.signature(function).parameters.items()]

    assert defaults(leapp.start)[1:] == [
        *[("save_path", "."), ("verbose", False), ("dry_run", False), ("non_traced", None), ("max_cached_io", 5)],
        *[("global_patching", True), ("patching", None), ("assume", ())],
    ]
    assert defaults(leapp.compile_graph) == [
        *[("visualize", True), ("verbose", None), ("validate", True), ("rtol", 1e-3), ("atol", 1e-5)],
        *[("strict", True), ("graph_configs", None)],
    ]


def test_a_script_exports_the_weights_that_it_traced(tmp_path, caplog):
    caplog.set_level(logging.INFO, "leapp_build")
    model, x = torch.nn.Linear(2, 2), torch.ones(2)
    leapp.start("robots/arm", save_path="out")
    tick(model)
    leapp.stop()
    expected = model(x).detach()
    torch.nn.init.zeros_(model.weight)

    assert leapp.compile_graph(visualize=False, graph_configs=leapp.GraphConfigs(50)) == {"n": True}
    spec = tmp_path / "out/robots/arm/arm.yaml"
    assert yaml.safe_load(spec.read_bytes())["pipeline"]["configs"] == {"frequency": 50}
    torch.testing.assert_close(leapp.InferenceManager(str(spec)).run_policy({"n/x": x})["n/y"], expected)
    assert "export arm/n" in caplog.text
    assert any(each.levelno == logging.WARNING and "one tick" in each.getMessage() for each in caplog.records)

    caplog.clear()
    assert leapp.compile_graph(visualize=False, validate=False) is True
    assert "export arm/n" not in caplog.text


def test_a_refusal_is_raised_and_nothing_is_published(tmp_path):
    leapp.start("arm")
    tick(lambda x: x * x.data_ptr())
    leapp.stop()
    with pytest.raises(TraceError, match=r"test_script\.py"):
        leapp.compile_graph()
    assert not (tmp_path / "arm" / "arm.yaml").exists()


def test_calls_out_of_order():
    with pytest.raises(UsageError, match="no trace is running"):
        leapp.stop()
    with pytest.raises(UsageError, match="no trace to export"):
        leapp.compile_graph()
    leapp.start("arm")
    with pytest.raises(UsageError, match="call stop"):
        leapp.compile_graph()


def test_a_trace_that_never_stopped_gives_way_to_the_next():
    library = types.SimpleNamespace(f=abs)
    untouched = (torch.from_numpy, np.array, abs)
    leapp.start("first", patching=[leapp.FunctionPatch(library, "f", abs)])
    with pytest.raises(ZeroDivisionError):
        tick(lambda x: 1 / 0)
    leapp.start("second")
    tick()
    assert leapp.ExportManager.is_interpret_graph_enabled()
    leapp.stop()
    assert listener() is None and (torch.from_numpy, np.array, library.f) == untouched


def test_a_patch_takes_only_the_traced_calls():
    library = types.SimpleNamespace(f=lambda x: "original")
    heard = []

    def compute(x):
        heard.extend([library.f(x), library.f(x=[x.numpy()]), library.f(x[0].item())])
        heard.extend([library.f(torch.ones(1)), library.f(np.ones(1)), library.f(3)])
        return x + 1

    leapp.start("arm", patching=[leapp.FunctionPatch(library, "f", lambda x: "replacement")])
    tick(compute)
    leapp.stop()
    assert heard == ["replacement"] * 3 + ["original"] * 3


@pytest.mark.parametrize(("names", "words"), [(["f", "g"], "not a function"), (["f", "f"], "twice")])
def test_a_bad_patch_leaves_nothing_behind(names, words):
    library = types.SimpleNamespace(f=abs)
    with pytest.raises(ValueError, match=words):
        leapp.start("arm", patching=[leapp.FunctionPatch(library, name, round) for name in names])
    assert library.f is abs and listener() is None


def test_under_a_build_a_script_only_passes_its_arguments_on(notebook, tmp_path):
    leapp.start("arm", non_traced="camera", max_cached_io=2, assume=["arm.py:3"])
    tick()
    leapp.stop()
    tick(node="after")
    assert leapp.compile_graph(graph_configs=leapp.GraphConfigs(50))
    assert [node for node, *_ in notebook.heard("outputs")] == ["n"]
    assert notebook.heard("configure") == [
        ({"assume": ["arm.py:3"], "disabled": ["camera"], "kept_ticks": 2},),
        ({"configs": {"frequency": 50}},),
    ]
    assert not list(tmp_path.iterdir())
