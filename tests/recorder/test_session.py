import builtins
import collections
import gc
import itertools

import pytest
import torch
from torch import nn

from leapp_build.errors import TraceError
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.recorder.values import Result
from tests.recorder.harness import assert_faithful, refusals, sample, trace


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.full((2, 3), 0.5))

    def forward(self, x):
        self.level.mul_(0.5).add_(x)
        return self.level * 2


class Reassigned(InPlace):
    def forward(self, x):
        self.level = 0.5 * self.level + x
        return self.level * 2


class Delay:
    def __init__(self):
        self.line = collections.deque([torch.full((2, 3), float(step)) for step in range(3)], maxlen=3)

    def __call__(self, x):
        oldest = self.line[0]
        self.line.append(x * 2)
        return oldest + x


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.level = None

    def forward(self, x):
        self.level = (torch.zeros(2, 3) if self.level is None else self.level) * 0.5 + x
        return self.level * 2


STATEFUL = [InPlace, Reassigned, Delay, lambda: torch.jit.script(InPlace()), lambda: torch.jit.script(Reassigned())]


@pytest.mark.parametrize("ticks", [1, 3])
@pytest.mark.parametrize("make", STATEFUL)
def test_hidden_state_becomes_a_feedback_edge(make, ticks):
    traced = assert_faithful(make, ticks=ticks)
    assert traced.pipeline.edges[0].feedback
    assert any("found state" in note.message for note in traced.pipeline.nodes[0].notes)


@pytest.mark.parametrize("ticks", [1, 3])
def test_state_may_start_unset(ticks):
    assert_faithful(Lazy, ticks=ticks)


def test_a_buffer_that_is_overwritten_first_is_no_state():
    buffer = torch.empty(2, 4)

    def step(x):
        buffer[:, [2, 0, 1]] = x
        buffer[:, 3] = 1
        return buffer * 2

    assert not assert_faithful(lambda: step).pipeline.edges


def test_an_iterator_is_refused():
    count = itertools.count()
    assert "`count`" in refusals(lambda x: x * next(count))[0].message


def test_a_branch_on_a_tensor_counter_is_followed():
    def make():
        count = torch.zeros(())

        def step(x):
            count.add_(1)
            return x * 2 if count > 4 else x

        return step

    assert_faithful(make)


def test_weights_have_their_names_and_stay_out_of_the_graph():
    def tied():
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        net[1].weight = net[0].weight
        return net

    first = trace(tied()).nodes["node"]
    with torch.inference_mode():
        second = trace(tied(), ticks=1).nodes["node"]
    assert list(first.weights) == ["0.weight", "0.bias", "1.bias"]
    assert first.graph == second.graph
    assert [origin.module for origin in first.origins] == ["0", "1"]


def two_nodes(between, ticks=3):
    last = torch.zeros(2, 3)
    with Session("pipeline") as session:
        for seed in range(ticks):
            given = session.inputs("a", {"x": sample(seed), "unused": sample(9), "last": last})
            y = (given["x"] + given["last"])[:, :]
            session.outputs("a", {"y": y}, {}, None, {})
            y = session.inputs("b", {"y": between(y)})["y"]
            last = y.tanh()
            session.outputs("b", {"last": last, "z": y * 2}, {}, None, {})
        session.inputs("a", {"x": sample(0)})
    return session.finish()


def test_edges_follow_copies_and_an_unfinished_tick_is_ignored():
    traced = two_nodes(lambda y: y.detach().clone())
    edges = {(str(edge.source), str(edge.target), edge.feedback) for edge in traced.pipeline.edges}
    assert edges == {("a/y", "b/y", False), ("b/last", "a/last", True)}
    assert list(map(str, traced.pipeline.outputs)) == ["b/z"]
    assert traced.pipeline.node("a").pruned == ("unused",)
    assert len(traced.nodes["a"].samples[0].ticks) == 3
    assert not any(node.refusals for node in traced.pipeline.nodes)


@pytest.mark.parametrize("between", [lambda y: y * 2, lambda y: y.clamp_(-9, 9), lambda y: y if y.sum() < 99 else -y])
def test_work_between_nodes_is_refused(between):
    assert two_nodes(between).pipeline.node("b").refusals


def test_a_tick_of_a_later_entry_is_compared_with_the_first():
    session = Session("pipeline")
    for gain in (1, 2):
        with session:
            session.outputs("node", {"y": session.inputs("node", {"x": sample(0)})["x"] * gain}, {}, None, {})
    assert session.finish().pipeline.nodes[0].refusals


def test_memory_does_not_grow_with_ticks():
    step, counts, log = Reassigned(), [], []
    with Session("pipeline") as session:
        for seed in range(40):
            log.append(step(session.inputs("node", {"x": sample(seed)})["x"]))
            session.outputs("node", {"y": log[-1]}, {}, None, {})
            if seed in (19, 39):
                gc.collect()
                counts.append(collections.Counter(map(type, gc.get_objects()))[Result])
    assert counts[0] == counts[1]


def test_misuse_raises_and_everything_is_undone():
    before = builtins.len, torch.compiler.is_compiling
    with pytest.raises(TraceError, match="not running"), Session("pipeline") as session:
        x = session.inputs("node", {"x": sample(0)})["x"]
        session.outputs("nod", {"y": x[x > 0]}, {}, None, {})
    assert (builtins.len, torch.compiler.is_compiling) == before
    assert nn.Linear(3, 3)(x).requires_grad
