"""A trace's patches are checked before it begins, and are gone after it however it ends."""

import builtins
import contextlib
import sys

import numpy as np
import pytest
import torch

import leapp_build as leapp
from leapp_build.api import script
from leapp_build.errors import TraceError, UsageError
from leapp_build.trace.numpy import compiled_call_guard
from leapp_build.trace.patches import c_types, self_test


@pytest.fixture(autouse=True)
def fresh_process():
    self_test.check_patches.cache_clear()
    yield
    script.discard()


def everything():
    owners = (builtins, np, np.random, np.ndarray, np.ufunc, np.float32, np.random.Generator, torch.Tensor)
    attributes = [{name: id(each) for name, each in vars(owner).items()} for owner in owners]
    functions = (torch.cond, torch.zeros, torch.to_dlpack, torch.compiler.is_compiling, sys.gettrace())
    return attributes, functions, "len" in globals(), torch.overrides.has_torch_function((torch.ones(1),))


def begin_a_node():
    x = leapp.annotate.input_tensors("node", {"x": torch.tensor([1.0, -1.0])})
    return np.array(x[x > 0].sum().numpy()) * 2


def test_the_end_of_a_with_block_stops_the_trace(tmp_path):
    with leapp.start("bundle", tmp_path, dry_run=True):
        leapp.annotate.output_tensors("node", {"y": begin_a_node()})
    assert leapp.compile_graph(visualize=False)
    assert (tmp_path / "bundle" / "bundle.yaml").is_file()


def test_a_with_block_may_call_stop_itself(tmp_path):
    with leapp.start("bundle", tmp_path):
        leapp.stop()
    with pytest.raises(TraceError, match="no node finished"):
        leapp.compile_graph()


def test_an_exception_inside_a_node_undoes_every_patch(tmp_path):
    before = everything()
    with pytest.raises(KeyError), leapp.start("bundle", tmp_path):
        begin_a_node()
        assert "len" in globals()
        raise KeyError
    assert everything() == before
    with pytest.raises(UsageError, match="no trace to export"):
        leapp.compile_graph()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "missed"),
    [
        (self_test, "replaced", lambda *_: contextlib.nullcontext(), r"`a\[0\] = 1`"),
        (self_test, "DispatchMode", contextlib.nullcontext, r"`x \+ x`"),
        (compiled_call_guard, "call_sites", lambda code: {}, "compiled code"),
        (c_types, "_VECTORCALL", 0, r"`np.tanh\(a\)`"),
    ],
)
def test_a_patch_that_no_longer_works_refuses_the_trace(monkeypatch, tmp_path, owner, name, broken, missed):
    if name == "_VECTORCALL" and sys.version_info >= (3, 12):
        pytest.skip("Python clears the flag itself")
    if name == "call_sites" and sys.gettrace():
        pytest.skip("the check leaves a debugger alone")
    monkeypatch.setattr(owner, name, broken)
    before = everything()
    with pytest.raises(TraceError, match=f"NumPy {np.__version__}.* would not see .*{missed}"):
        leapp.start("bundle", tmp_path)
    assert everything() == before
