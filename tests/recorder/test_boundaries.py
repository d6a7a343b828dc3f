"""What happens at the edges of nodes, and between them."""

import pytest
import torch

from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from tests.recorder.harness import sample, trace


def centred(examples, **options):
    home = sample(0)
    with Session("pipeline", shared=NodeOptions(**options)) as session:
        for example in examples:
            q = session.inputs("node", {"q": example(home)})["q"]
            session.outputs("node", {"y": q - home}, {}, None, {})
    return session.finish().pipeline.nodes[0]


@pytest.mark.parametrize("ticks", [1, 3])
@pytest.mark.parametrize("example", [lambda home: home, lambda home: home[None]])
def test_a_constant_that_is_also_the_example_is_refused(example, ticks):
    (refusal,) = centred([example] * ticks).refusals
    assert "q - home" in refusal.where.text
    assert "clone" in refusal.hint
    assert not centred([example] * ticks, assume=(str(refusal.where),)).refusals


def test_an_older_name_for_an_input_that_changes_is_the_input():
    assert not centred([lambda home: home.add_(1)] * 2).refusals
    assert not centred([torch.clone]).refusals


def looped(advance, ticks, **options):
    q = sample(0)
    with Session("pipeline", shared=NodeOptions(**options)) as session:
        for seed in range(ticks):
            given = session.inputs("node", {"q": q.clone(), "x": sample(seed)})
            action = (given["q"] + given["x"]).tanh()
            session.outputs("node", {"action": action}, {}, None, {})
            q = advance(q, action)
    return session.finish().pipeline.nodes[0]


SCALE = torch.full((3,), 0.5)


@pytest.mark.parametrize(("advance", "ticks"), [(lambda _, y: 0.5 * y, 2), (lambda _, y: SCALE * y, 3)])
def test_arithmetic_on_the_way_to_the_next_tick_is_refused(advance, ticks):
    (refusal,) = looped(advance, ticks).refusals
    assert "feed it back" in refusal.message
    assert not looped(advance, ticks, assume=(str(refusal.where),)).refusals


@pytest.mark.parametrize("ticks", [2, 4])
@pytest.mark.parametrize("advance", [lambda q, y: q + 0.02 * y, lambda _, y: y + torch.randn_like(y)])
def test_a_simulator_may_step_between_ticks(advance, ticks):
    node = looped(advance, ticks)
    assert not node.refusals
    assert any("simulator" in note.hint for note in node.notes)


@pytest.mark.parametrize("ticks", [1, 3])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_copy_through_python_needs_mirroring(mirrored, ticks):
    with Session("pipeline") as session:
        for seed in range(ticks):
            y = session.inputs("a", {"x": sample(seed)})["x"] * 2
            session.outputs("a", {"y": y}, {}, None, {})
            copy = torch.tensor(y.tolist())
            if mirrored:
                session.mirror(y, copy)
            session.outputs("b", {"z": session.inputs("b", {"y": copy})["y"] + 1}, {}, None, {})
    pipeline = session.finish().pipeline
    assert (len(pipeline.edges), len(pipeline.node("b").refusals)) == ((1, 0) if mirrored else (0, 1))


def test_an_assumption_that_matches_nothing_is_reported():
    def guard(x):
        return x * 2 if x.max() < 99 else x

    (note,) = trace(guard, assume=("guard", "gone.py:3")).pipeline.notes
    assert note.level == "warning"
    assert "gone.py:3" in note.message
