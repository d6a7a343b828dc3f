import collections
import subprocess
import sys

import numpy as np
import pytest
import torch

from leapp_build import Axis, TensorSemantics, Variable, annotate
from leapp_build.ir.port import Dim

Pair = collections.namedtuple("Pair", "left right")
TAKING_NAMES = (annotate.input_tensors, annotate.output_tensors, annotate.state_tensors, annotate.update_state)


@pytest.mark.parametrize("call", [*TAKING_NAMES, annotate.register_buffer])
def test_outside_a_trace_values_come_back_as_they_are(call):
    x, nested = torch.ones(2), {"a": [torch.ones(1)]}
    assert call("n", {"x": x}) is x
    assert call("n", TensorSemantics("x", x)) is x
    assert call("n", [TensorSemantics("x", x)]) is x
    both = call("n", {"x": x, "nested": nested})
    assert type(both) is tuple and both[0] is x and both[1] is nested


def test_outside_a_trace_nothing_heavy_is_imported():
    code = """
import sys
from leapp_build import annotate, start, Kind, ExportManager
annotate.output_tensors("n", {"y": annotate.input_tensors("n", {"x": [1]})})
assert annotate.method()(abs)(-1) == 1
heavy = ("torch", "numpy", "leapp_build.engine", "leapp_build.trace.recorder", "leapp_build.trace.annotated.session")
assert not [name for name in heavy if name in sys.modules]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("call", TAKING_NAMES)
@pytest.mark.parametrize(
    ("tensors", "error", "words"),
    [
        (torch.ones(1), TypeError, "bare Tensor"),
        ([TensorSemantics("x", torch.ones(1)), torch.ones(1)], TypeError, "Tensor in a list"),
        ([TensorSemantics("x", torch.ones(1))] * 2, ValueError, "two values named `x`"),
        (TensorSemantics(ref=torch.ones(1)), ValueError, "without a `name`"),
    ],
)
def test_values_without_one_name_each_are_refused(call, tensors, error, words):
    with pytest.raises(error, match=words):
        call("n", tensors)


def test_nested_values_become_ports_and_keep_their_types(notebook):
    zero = torch.zeros(1)
    given = collections.OrderedDict(a=[zero, Pair(np.zeros(1), "label")], b=collections.UserDict({0: zero}), c=None)
    got = annotate.input_tensors("n", {"x": given})
    assert notebook.ports("inputs") == ["x_a_0", "x_a_1_0", "x_b_0"]
    assert got == {"a": [1, Pair(1, "label")], "b": {0: 1}, "c": None}
    assert [type(each) for each in (got, got["a"][1], got["b"])] == [
        collections.OrderedDict,
        Pair,
        collections.UserDict,
    ]
    assert given["a"][0] is zero and given["b"][0] is zero


def test_a_tensordict_is_flattened_and_left_alone(notebook):
    import tensordict

    given = tensordict.TensorDict({"policy": torch.zeros(1, 2), "eyes": {"left": torch.zeros(1)}}, [1]).lock_()
    got = annotate.input_tensors("n", {"obs": given})
    assert notebook.ports("inputs") == ["obs_policy", "obs_eyes_left"]
    assert got.batch_size == (1,) and (got == 1).all() and (given == 0).all()


def test_names_that_clash_once_flattened_are_refused(notebook):
    with pytest.raises(ValueError, match="both named `x_a`"):
        annotate.input_tensors("n", {"x": {"a": torch.ones(1)}, "x_a": torch.ones(1)})


def test_a_number_is_no_port_and_gets_one_warning(notebook, caplog):
    for _ in range(2):
        assert annotate.input_tensors("n", {"x": torch.zeros(1), "dt": 0.02})[1] == 0.02
    assert notebook.ports("inputs") == ["x", "x"]
    (record,) = caplog.records
    assert "`dt` of node `n` is not a tensor" in record.getMessage() and "test_annotate.py" in record.getMessage()


def test_state_must_be_tensors(notebook):
    with pytest.raises(TypeError, match=r"`count`.* not int"):
        annotate.state_tensors("n", {"count": 0})


def test_semantics_arrive_before_the_value(notebook):
    x = TensorSemantics("x", torch.zeros(2, 3), "kp", axes=[Axis(variable=Variable("batch", max=8)), None])
    annotate.state_tensors("n", x)
    meaning = ("x", {"kind": "kp"}, {0: Dim("batch", 1, 8)})
    assert notebook.calls[:2] == [("describe", "n", "input", *meaning), ("describe", "n", "output", *meaning)]
    assert notebook.calls[2][0] == "state"


def test_set_semantics_needs_no_tensors(notebook):
    annotate.set_semantics("n", inputs=[TensorSemantics("x", kind="a")], outputs={"y": {"kind": "b", "unit": "m"}})
    assert notebook.heard("describe") == [
        ("n", "input", "x", {"kind": "a"}, {}),
        ("n", "output", "y", {"kind": "b", "unit": "m"}, {}),
    ]


@pytest.mark.parametrize(
    ("options", "heard"),
    [
        ({}, (None, {})),
        ({"export_with": None}, ("none", {})),
        ({"export_with": "onnx", "backend_params": {"opset_version": np.int64(17)}}, ("onnx", {"opset_version": 17})),
    ],
)
def test_export_options(notebook, options, heard):
    y = torch.ones(1)
    assert annotate.output_tensors("n", {"y": y}, static_outputs={"gains": {"kp": y}}, **options) is y
    assert notebook.heard("outputs") == [("n", {"y": y}, {"gains_kp": y}, *heard)]


def test_a_misspelt_option_gets_a_suggestion(notebook, caplog):
    annotate.output_tensors("n", {"y": torch.ones(1)}, exportwith="onnx")
    assert "did you mean `export_with`?" in caplog.text


def test_buffers_need_no_names(notebook):
    assert annotate.register_buffer("n", [torch.zeros(1), torch.ones(1)]) == (1, 2)
    assert notebook.ports("buffers") == ["buffer_0", "buffer_1"]


def test_mirroring_pairs_the_leaves(notebook):
    a, b = torch.zeros(1), torch.ones(1)
    target = {"q": [b], "p": a}
    assert annotate.mirror_leapp_tags({"p": a, "q": [b]}, target) is target
    assert notebook.heard("mirror") == [(a, a), (b, b)]
    with pytest.raises(ValueError, match="same structure"):
        annotate.mirror_leapp_tags([a], [a, b])
