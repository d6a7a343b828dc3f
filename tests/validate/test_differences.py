import math

import numpy as np
import pytest

from leapp_build.ir.graph import Graph, Op, Ref, Value, Weight
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import numpy_dtype
from leapp_build.ir.verdict import Tolerance
from leapp_build.validate.compare import compare
from leapp_build.validate.effort import affordable_ticks, cost_of
from leapp_build.validate.sizes import other_sizes

LOOSE = Tolerance(rtol=0.1, atol=5)


@pytest.mark.parametrize(
    ("got", "want", "problem"),
    [
        ([1.0, 300.0], [1.0, 200.0], "is off by 100 at [1]: 300, expected 200 within 25 (1 of 2 elements differ)"),
        (math.nan, 1.0, "is NaN, expected 1"),
        (math.nan, math.nan, "is NaN, as it is in the reference"),
        (1.0, math.inf, "is 1, expected inf"),
        (-math.inf, math.inf, "is -inf, expected inf"),
        ([1.0], 1.0, "has shape [1], expected []"),
        (np.float32(1), 1.0, "has dtype float32, expected float64"),
        (2**60 + 1, 2**60, f"is {2**60 + 1}, expected exactly {2**60}"),
        (True, False, "is True, expected exactly False"),
    ],
)
def test_what_differs_is_described(got, want, problem):
    difference = compare(np.array(got), np.array(want), LOOSE)
    assert (difference.problem, difference.margin > 1) == (problem, True)


def test_the_margin_is_a_share_of_what_is_allowed():
    got, want = (np.array(values, numpy_dtype("bfloat16")) for values in ([55, math.inf], [50, math.inf]))
    difference = compare(got, want, LOOSE)
    assert (difference.error, difference.margin, difference.problem) == (5, 0.5, "")
    assert compare(np.zeros(2), np.zeros(2), Tolerance(0, 0)).margin == 0
    assert compare(np.zeros(0), np.zeros(0), LOOSE).problem == ""


def test_sizes_include_one_the_cheap_bounds_and_unequal_ones():
    port = Port("x", "float32", (2, 3), {0: Dim("batch", max=8), 1: Dim("length", min=2, max=3000)})
    found = [(sizes["batch"], sizes["length"]) for sizes in other_sizes([port], growth=100)]
    assert found == [(4, 5), (1, 5), (4, 2), (1, 2), (8, 3)]
    assert other_sizes([Port("x", "float32", (2,))], 100) == []
    assert other_sizes([Port("x", "float32", (4,), {0: Dim("n", 3, 4)})], 100) == [{"n": 3}]


@pytest.mark.parametrize(("rows", "ticks"), [(1, 50), (100_000, 2)])
def test_a_larger_graph_gets_fewer_ticks(rows, ticks):
    ports = (Port("x", "float32", (1,)),)
    ops = (
        Op("aten.expand.default", (Ref(0), (rows, 512)), {}, (Value("float32", (rows, 512)),)),
        Op("aten.linear.default", (Ref(2), Ref(1)), {}, (Value("float32", (rows, 512)),)),
    )
    assert affordable_ticks(cost_of(Graph(ports, (Weight("w", "float32", (512, 512)),), ops, ports, ()))) == ticks
