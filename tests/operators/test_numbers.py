"""Tensors of no dimensions, which is what Python's own numbers and flags become. Every pair of edge values is tried."""

import itertools
from math import inf, nan

import pytest
import torch

from tests.operators.harness import ONNX, Program

pytestmark = pytest.mark.parametrize("backend", ONNX)

VALUES = {
    torch.bool: [True, False],
    torch.int64: [5, 0, 1, -1, 2, -7, 63, 2**24 + 1, 2**31, 2**32 + 5, -(2**31) - 1, 2**53 + 1, 2**63 - 1, 1 - 2**63],
    torch.float64: [0.3, 0.0, -0.0, 0.1, -0.5, 1, -1, 2.5, -3.5, 1 + 2**-40, 2**24 + 1, 1e-200, -1e200, inf, -inf, nan],
}
ANY_TYPE = """
    x < y; x <= y; x > y; x >= y; x == y; x != y; x + y; x * y; torch.where(x < y, x, y); torch.where(x.bool(), y, x)
    torch.minimum(x, y); torch.maximum(x, y); torch.stack([x, y]).amax(); torch.stack([x, y]).min(); x.bool()
    x.logical_and(y); x.logical_or(y); x.logical_xor(y); x.logical_not(); x.any(); x.all(); x.sum(); x.float()
    torch.stack([x, y])[(x > y).long()]; torch.stack([x, y]).gather(0, (x > y).long()); x.reshape(1).expand(3)
    torch.stack([x, y]).index_put(((x > y).long(),), y); torch.stack([x, y]).index_select(0, (x > y).long())
    torch.tensor([0.1, 2**40 + 1], dtype=torch.float64)[(x > y).long()]; x * torch.ones(2); x == 1; x > 0.1
    x.double(); torch.where(x > y, 2**53 + 1, -1); torch.where(x > y, torch.tensor(0.1, dtype=torch.float64), x)
"""
NUMBERS = """
    x - y; -x; x.abs(); x.sign(); 1 - x; x.floor(); x.ceil(); x.round(); x.trunc(); x.clamp(-1, 2**40 + 1)
    x.clamp(max=3); x // 25; x // -4; x % 800; x % -3; x.fmod(7); x * x; x**2; x + 16777217; x == 16777217; x.relu()
    x.clamp(min=y); x.isnan(); x.isinf(); x.isfinite(); torch.stack([x, y]).argmax(); torch.stack([x, y]).sort().values
"""
DIVISIONS = "x // y; x % y; x.fmod(y); x.div(y, rounding_mode='trunc'); x.div(y, rounding_mode='floor')"
BITS = "x & y; x | y; x ^ y; ~x"
INTEGERS = """
    x << y; x >> y; x >> 3; 1 << x; x & 255; x**3; x ** (y % 64); 2 ** (y % 70); x.int(); x.double() / y
    x.double() * 0.02
"""
FLOATS = """
    x / y; 1 / x; x * 0.1; x + 0.1; x % 0.1; x // 0.1; x.sqrt(); x.copysign(y); x.clamp(-0.1, 0.1); x.nan_to_num(0.1)
    x.nan_to_num().clamp(-1e18, 1e18).long(); x.round(decimals=2); x.frac(); x.deg2rad(); x.rad2deg(); x.isclose(y)
"""
MATH = """
    x.exp(); x.expm1(); x.log(); x.log2(); x.log10(); x.log1p(); x**y; x**0.5; x**-1.5; 0.99**x; x.hypot(y); x.atan2(y)
    x.sin(); x.cos(); x.tan(); x.asin(); x.acos(); x.atan(); x.sinh(); x.cosh(); x.tanh(); x.asinh(); x.acosh()
    x.atanh(); x.sigmoid(); x.rsqrt(); x.exp2(); x.erf(); x.erfc(); x.lerp(y, 0.1)
    x.lgamma() + 1; x.erfinv(); F.gelu(x.clamp(min=-3))
"""


def pairs(first, second=None):
    values = itertools.product(VALUES[first], VALUES[second or first])
    return [{"x": torch.tensor(x, dtype=first), "y": torch.tensor(y, dtype=second or first)} for x, y in values]


def test_flags(backend):
    assert not Program(f"{ANY_TYPE}; {BITS}; x + 1; x * 0.1").check(backend, pairs(torch.bool), 0, 0)


def test_integers(backend):
    program = Program(f"{ANY_TYPE}; {NUMBERS}; {BITS}; {INTEGERS}; y = y + (y == 0); {DIVISIONS}")
    assert not program.check(backend, pairs(torch.int64), 0, 0)


def test_floats(backend):
    assert not Program(f"{ANY_TYPE}; {NUMBERS}; {DIVISIONS}; {FLOATS}").check(backend, pairs(torch.float64), 0, 0)


def test_math_functions(backend):
    assert not Program(MATH).check(backend, pairs(torch.float64), 1e-13, 0)


def test_an_integer_with_a_float(backend):
    program = Program(f"x < y; x == y; x + y; y * x; x / y; y**x; torch.where(x > 0, x, y); x.minimum(y); {DIVISIONS}")
    assert not program.check(backend, pairs(torch.int64, torch.float64), 1e-15, 0)
