"""Makes integer arithmetic exact. ONNX Runtime takes sums and powers through float64, which holds only 53 bits."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir
from onnx_ir import Value

from leapp_build.backends.onnx.passes.editing import constant_of
from leapp_build.backends.onnx.passes.formulas import Formula, Rule, apply_rules

_MANTISSA_BITS = 53
_MOST_TERMS = 2**31


def make_integers_exact(model: ir.Model) -> None:
    apply_rules(model, _RULES, ir.DataType.is_integer)


def _sum(f: Formula, x: Value, *_: Value) -> Value | None:
    """Sums the digits apart, in a base so small that float64 holds each sum."""
    static = x.shape is not None and x.shape.is_static()
    bits = _MANTISSA_BITS - max(math.prod(x.shape.numpy()) if static and x.shape else _MOST_TERMS, 2).bit_length()
    if _bits_of(x) <= bits or f.dtype.bitwidth < 64:
        return None
    sums = []
    for _place in range(-(-64 // bits) - 1):
        higher = f("Div", x, 2**bits)
        sums.append(f.again(f("Sub", x, f("Mul", higher, 2**bits)))[0])
        x = higher
    return functools.reduce(lambda total, digit: f("Add", f("Mul", total, 2**bits), digit), sums[::-1], f.again(x)[0])


def _bits_of(x: Value) -> int:
    """Of the narrowest type that the value was cast from. Most integer sums count booleans."""
    producer = x.producer()
    source = producer.inputs[0] if producer is not None and producer.op_type == "Cast" else None
    if x.dtype is None or x.dtype.is_floating_point():
        return 64
    return min(x.dtype.bitwidth, 64 if source is None else _bits_of(source))


def _power(f: Formula, x: Value, exponent: Value) -> Value:
    """By squaring. Only the powers of 0, 1 and -1 fit where the exponent has more than six bits."""
    known = constant_of(exponent)
    if known is not None and known.ndim == 0 and known > 0:
        result = x
        for bit in f"{int(known):b}"[1:]:
            result = f("Mul", result, result)
            result = f("Mul", result, x) if bit == "1" else result
        return result if result is not x else f("Identity", x)
    exponent = f.build.cast(exponent, f.dtype)
    result, square, rest = f.number(1), x, exponent
    for _ in range(6):
        result = f("Where", f("Equal", f("Mod", rest, 2), 1), f("Mul", result, square), result)
        square, rest = f("Mul", square, square), f("Div", rest, 2)
    # An even number has overflowed to zero by then. A negative power is a fraction, which rounds to zero.
    overflows = f("And", f("Greater", rest, 0), f("Equal", f("Mod", x, 2), 0))
    fraction = f("And", f("Less", exponent, 0), f("Not", f("Equal", f("Abs", x), 1)))
    return f("Where", f("Or", overflows, fraction), 0, result)


def _divide(f: Formula, x: Value, divisor: Value) -> Value | None:
    """The processor traps on the lowest integer over -1, which ends the process."""
    known = constant_of(divisor)
    if not f.dtype.is_signed() or f.dtype.bitwidth < 32 or (known is not None and not (known == -1).any()):
        return None
    negates = f("Equal", divisor, -1)
    (result,) = f.again(x, f("Where", negates, 1, divisor))
    return f("Where", negates, f("Neg", x), result) if f.node.op_type == "Div" else result


def _gemm(f: Formula, a: Value, b: Value, c: Value | None = None) -> Value:
    given = f.node.attributes
    a, b = (f("Transpose", x, perm=[1, 0]) if given.get_int(key) else x for x, key in ((a, "transA"), (b, "transB")))
    product = f("Mul", f("MatMul", a, b), int(given.get_float("alpha", 1)))
    return product if c is None else f("Add", product, f("Mul", c, int(given.get_float("beta", 1))))


_RULES: dict[str, Rule] = {
    "Div": _divide,
    "Mod": _divide,
    "Pow": _power,
    "ReduceSum": _sum,
    # These have no kernel for int64, and would run in float64.
    "Gemm": _gemm,
    "Relu": lambda f, x: f("Max", x, 0),
    **dict.fromkeys(("Ceil", "Floor", "Round"), lambda f, x: f("Identity", x)),
}
