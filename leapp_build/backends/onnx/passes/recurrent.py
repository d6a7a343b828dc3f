"""Keeps a NaN in the recurrent layers, whose kernels clip it into an ordinary activation.

A single step, as a controller takes, is written out. A longer sequence keeps the kernel, and gets its NaNs back.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx_ir import Value

from leapp_build.backends.onnx.passes.formulas import Formula, Rule

_PLAIN_ATTRIBUTES = {
    "direction": "forward",
    "input_forget": 0,
    "layout": 0,
    "linear_before_reset": 1,
}


def _layer(step: Callable[..., list[Value]] | None, f: Formula, x: Value, *rest: Value | None) -> list[Value]:
    weights, recurrence, bias, lengths, *state = (*rest, None, None, None)[: 6 if f.node.op_type == "LSTM" else 5]
    attributes = {name: each.value for name, each in f.node.attributes.items()}
    size = attributes.pop("hidden_size")
    is_plain = lengths is None and all(state) and attributes.items() <= _PLAIN_ATTRIBUTES.items()
    if step is None or not is_plain or x.shape is None or x.shape[0] != 1:
        return _with_nans(f, x, *state)
    results = step(f, size, x, weights, recurrence, bias, *state)
    return [f.along("Unsqueeze", results[0], 0), *results]


def _linear(f: Formula, x: Value, weights: Value, bias: Value | None) -> Value:
    product = f("MatMul", x, f("Transpose", f.along("Squeeze", weights, 0), perm=[1, 0]))
    return product if bias is None else f("Add", product, bias)


def _lstm_step(f: Formula, size: int, x: Value, w: Value, r: Value, b: Value | None, h: Value, c: Value) -> list[Value]:
    bias = None if b is None else f("Add", *f.split(b, 4 * size, 4 * size))
    gates, new = f.split(_linear(f, f("Concat", x, h, axis=2), f("Concat", w, r, axis=2), bias), 3 * size, size)
    enter, leave, forget = f.split(f("Sigmoid", gates), size, size, size)
    cell = f("Add", f("Mul", forget, c), f("Mul", enter, f("Tanh", new)))
    return [f("Mul", leave, f("Tanh", cell)), cell]


def _gru_step(f: Formula, size: int, x: Value, w: Value, r: Value, b: Value | None, h: Value) -> list[Value]:
    biases = (None, None) if b is None else f.split(b, 3 * size, 3 * size)
    gates_x, new_x = f.split(_linear(f, x, w, biases[0]), 2 * size, size)
    gates_h, new_h = f.split(_linear(f, h, r, biases[1]), 2 * size, size)
    keep, reset = f.split(f("Sigmoid", f("Add", gates_x, gates_h)), size, size)
    new = f("Tanh", f("Add", new_x, f("Mul", reset, new_h)))
    return [f("Add", new, f("Mul", keep, f("Sub", h, new)))]


def _with_nans(f: Formula, x: Value, h: Value | None, c: Value | None = None) -> list[Value]:
    """Counts what has spoilt each output so far, along the axes of the sequence: step, direction, batch and unit."""
    direction = f.node.attributes.get_string("direction", "forward")
    reverses = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[direction]

    def so_far(counts: Value, exclusive: int) -> Value:
        sums = [f("CumSum", counts, f.build.integers(0), reverse=each, exclusive=exclusive) for each in reverses]
        return f("Concat", *sums, axis=1)

    steps = f.along("Unsqueeze", _spoilt_rows(f, x), 1)
    counts = so_far(steps, 0)
    if h is not None:
        counts = f("Add", counts, _spoilt_rows(f, h))
    if c is not None:  # It spoils its own unit on the first step, and all from the second.
        own, earlier = f.flag(f("IsNaN", c)), so_far(f("Max", steps, 1), 1)
        counts = f(
            "Add", f("Add", counts, own), f("Mul", f.flag(f("Greater", earlier, 0)), f.along("ReduceSum", own, 2))
        )
    ever = f.along("ReduceSum", counts, 0, keepdims=0)
    outputs = zip([counts, ever, ever], f.again(), strict=False)
    return [f("Where", f("Greater", count, 0), math.nan, output) for count, output in outputs]


def _spoilt_rows(f: Formula, x: Value) -> Value:
    """One infinity only saturates the gates. Two cancel in some gate, which gives NaN."""
    marks = f("Add", f.flag(f("IsNaN", x)), f.flag(f("Not", f("Less", f("Abs", x), math.inf))))
    return f.flag(f("Greater", f.along("ReduceSum", marks, 2), 1))


RULES: dict[str, Rule] = {
    "GRU": functools.partial(_layer, _gru_step),
    "LSTM": functools.partial(_layer, _lstm_step),
    "RNN": functools.partial(_layer, None),
}
