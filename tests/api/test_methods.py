import functools
import inspect

import pytest
import torch

from leapp_build import annotate

X = torch.zeros(1)


def named(a, b):
    total = a + b
    return total, a - b


def forwarded(a):
    return named(a, a)


def packed(a):
    pair = a, a
    return pair  # noqa: RET504


def starred(a, *rest):
    return [a, *rest]


@pytest.mark.parametrize(
    ("decorator", "function", "args", "kwargs", "inputs", "outputs"),
    [
        (annotate.method, named, (), {"b": X, "a": X}, ["b", "a"], ["total", "output2"]),
        (annotate._method, named, (), {"b": X, "a": X}, ["a", "b"], ["total", "output2"]),
        (annotate.method, named, (X, 2.0), {}, ["a"], ["total", "output2"]),
        (annotate.method, forwarded, (X,), {}, ["a"], ["output1_0", "output1_1"]),
        (annotate.method, packed, (X,), {}, ["a"], ["pair_0", "pair_1"]),
        (annotate._method, starred, (X, X), {}, ["a", "rest_0"], ["output1_0", "output1_1"]),
        (annotate.method, torch.nn.Tanh(), (X,), {}, ["input"], ["output1"]),
        (annotate.method, functools.partial(named, X), (X,), {}, ["b"], ["output1_0", "output1_1"]),
        (annotate.method, torch.tanh, (X,), {}, ["arg_0"], ["output1"]),
    ],
)
def test_port_names(notebook, decorator, function, args, kwargs, inputs, outputs):
    decorator()(function)(*args, **kwargs)
    assert (notebook.ports("inputs"), notebook.ports("outputs")) == (inputs, outputs)


def test_the_function_computes_with_what_the_listener_gave(notebook):
    assert annotate.method(node_name="sum", export_with="jit")(named)(X, b=X) == (2, 0)
    assert notebook.heard("outputs") == [("sum", {"total": 2, "output2": 0}, {}, "jit", {})]


def test_outside_a_trace_it_is_the_function():
    wrapped = annotate.method()(named)
    assert wrapped(3, 1) == (4, 2)
    assert wrapped.__name__ == "named" and inspect.signature(wrapped) == inspect.signature(named)


class Stage:
    def __init__(self):
        self.gain = torch.ones(1)

    @annotate._method(inputs=["self.gain"], outputs=["self.last"])
    def step(self, x):
        self.last = self.gain * x
        return x


def test_attributes_are_ports_and_the_object_keeps_its_own(notebook):
    stage = Stage()
    gain = stage.gain
    stage.step(X)
    assert notebook.ports("inputs") == ["x", "gain"]
    assert notebook.heard("outputs")[0][:2] == ("step", {"x": 1, "last": 2})
    assert stage.gain is gain


def test_a_port_that_cannot_be_followed_is_refused(notebook):
    with pytest.raises(ValueError, match="lists `GLOBAL`"):
        annotate._method(inputs=["GLOBAL"])(named)(X, X)
