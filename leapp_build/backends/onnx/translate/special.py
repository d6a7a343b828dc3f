"""Elementary and special functions, written so that they keep their digits near zero and their range far from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from leapp_build.backends.onnx.translate.rules import Rewrites, When, on_doubles

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporters divide by zero on the axes, and put the negative x axis at -pi."""
    steep = y.abs() > x.abs()
    small, large = torch.where(steep, x, y).abs(), torch.where(steep, y, x).abs()
    angle = torch.atan(torch.where(small == large, (small != 0).to(y.dtype), small / large))
    angle = torch.where(steep, math.pi / 2 - angle, angle)
    angle = torch.where(_signbit(x), math.pi - angle, angle)
    return torch.where(_signbit(y), -angle, angle)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    small, large = torch.minimum(a.abs(), b.abs()), torch.maximum(a.abs(), b.abs())
    if a.dtype == torch.float64:  # A power of two changes no digit, and keeps the squares in range.
        unit = torch.where(large > 2.0**500, 2.0**600, torch.where(large < 2.0**-500, 2.0**-600, a.new_ones(())))
        length = ((small / unit).square() + (large / unit).square()).sqrt() * unit
    else:
        length = (small.double().square() + large.double().square()).sqrt()
    return torch.where(a.isinf() | b.isinf(), math.inf, length)


def _log1p(x: Tensor) -> Tensor:
    """Kahan's correction for the digits of a small `x` that `1 + x` drops; likewise in `_expm1`."""
    u = 1 + x
    return torch.where(u == 1, x, torch.where(x.abs() < 1, u.log() * (x / (u - 1)), u.log()))


def _expm1(x: Tensor) -> Tensor:
    u = x.exp()
    return torch.where(u == 1, x, torch.where(x.abs() < 1, (u - 1) * (x / u.log()), u - 1))


def _logarithm(base: int) -> Callable[[Tensor], Tensor]:
    """Whole for a power of the base, since code takes its floor."""

    def logarithm(x: Tensor) -> Tensor:
        near = x.double().log() / math.log(base)
        return torch.where(base ** near.round() == x, near.round(), near)

    return logarithm


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) + torch.where(a == b, 0, -(a - b).abs()).exp().log1p()


def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None or eps < 0 else torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log()


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    if beta == 1 and threshold >= 20:
        return torch.nn.functional.softplus(x)
    return torch.where(x * beta > threshold, x, torch.nn.functional.softplus(x * beta) / beta)


def _cosh(x: Tensor) -> Tensor:
    root = (x.abs() / 2).exp()
    return torch.where(x.abs() < 20, (x.exp() + (-x).exp()) / 2, root / 2 * root)


def _beyond_squares(size: Tensor, usual: Tensor) -> Tensor:
    """Both inverse functions approach the logarithm of twice their argument, long before its square overflows."""
    return torch.where(size > 1e9, size.log() + math.log(2), usual)


def _asinh(x: Tensor) -> Tensor:
    return x.sign() * _beyond_squares(x.abs(), (x.abs() + x * x / (1 + (1 + x * x).sqrt())).log1p())


def _acosh(x: Tensor) -> Tensor:
    return _beyond_squares(x, (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())


def _error_sum(x: Tensor) -> Tensor:
    """The midpoint rule, in steps of a half, on an integral for `erfc` (Chiarella and Reichel, 1968)."""
    x, squares = x.clamp(-30, 30), [(step / 2 + 0.25) ** 2 for step in range(13)]
    weights, offsets = (x.new_tensor(each) for each in ([math.exp(-s) / math.pi for s in squares], squares))
    return x * (-x * x).exp() * (weights / (offsets + (x * x).unsqueeze(-1))).sum(-1)


def _erfc(x: Tensor) -> Tensor:
    return _error_sum(x) + torch.where(x < 2 * math.pi, 2 / (1 + (4 * math.pi * x).exp()), 0)


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    inner = (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh() if approximate == "tanh" else None
    return x / 2 * (1 + ((x * math.sqrt(0.5)).erf() if inner is None else inner))


def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series in float64, once a negative argument is reflected and a small one raised."""
    x = x.double()
    z = torch.where(x <= 0, 1 - x, x)
    steps = z.unsqueeze(-1) + torch.arange(_STIRLING_FROM)
    far = torch.where(z < _STIRLING_FROM, z + _STIRLING_FROM, z)
    series = (x.new_tensor(_STIRLING) / far.unsqueeze(-1) ** torch.arange(1, 2 * len(_STIRLING), 2)).sum(-1)
    value = (far - 0.5) * (far.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    value = torch.where((z == 1) | (z == 2), 0, value - torch.where(z < _STIRLING_FROM, steps.log().sum(-1), 0))
    reflected = (math.pi / (math.pi * (x - x.round())).sin().abs()).log() - value
    return torch.where(x.isinf(), math.inf, torch.where(x <= 0, reflected, value))


def _erfinv(x: Tensor) -> Tensor:
    """Winitzki's estimate, and then Newton's method on the logarithm of `erfc`, or near zero on `erf`."""
    size = x.double().abs()
    log = ((1 - size) * (1 + size)).log()
    middle = 2 / (math.pi * 0.147) + log / 2
    y = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(3):
        tail, slope = y.erfc(), 2 / math.sqrt(math.pi) * (-y * y).exp()
        y = y + torch.where(size < 0.5, size - y.erf(), (tail / (1 - size)).log() * tail) / slope
    return x.sign() * torch.where(size == 1, math.inf, y)


FALLBACKS: dict[str, Callable[..., Any]] = {
    "aten.acosh": _acosh,
    "aten.asinh": _asinh,
    "aten.atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "aten.cosh": _cosh,
    "aten.sinh": lambda x: x.tanh() * x.cosh(),
    "aten.angle": lambda x: torch.atan2(x.imag, x.real),
    "aten.exp2": lambda x: 2**x,
}

REWRITES: Rewrites = {
    # ONNX Runtime has these in float32 only.
    **{name: When(on_doubles, FALLBACKS[name]) for name in FALLBACKS if name.endswith("h")},
    "aten.erf": When(on_doubles, lambda x: (2 * math.pi * x).tanh() - _error_sum(x)),
    "aten.gelu": When(on_doubles, _gelu),
    "aten.angle": When(
        lambda x: "complex" not in x.dtype, lambda x: torch.where(x != x, x, (x < 0).to(x.dtype) * math.pi)
    ),
    "aten.atan2": _atan2,
    "aten.copysign": lambda x, sign: torch.where(_signbit(sign), -x.abs(), x.abs()),
    "aten.deg2rad": lambda x: x * (math.pi / 180),
    "aten.erfc": _erfc,
    "aten.erfinv": _erfinv,
    "aten.expm1": _expm1,
    "aten.hardshrink": lambda x, lambd=0.5: torch.where(x.abs() <= lambd, 0, x),
    "aten.hypot": _hypot,
    "aten.lgamma": _lgamma,
    "aten.log10": _logarithm(10),
    "aten.log1p": _log1p,
    "aten.log2": _logarithm(2),
    "aten.log_sigmoid": lambda x: -torch.nn.functional.softplus(-x),
    "aten.logaddexp": _logaddexp,
    "aten.logit": _logit,
    "aten.rad2deg": lambda x: x * (180 / math.pi),
    "aten.signbit": _signbit,
    "aten.softshrink": lambda x, lambd=0.5: x - x.clamp(-lambd, lambd),
    "aten.softplus": _softplus,
}
