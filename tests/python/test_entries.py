"""Annotated code, whose loop may keep state of its own around the node."""

import textwrap

import numpy as np
import pytest
import torch

from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import load_tensors
from leapp_build.validate.reference import graph_step
from tests.python.harness import signal

ENTRY = """
def run(values=torch.linspace(-1, 1, 20).reshape(5, 4), results=None):
    counter, gain, target, settings = 0, 1.0, torch.zeros(4), dict(scale=2.0)
    for step, value in enumerate(values):
{before}
        x = annotate.input_tensors("n", dict(x=value))
{inside}
        annotate.output_tensors("n", dict(y=y))
        if results is not None:
            results.append(y.clone())
{after}
"""
LATE = "if step == 2: settings['scale'] = __import__('time').time()"


def traced(project, inside, before="pass", after="pass"):
    parts = {"inside": inside, "before": before, "after": after}
    project.write(ENTRY.format(**{name: textwrap.indent(text, " " * 8) for name, text in parts.items()}))
    return project.annotate()


@pytest.mark.parametrize(
    "parts",
    [
        {"inside": "counter += 1\nif counter % 4 == 0: target = x * 2\ny = target - x"},
        {"inside": "if counter % 4 == 0: target = x * 2\ny = target - x", "after": "counter += 1"},
        {"inside": "y = x * min(counter / 30, 1)", "before": "counter += 1"},
        {"inside": "y = x * (3 if step > 40 else 1)"},
        {"inside": "y = x + target if x[0] > 0 else x", "after": "target = y"},
        {"inside": "settings['scale'] *= 0.99\ny = x * settings['scale']"},
    ],
)
def test_the_loop_s_own_variables_are_state(project, parts):
    found = traced(project, **parts).passes()
    import user

    values, results = list(signal(60)), []
    user.run([*map(torch.tensor, values)], results)
    step, state = (
        graph_step(Graph.load(found.files.graph), load_tensors(found.files.weights)),
        load_tensors(found.files.initial),
    )
    for x, wanted in zip(values, results, strict=True):
        got = step({"x": x, **state})
        np.testing.assert_allclose(got["y"], wanted.numpy(), rtol=1e-5, atol=1e-6)
        state = {name: got[name] for name in state}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("gain", {"inside": "y = x * gain if x[0] > 0 else x", "before": "gain = float(value[1])"}),
        ("gain", {"inside": "y = x * gain if x[0] > 5 else x", "after": "gain = __import__('time').time()"}),
        ("scale", {"inside": "y = x * settings['scale'] if x[0] > 5 else x", "after": LATE}),
        ("target", {"inside": "y = x + target if x[0] > 5 else x", "before": "target.copy_(value * 2)"}),
    ],
)
def test_what_changes_outside_the_node_is_refused_by_name(project, name, parts):
    problem = traced(project, **parts).node.refusals[0]
    assert f"{name}`" in problem.message
    assert "not an input" in problem.message
