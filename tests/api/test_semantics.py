import numpy as np
import pytest

import leapp_build as leapp
from leapp_build import Axis, AxisKind, ExpressionFrame, GraphConfigs, Kind, TemporalAxis, TensorSemantics, Variable
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.semantics import check_semantics

X = np.zeros((4, 2), np.float32)


def test_legacy_semantics_as_the_spec_writes_them():
    port = TensorSemantics("q", X, leapp.InputKindEnum.BODY_VEL, [TemporalAxis(20), ("a", "b")], {"source": "imu"})
    assert port.to_dict() == {
        "kind": "state/body/velocity",
        "element_names": ["__temporal_axis__", ["a", "b"]],
        "temporal_period_ms": 20,
        "source": "imu",
    }
    assert TensorSemantics("q", X, element_names=["a", "b"]).element_names == [["a", "b"]]


def test_a_helper_writes_axes_and_frames():
    axes = [Axis(AxisKind.TIME, period_ms=5), Axis(AxisKind.COMPONENT, ("x", "y"))]
    port = Kind.frame_position("p", X, axes=axes, is_setpoint=True, reference="base", expressed_in=ExpressionFrame.SELF)
    assert port.to_dict() == {
        "kind": "frame/position",
        "axes": [{"kind": "time", "period_ms": 5}, {"kind": "component", "names": ["x", "y"]}],
        "is_setpoint": True,
        "spatial": {"reference": "base", "expressed_in": {"selector": "self"}},
    }
    assert check_semantics(Port("p", "float32", X.shape, semantics=port.to_dict()), "input") == []
    assert leapp.vector3d("v", X, expressed_in="world").to_dict()["spatial"] == {"expressed_in": {"frame": "world"}}


def test_every_kind_has_its_helper():
    assert [getattr(Kind, kind.name.lower())("x", X).kind for kind in Kind] == list(Kind)


def test_variables_become_dims():
    port = TensorSemantics("a-b", X, axes=[Axis(variable=True), Axis(variable=Variable("n", 2, 64, multiple_of=2))])
    assert port.dynamic_axes("a-b") == {0: Dim("a_b_0"), 1: Dim("n", 2, 64, 2)}
    assert port.to_dict() == {"axes": [None, {"variable": {"multiple_of": 2}}]}


def test_update_sets_fields_and_extras():
    port = TensorSemantics("q", X)
    port.update({"element_names": ["a", "b"], "unit": "rad"})
    assert (port.element_names, port.extra) == ([["a", "b"]], {"unit": "rad"})


def test_graph_configs():
    assert GraphConfigs().to_dict() == {}
    assert GraphConfigs(50, {"joints": ("a",)}).to_dict() == {"frequency": 50, "joints": ["a"]}


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: TensorSemantics("q", [X]), TypeError),
        (lambda: TensorSemantics("q", X, axes=["time"]), TypeError),
        (lambda: TensorSemantics("q", X, element_names=["a"], axes=[None]), ValueError),
        (lambda: TensorSemantics("q", X, element_names=[TemporalAxis(1), TemporalAxis(2)]), ValueError),
        (lambda: TemporalAxis(0), ValueError),
        (lambda: GraphConfigs(float("nan")), ValueError),
        (lambda: Variable("n", min=3, max=2), ValueError),
        (lambda: Variable("a b"), ValueError),
    ],
)
def test_nonsense_is_refused(make, error):
    with pytest.raises(error):
        make()
