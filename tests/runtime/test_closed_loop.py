import itertools

import numpy as np
import pytest

from leapp_build.runtime.closed_loop import ClosedLoop


def add(given):
    if given["x"] < 0:
        raise ValueError("negative")
    return {"sum": given["total"] + given["x"]}


@pytest.fixture
def loop():
    return ClosedLoop(add, {"total": "sum"}, {"total": np.array(10), "other": np.array(0)})


def test_an_endless_stream_is_read_only_as_far_as_it_is_run(loop):
    numbers = itertools.count(1)
    ticks = list(itertools.islice(loop.run({"x": np.array(each)} for each in numbers), 3))
    assert [tick.inputs for tick in ticks] == [{"x": 1, "total": 10}, {"x": 2, "total": 11}, {"x": 3, "total": 13}]
    assert (loop.state, next(numbers)) == ({"total": 16}, 4)


def test_the_state_survives_a_failed_tick_and_a_recorded_value_but_can_be_set(loop):
    with pytest.raises(ValueError, match="negative"):
        loop.tick({"x": np.array(-1)})
    assert loop.tick({"x": np.array(1), "total": np.array(99)}).outputs == {"sum": 11}
    loop.state = {"total": np.array(0)}
    assert loop.tick({"x": np.array(1)}).outputs == {"sum": 1}
