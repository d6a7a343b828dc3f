"""Annotated code, whose loop may keep state of its own around the node."""

import textwrap

import numpy as np
import pytest
import torch

from leapp_build import annotate
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import load_tensors
from leapp_build.trace.annotated.session import Session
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
        {"inside": "y = x * gain", "before": "if step == 40: gain = 2.0"},
        {"inside": "y = x * (2 if warm else 1)", "before": "warm = step > 40"},
        {"inside": "y = x - target", "before": "if step == 40: target = torch.ones(4)"},
        {"inside": "y = x - target", "before": "if step == 40: target[0] = 1.0"},
        {"inside": "y = x * settings['scale']", "before": "if step == 40: settings.update(scale=3.0)"},
        {"inside": "y = x * gain", "before": "gain = {40: 2.0}.get(step, gain)"},
        {"inside": "y = x * gain", "before": "if step == 40: counter = 3\ngain = 2.0 + counter"},
        {"inside": "if x[0] > 5: break\ny = x + 1"},
    ],
)
def test_the_loop_s_own_variables_are_state(project, parts):
    assert_follows(traced(project, **parts).passes())


AROUND = {
    "decimation": """
def run(values=torch.linspace(-1, 1, 16).reshape(4, 4), results=[]):
    counter = 0
    for _ in range(3 * len(values)):
        counter += 1
        if counter % 3 == 0:
            phase = counter * 0.1
            x = annotate.input_tensors("n", dict(x=values[counter // 3 - 1]))
            y = x * phase
            annotate.output_tensors("n", dict(y=y))
            results.append(y)
""",
    "callback": """
class Controller:
    ticks, level = 0, torch.zeros(4)

    def step(self, value):
        x = annotate.input_tensors("n", dict(x=value))
        y = x + self.level
        annotate.output_tensors("n", dict(y=y))
        self.level = self.level + 0.1
        return y

def run(values=torch.linspace(-1, 1, 16).reshape(4, 4), results=[]):
    controller = Controller()
    results += [controller.step(value) for value in values]
""",
}


@pytest.mark.parametrize("name", AROUND)
def test_the_code_between_two_ticks_is_followed(project, name):
    project.write(AROUND[name])
    assert_follows(project.annotate().passes())


def test_what_another_node_may_change_is_refused_though_no_tick_changed_it(project):
    first = 'x = annotate.input_tensors("m", dict(x=value))\nif x[0] > 5: settings["scale"] *= 2\n'
    project.write(
        ENTRY.format(
            before=textwrap.indent(first + 'annotate.output_tensors("m", dict(z=x * 2))', " " * 8),
            inside=" " * 8 + 'y = x * settings["scale"]',
            after="",
        )
    )
    import user

    with Session("pipeline") as session:
        user.run()
    assert "scale`" in session.finish().pipeline.node("n").refusals[0].message


def assert_follows(found):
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


EPISODES = """
def run(values=torch.linspace(-1, 1, 20).reshape(5, 4)):
    for episode in range(1):
        last = torch.zeros(4)
        for value, gain in zip(values, [2.0] * 100 + [3.0]):
            x = annotate.input_tensors("n", dict(x=value))
            last = 0.9 * last + gain * x
            annotate.output_tensors("n", dict(y=last * 1))
"""


def warnings_of(found):
    return {note.where.text.strip(): note.message for note in found.node.notes if note.level == "warning"}


def test_what_a_loop_may_reset_or_take_from_a_list_is_warned_of_at_its_line(project):
    project.write(EPISODES)
    found = warnings_of(project.annotate())
    assert "may set `last` anew" in found.pop("last = torch.zeros(4)")
    assert ["may change `gain`" in message for message in found.values()] == [True]


def test_a_reset_of_the_state_is_warned_of_and_one_of_what_no_output_reads_is_not(project):
    inside, after = "target = 0.9 * target + x\ny = target * 2\nprint(gain)", "if step == 99: {}"
    assert "may set `target` anew" in str(warnings_of(traced(project, inside, after=after.format("target.zero_()"))))
    assert not warnings_of(traced(project, inside, after=after.format("settings.clear()")))


def test_a_loop_over_several_nodes_is_not_taken_for_one_that_changes_a_node():
    networks = [torch.nn.Linear(4, 2), torch.nn.Linear(4, 3)]
    with torch.no_grad(), Session("pipeline") as session:
        for value in signal(3):
            for index, network in enumerate(networks):
                x = annotate.input_tensors(f"limb{index}", {"x": torch.tensor(value)})
                annotate.output_tensors(f"limb{index}", {"y": network(x)})
    assert [node.notes for node in session.finish().pipeline.nodes] == [(), ()]
