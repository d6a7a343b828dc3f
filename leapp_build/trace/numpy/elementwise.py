"""NumPy's ufuncs in torch. Operands arrive in the dtype that NumPy computes in."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

Kernel = Callable[..., Tensor]


def _for_bools(logical: Kernel, numeric: Kernel) -> Kernel:
    return lambda *operands: (logical if operands[0].dtype == torch.bool else numeric)(*operands)


def _for_floats(kernel: Kernel, exact: Kernel = torch.clone) -> Kernel:
    return lambda *operands: (kernel if operands[0].is_floating_point() else exact)(*operands)


def _always(answer: bool) -> Kernel:
    return lambda x: torch.full_like(x, answer, dtype=torch.bool)


def _scaled(x: Tensor, factor: float) -> Tensor:
    # The ONNX exporters round a Python number to float32; a tensor keeps its precision.
    return x * torch.tensor(factor, dtype=x.dtype)


def _skipping_nan(choose: Kernel) -> Kernel:
    return lambda x, y: torch.where(x != x, y, torch.where(y != y, x, choose(x, y)))


def _vecdot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1)


_SAME_NAME = (
    *("ceil", "cos", "cosh", "exp", "expm1", "floor", "fmod", "log", "log10", "log1p", "log2", "reciprocal"),
    *("remainder", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
    *("copysign", "floor_divide", "hypot", "logaddexp", "signbit"),
    *("logical_and", "logical_not", "logical_or", "logical_xor"),
)
KERNELS: dict[str, Kernel] = {name: getattr(torch, name) for name in _SAME_NAME}
KERNELS |= {name: _for_floats(KERNELS[name]) for name in ("ceil", "floor", "trunc")}
KERNELS |= {f"arc{name}": getattr(torch, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
KERNELS |= {
    "absolute": _for_bools(torch.clone, torch.abs),
    "add": _for_bools(torch.logical_or, torch.add),
    "bitwise_and": _for_bools(torch.logical_and, torch.bitwise_and),
    "bitwise_or": _for_bools(torch.logical_or, torch.bitwise_or),
    "bitwise_xor": _for_bools(torch.logical_xor, torch.bitwise_xor),
    "cbrt": lambda x: torch.sign(x) * x.abs().pow(torch.tensor(1 / 3, dtype=x.dtype)),
    "sign": lambda x: torch.where(x != x, x, torch.sign(x)),
    "conjugate": torch.clone,
    "deg2rad": lambda x: _scaled(x, math.pi / 180),
    "degrees": lambda x: _scaled(x, 180 / math.pi),
    "divide": torch.div,
    "equal": torch.eq,
    "exp2": lambda x: torch.exp(_scaled(x, math.log(2))),
    "fabs": torch.abs,
    "float_power": torch.pow,
    "fmax": _skipping_nan(torch.maximum),
    "fmin": _skipping_nan(torch.minimum),
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "heaviside": lambda x, at_zero: torch.where(x == 0, at_zero, torch.where(x != x, x, (x > 0).to(x.dtype))),
    "invert": _for_bools(torch.logical_not, torch.bitwise_not),
    "isfinite": _for_floats(torch.isfinite, _always(True)),
    "isinf": _for_floats(torch.isinf, _always(False)),
    "isnan": _for_floats(torch.isnan, _always(False)),
    "left_shift": torch.bitwise_left_shift,
    "less": torch.lt,
    "less_equal": torch.le,
    "matmul": _for_bools(lambda x, y: x.long() @ y.long() > 0, torch.matmul),
    "matvec": lambda matrix, vector: _vecdot(matrix, vector.unsqueeze(-2)),
    "maximum": _for_bools(torch.logical_or, torch.maximum),
    "minimum": _for_bools(torch.logical_and, torch.minimum),
    "multiply": _for_bools(torch.logical_and, torch.mul),
    "negative": torch.neg,
    "not_equal": torch.ne,
    "positive": torch.clone,
    "power": torch.pow,
    "rad2deg": lambda x: _scaled(x, 180 / math.pi),
    "radians": lambda x: _scaled(x, math.pi / 180),
    "right_shift": torch.bitwise_right_shift,
    "rint": torch.round,
    "square": lambda x: x * x,
    "subtract": torch.sub,
    "vecdot": _vecdot,
    "vecmat": lambda vector, matrix: (vector.unsqueeze(-1) * matrix).sum(-2),
}
KERNELS |= {
    # SciPy's ufuncs arrive by the same route.
    "erf": torch.erf,
    "expit": torch.sigmoid,
}
