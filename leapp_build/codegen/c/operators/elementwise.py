"""Operators that work element by element.

NaN goes where torch sends it. Integers wrap around, and no formula has undefined behaviour for any input.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import numpy as np

from leapp_build.codegen.c.operators.registry import OPERATORS, dtype_of, fixed, operator, require
from leapp_build.codegen.c.tensor import Tensor, Unsupported
from leapp_build.codegen.c.writer import Operand, Writer, short_name
from leapp_build.codegen.text import C_TYPES

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"equal": "==", "less": "<", "less_or_equal": "<=", "greater": ">", "greater_or_equal": ">="}
_LIBM = "sin cos tan asin acos atan sinh cosh asinh acosh atanh log log1p sqrt floor ceil".split()  # noqa: SIM905
_LIBM_CALL = re.compile(rf"\b({'|'.join(sorted({*_LIBM, 'pow', 'fmod'} - {'sqrt', 'floor', 'ceil'}))})_f")
_OURS = ("exp", "expm1", "tanh", "erf")
"""For float32, library.c.j2 has versions of these that the compiler can vectorise."""

# In these formulas, T is the type, U an unsigned type at least as wide, and `name$(` the libm function for the type.
_ANY = {
    **{name: f"a {sign} b" for name, sign in _COMPARISONS.items()},
    "where": "a ? b : c",
    "max": "a > b ? a : b",
    "min": "a < b ? a : b",
}
_FLOAT = _ANY | {
    **{name: f"{name}$(a)" for name in (*_LIBM, *_OURS)},
    "max": "((a > b) | (a != a)) ? a : b",
    "min": "((a < b) | (a != a)) ? a : b",
    "outranks": "a > b || (a != a && b == b)",
    "undercuts": "a < b || (a != a && b == b)",
    "neg": "-a",
    "abs": "fabs$(a)",
    "round": "nearbyint$(a)",
    "sign": "a > 0 ? 1 : a < 0 ? -1 : a",
    "reciprocal": "1 / a",
    "square": "a * a",
    "cube": "a * a * a",
    "pow": "pow$(a, b)",
    "fmod": "fmod$(a, b)",
    "floor_mod": "a == 0 ? copysign$(0, b) : (a < 0) != (b < 0) ? a + b : a",
    "is_nan": "a != a",
    "relu": "a < 0 ? 0 : a",
    "sigmoid": "1 / (1 + exp$(-a))",
    "softsign": "a / (1 + fabs$(a))",
    "softplus": "(a > 0 ? a : 0) + log1p$(exp$(-fabs$(a)))",
    "leaky_relu": "a > 0 ? a : a * b",
    "thresholded_relu": "a <= b ? 0 : a",
    "elu": "(a > 0 ? a : 0) + b * expm1$(a > 0 ? 0 : a)",
    "gelu": "a / 2 * (1 + erf$(a * (T)0.7071067811865476))",
    "gelu_tanh": "a / 2 * (1 + tanh$((T)0.7978845608028654 * (a + (T)0.044715 * a * a * a)))",
}
_UNSIGNED = _ANY | {
    **{name: f"(T)((U)a {_INFIX[name]} (U)b)" for name in ("add", "sub", "mul")},
    "outranks": "a > b",
    "undercuts": "a < b",
    "div": "(T)(b == 0 ? 0 : a / b)",
    "fmod": "(T)(b == 0 ? 0 : a % b)",
    "floor_mod": "(void)b, a",
    "pow": "(T)integer_power((uint64_t)a, (uint64_t)b)",
    "neg": "(T)(0 - (U)a)",
    "square": "(T)((U)a * (U)a)",
    "abs": "a",
    "relu": "a",
    "sign": "a != 0",
    "bitwise_and": "(T)(a & b)",
    "bitwise_or": "(T)(a | b)",
    "bitwise_xor": "(T)(a ^ b)",
    "bitwise_not": "(T)~a",
    "shift_left": "(T)((U)b < 8 * sizeof a ? (U)a << b : 0)",
    "shift_right": "(T)((U)b < 8 * sizeof a ? a >> b : 0)",
}
_SIGNED = _UNSIGNED | {
    "div": "(T)(b == 0 ? 0 : b == -1 ? (T)(0 - (U)a) : a / b)",
    "fmod": "(T)(b == 0 || b == -1 ? 0 : a % b)",
    "floor_mod": "(T)(a != 0 && (a < 0) != (b < 0) ? a + b : a)",
    "pow": "(T)(b < 0 && (a < -1 || a > 1) ? 0 : integer_power((uint64_t)a, (uint64_t)b))",
    "abs": "(T)(a < 0 ? 0 - (U)a : (U)a)",
    "relu": "a < 0 ? 0 : a",
    "sign": "(T)((a > 0) - (a < 0))",
    "leaky_relu": "a > 0 ? a : (T)((U)a * (U)b)",
    "shift_right": "(T)((U)b < 8 * sizeof a ? a >> b : -(a < 0))",
}
_BOOL = _ANY | {"and": "a & b", "or": "a | b", "xor": "a != b", "not": "!a"}
_TESTS = {*_COMPARISONS, "is_nan", "outranks", "undercuts"}


def apply(p: Writer, name: str, *operands: Operand) -> Tensor:
    """A formula of the tables above. A number takes the dtype of the tensors."""
    typed = operands[1:] if name == "where" else operands
    dtypes = {each.dtype for each in typed if isinstance(each, Tensor)}
    require(len(dtypes) == 1, f"its inputs differ in dtype: {', '.join(sorted(dtypes))}")
    dtype = dtypes.pop()
    tensors = [each if isinstance(each, Tensor) else p.number(each, dtype) for each in operands]
    if "float" in dtype and name in _INFIX:
        if name in ("mul", "div") and _is_number(tensors[1], 1):
            return tensors[0].broadcast(np.broadcast_shapes(tensors[0].shape, tensors[1].shape))
        return p.combine(lambda a, b: f"({a} {_INFIX[name]} {b})", dtype, *tensors)
    if name == "where" and any(_LIBM_CALL.search(each.formula) for each in tensors[1:]):
        # No compiler vectorises a call of libm, so it is made only where its result is wanted.
        return p.combine(lambda a, b, c: f"({a} ? {b} : {c})", dtype, *tensors)
    if (body := {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOL}[dtype[0]].get(name)) is None:
        raise Unsupported(f"the generator does not cover it for {dtype}")

    def function(match: re.Match[str]) -> str:
        if dtype == "float32" and match[1] in _OURS:
            p.unit.library.add(match[1])
            return f"inline_{match[1]}"
        return match[1] + "f" * (dtype == "float32")

    if "integer_power" in body:
        p.unit.library.add("integer_power")
    body = re.sub(r"(\w+)\$", function, body).replace("(T)", f"({C_TYPES[dtype]})")
    body = body.replace("(U)", "(uint64_t)" if "64" in dtype else "(uint32_t)")
    return p.call(name, body, "bool" if name in _TESTS else dtype, *tensors)


def _is_number(tensor: Tensor, number: float) -> bool:
    return tensor.size == 1 and (known := tensor.known) is not None and known.item() == number


def _plain(name: str) -> Callable[..., Tensor]:
    return lambda p, *inputs: apply(p, name, *inputs)


def _chained(name: str) -> Callable[..., Tensor]:
    return lambda p, *inputs: functools.reduce(functools.partial(apply, p, name), inputs)


for _name in (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Round", "Reciprocal", "Relu", "Sigmoid", "Softsign", "Softplus"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Where", "And", "Or", "Xor", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
    *map(str.capitalize, (*_LIBM, *_OURS)),
):
    OPERATORS[_name] = _plain(re.sub("(?<=.)(?=[A-Z])", "_", _name).lower())
OPERATORS |= {"IsNaN": _plain("is_nan"), "PRelu": _plain("leaky_relu")}
OPERATORS |= {"Max": _chained("max"), "Min": _chained("min"), "Sum": _chained("add")}


@operator("Mean")
def mean(p: Writer, *inputs: Tensor) -> Tensor:
    return apply(p, "div", _chained("add")(p, *inputs), len(inputs))


def _divisor(p: Writer, b: Tensor) -> Tensor:
    if b.is_float or ((known := b.known) is not None and known.all()):
        return b
    stored = p.store(b)
    p.fail_if(apply(p, "equal", stored, 0), "DIVISION_BY_ZERO")
    return stored


@operator("Div")
def divide(p: Writer, a: Tensor, b: Tensor) -> Tensor:
    return apply(p, "div", a, _divisor(p, b))


@operator("Mod")
def modulo(p: Writer, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    b = p.store(_divisor(p, b))
    rest = apply(p, "fmod", a, b)
    return rest if fmod else apply(p, "floor_mod", rest, b)


@operator("Pow")
def power(p: Writer, a: Tensor, b: Tensor) -> Tensor:
    for exponent, name in ((2, "square"), (3, "cube")) if a.is_float and b.rank <= a.rank else ():
        if _is_number(b, exponent):
            return apply(p, name, a)
    common = a.dtype if a.dtype == b.dtype else "float64" if a.is_float or b.is_float else "int64"
    return convert(p, apply(p, "pow", convert(p, a, common), convert(p, b, common)), a.dtype)


@operator("BitShift")
def shift(p: Writer, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    return apply(p, f"shift_{direction.lower()}", a, b)


@operator("IsInf")
def is_infinite(p: Writer, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return apply(p, "equal", apply(p, "abs", x), np.inf)
    return apply(p, "equal", x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@operator("Clip")
def clip(
    p: Writer,
    x: Tensor,
    low: Operand | None = None,
    high: Operand | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    for name, bound in (("max", low), ("max", min), ("min", high), ("min", max)):
        x = x if bound is None else apply(p, name, x, bound.reshaped(()) if isinstance(bound, Tensor) else bound)
    return x


@operator("LeakyRelu")
def leaky_relu(p: Writer, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return apply(p, "leaky_relu", x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(p: Writer, x: Tensor, *, alpha: float = 1) -> Tensor:
    return apply(p, "thresholded_relu", x, alpha)


@operator("Elu")
def elu(p: Writer, x: Tensor, *, alpha: float = 1) -> Tensor:
    return apply(p, "elu", x, alpha)


@operator("Selu")
def selu(p: Writer, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return apply(p, "mul", apply(p, "elu", x, alpha), gamma)


@operator("Celu")
def celu(p: Writer, x: Tensor, *, alpha: float = 1) -> Tensor:
    below = apply(p, "mul", apply(p, "expm1", apply(p, "div", x := p.store(x), alpha)), alpha)
    return apply(p, "where", apply(p, "greater", x, 0), x, below)


@operator("HardSigmoid")
def hard_sigmoid(p: Writer, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(p, apply(p, "add", apply(p, "mul", x, alpha), beta), 0, 1)


@operator("HardSwish")
def hard_swish(p: Writer, x: Tensor) -> Tensor:
    return apply(p, "mul", x := p.store(x), hard_sigmoid(p, x, alpha=1 / 6))


@operator("Swish")
def swish(p: Writer, x: Tensor, *, alpha: float = 1) -> Tensor:
    return apply(p, "mul", x := p.store(x), apply(p, "sigmoid", apply(p, "mul", x, alpha)))


@operator("Mish")
def mish(p: Writer, x: Tensor) -> Tensor:
    return apply(p, "mul", x := p.store(x), apply(p, "tanh", apply(p, "softplus", x)))


@operator("Gelu")
def gelu(p: Writer, x: Tensor, *, approximate: str = "none") -> Tensor:
    return apply(p, {"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)


def convert(p: Writer, x: Tensor, dtype: str) -> Tensor:
    """A float that the integer type cannot hold gives what it gives on x86, and so in most users' torch."""
    if dtype == x.dtype:
        return x
    body = "a != 0" if dtype == "bool" else f"({C_TYPES[dtype]})a"
    if x.dtype == "bool":
        body = "a ? 1 : 0"  # Unlike a cast, gcc vectorises it.
    if x.is_float and "int" in dtype:
        bits = 64 if dtype in ("int64", "uint64", "uint32") else 32
        body = f"({C_TYPES[dtype]})(a >= -0x1p{bits - 1}f && a < 0x1p{bits - 1}f ? (int{bits}_t)a : INT{bits}_MIN)"
        body = f"a >= 0x1p63f && a < 0x1p64f ? (uint64_t)a : {body}" if dtype == "uint64" else body
    return p.call(f"{short_name(dtype)}_from", body, dtype, x)


@operator("Cast")
def cast(p: Writer, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    """The other attributes concern float8 alone."""
    return convert(p, x, dtype_of(to))


@operator("CastLike")
def cast_like(p: Writer, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    known = x.known if like.is_float else None
    return convert(p, x, like.dtype) if known is None else p.number(known, like.dtype)


@operator("Dropout")
def dropout(
    p: Writer, x: Tensor, _: Tensor | None = None, training: Tensor | None = None, *, ratio: float = 0, seed: int = 0
) -> list[Tensor]:
    require(training is None or not fixed(training, "training_mode"), "it is in training mode")
    return [x, p.number(True, "bool").broadcast(x.shape)]
