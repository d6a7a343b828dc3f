"""Sends NaN and infinity where torch sends them. ONNX leaves that open, and runtimes turn them into plain numbers."""

from __future__ import annotations

import math

import ml_dtypes
import onnx_ir as ir
from onnx_ir import Value

from leapp_build.backends.onnx.passes import recurrent
from leapp_build.backends.onnx.passes.editing import constant_of
from leapp_build.backends.onnx.passes.formulas import Formula, Rule, apply_rules

_FAR_OFF = 1e4


def keep_nonfinite(model: ir.Model) -> None:
    apply_rules(model, _RULES, ir.DataType.is_floating_point)


def _nans(f: Formula, x: Value) -> Value:
    return f.flag(f("IsNaN", x))


def _nan_where(f: Formula, flags: Value, x: Value) -> Value:
    return f("Where", f("Greater", flags, 0), math.nan, x)


def _extreme(f: Formula, x: Value, *_: Value) -> Value:
    node = f.node
    flags = f.build("ReduceMax", _nans(f, x), *node.inputs[1:], **node.attributes)
    return _nan_where(f, flags, f.again()[0])


def _place_of_extreme(f: Formula, x: Value) -> list[Value]:
    """The first NaN is both the largest and the smallest."""
    nans = _nans(f, x)
    spoilt = f("Greater", f.along("ReduceSum", nans, f.node.attributes.get_int("axis", 0)), 0)
    return f.again(f("Where", spoilt, nans if f.node.op_type == "ArgMax" else f("Neg", nans), x))


def _top(f: Formula, x: Value, _: Value) -> list[Value]:
    """NaN sorts above infinity. To make room for it, a row that has one counts infinity as the largest number."""
    axis, nan = f.node.attributes.get_int("axis", -1), f("IsNaN", x)
    spoilt = f("Greater", f.along("ReduceSum", f.flag(nan), axis), 0)
    ceiling = f("Where", spoilt, float(ml_dtypes.finfo(f.dtype.numpy()).max), math.inf)
    places = f.again(f("Where", nan, math.inf, f("Min", x, ceiling)))[1]
    return [f("GatherElements", x, places, axis=axis), places]


def _max_pool(f: Formula, x: Value) -> list[Value]:
    """The kernel skips NaN, and starts from the lowest finite number. So the kinds of number are pooled too."""
    kinds, *places = f.again(f("Sub", _nans(f, x), f.flag(f("Equal", x, -math.inf))))
    values, *usual = f.again()
    plain = f("Equal", kinds, 0)
    odd = f("Where", f("Greater", kinds, 0), math.nan, -math.inf)
    return [f("Where", f("Not", plain), odd, values), *(f("Where", plain, *pair) for pair in zip(usual, places))]  # noqa: B905


def _scatter(f: Formula, x: Value, index: Value, updates: Value) -> Value | None:
    if f.node.attributes.get_string("reduction") not in ("max", "min"):
        return None
    attributes = {**f.node.attributes, "reduction": "max"}
    return _nan_where(f, f(f.node.op_type, _nans(f, x), index, _nans(f, updates), **attributes), f.again()[0])


def _clip(f: Formula, x: Value, low: Value | None = None, high: Value | None = None) -> Value | None:
    """A bound that is left out is the largest finite number, and one that is NaN is ignored."""
    known = [constant_of(bound) for bound in (low, high) if bound is not None]
    if all(bound is not None and bound == bound for bound in known):
        return None if len(known) == 2 else f("Clip", x, low or -math.inf, high or math.inf)
    x = x if low is None else f("Max", x, low)
    return x if high is None else f("Min", x, high)


def _mean(f: Formula, x: Value, axes: Value | None = None) -> Value | None:
    """The mean of nothing is NaN, and the kernel gives zero."""
    chosen = f.node.attributes.get_ints("axes") if axes is None else constant_of(axes)
    if x.shape is not None:
        sizes = list(x.shape) if chosen is None or not len(chosen) else [x.shape[int(axis)] for axis in chosen]
        if all(isinstance(size, int) and size for size in sizes):
            return None
    return f("Where", f("Equal", f("Size", x), f.build.integers(0)), math.nan, f.again()[0])


def _log_softmax(f: Formula, x: Value) -> Value | None:
    """The float64 kernel confines a NaN to its own place. The softmax spreads it over the row."""
    return (
        f("Where", f("IsNaN", f("Softmax", x, **f.node.attributes)), math.nan, f.again()[0]) if _is_double(f) else None
    )


def _grid_sample(f: Formula, x: Value, grid: Value) -> Value:
    """The kernel reads some pixel for a place that is not finite. torch gives NaN, unless it clips the place first."""
    mode, padding = (f.node.attributes.get_string(name) for name in ("mode", "padding_mode"))
    (result,) = f.again(x, f("Clip", grid, -_FAR_OFF, _FAR_OFF) if padding == "border" else grid)
    if mode == "nearest" or (padding == "border" and "cubic" not in (mode or "")):
        return result
    return f("Add", result, f.along("Unsqueeze", f.along("ReduceSum", f("Sub", grid, grid), -1, keepdims=0), 1))


def _is_double(f: Formula) -> bool:
    return f.dtype == ir.DataType.DOUBLE


_RULES: dict[str, Rule] = {
    "ArgMax": _place_of_extreme,
    "ArgMin": _place_of_extreme,
    "Clip": _clip,
    "GridSample": _grid_sample,
    "LogSoftmax": _log_softmax,
    "MaxPool": _max_pool,
    "ReduceMax": _extreme,
    "ReduceMean": _mean,
    "ReduceMin": _extreme,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    # The float64 kernel rounds its lower tail to zero, whose logarithm is infinite.
    "Sigmoid": lambda f, x: f("Reciprocal", f("Add", 1, f("Exp", f("Neg", x)))) if _is_double(f) else None,
    # torch's sign of NaN is zero.
    "Sign": lambda f, x: f("Sub", f.flag(f("Greater", x, 0)), f.flag(f("Less", x, 0))),
    "TopK": _top,
    **recurrent.RULES,
}
