import enum

import numpy as np
import pytest

from leapp_build.errors import UsageError
from leapp_build.ir.port import Dim
from leapp_build.ir.semantics import axis_labels, check_semantics, normalize_semantics
from tests.runtime.bundles import port

TIME = "__temporal_axis__"


def test_normal_form():
    kind = enum.Enum("Kind", {"KP": "kp"}, type=str).KP
    given = {"extra": {"gain": np.float32(2)}, "element_names": ("a", "b"), "axes": None, "kind": kind}
    normal = normalize_semantics(given)
    assert list(normal.items()) == [("kind", "kp"), ("element_names", [["a", "b"]]), ("gain", 2.0)]
    assert type(normal["kind"]) is str and normalize_semantics(normal) == normal
    with pytest.raises(UsageError, match="type object"):
        normalize_semantics({"source": object()})


@pytest.mark.parametrize("names", [["a", "b"], [["a", "b"]], [None, ["a", "b"]], [[], ["a", "b"]], ["env", ["a", "b"]]])
def test_names_align_to_the_last_axes(names):
    described = port("x", 1, 2, element_names=names)
    assert axis_labels(described) == {1: ["a", "b"]} and not check_semantics(described, "input")


@pytest.mark.parametrize(
    ("semantics", "message"),
    [
        ({"element_names": ["a"]}, "1 name for axis 1"),
        ({"element_names": ["a", "b", "c"]}, "add null for later axes"),
        ({"element_names": [None, None, None]}, "describes 3 axes"),
        ({"element_names": 3}, "must be a list"),
        ({"element_names": [TIME, None]}, "positive `temporal_period_ms`"),
        ({"element_names": [TIME, TIME]}, "more than one"),
        ({"element_names": ["a", "b"], "dynamic": {1: Dim("n")}}, "whose size varies"),
        ({"element_names": ["a", "b"], "axes": [None, None]}, "exclude each other"),
        ({"axes": [None]}, "describes 1 axes"),
        ({"axes": [{"names": ["a"]}, None]}, "1 name for axis 0"),
        ({"axes": [{"kind": "time", "period_ms": 0}, None]}, "positive `period_ms`"),
        ({"is_setpoint": True}, "cannot be a setpoint"),
        ({"spatial": {"expressed_in": {"selector": "world"}}}, "`expressed_in` must be"),
        ({"shape": [6]}, "cannot be set"),
        ({"kind": 3}, "must be text"),
    ],
)
def test_what_does_not_fit_is_named(semantics, message):
    (problem,) = check_semantics(port("x", 3, 2, **semantics), "output")
    assert message in problem
