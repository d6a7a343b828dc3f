"""The one comparison of two arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance


@dataclass(frozen=True)
class Difference:
    error: float = 0.0
    """The largest absolute difference. Infinite for a NaN, or for another dtype or shape."""
    margin: float = 0.0
    """The largest difference as a share of what is allowed. Above 1 fails."""
    problem: str = ""
    """Empty when the arrays agree, else a phrase to follow the output's name: `is off by 0.25 ...`."""
    malformed: bool = False
    """Whether the dtype or shape is wrong."""
    hides_nan: bool = False
    """Whether all is finite, where a NaN was expected."""


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def compare(
    got: Array, want: Array, tolerance: Tolerance, slack: Array | float = 0.0, equal_nan: bool = False
) -> Difference:
    """Floats may differ by `atol + rtol * |want| + slack`, and all else not at all.

    A NaN agrees with nothing, or with `equal_nan` with another.
    """
    got, want = np.asarray(got), np.asarray(want)
    if got.dtype != want.dtype:
        return Difference(math.inf, math.inf, f"has dtype {got.dtype.name}, expected {want.dtype.name}", True)
    if got.shape != want.shape:
        return Difference(math.inf, math.inf, f"has shape {list(got.shape)}, expected {list(want.shape)}", True)
    if not want.size:
        return Difference()
    exact = not is_float(want)
    errors, allowed, margins = _by_element(got, want, tolerance, slack, equal_nan)
    error, margin = float(errors.max()), float(margins.max())
    if margin <= 1:
        return Difference(error, margin)

    failing, left, right = margins > 1, got.astype(np.float64), want.astype(np.float64)
    worst = np.unravel_index(np.where(failing, errors, -1.0).argmax(), want.shape)
    place = f" at {[int(index) for index in worst]}" if worst else ""
    share = f" ({int(failing.sum())} of {want.size} elements differ)" if want.size > 1 else ""
    if exact:
        problem = f"is {got[worst]}{place}, expected exactly {want[worst]}"
    elif np.isnan(left[worst]) and np.isnan(right[worst]):
        problem = f"is NaN{place}, as it is in the reference"
    elif np.isinf(errors[worst]):
        problem = f"is {left[worst]:.7g}{place}, expected {right[worst]:.7g}".replace("nan", "NaN")
    else:
        problem = (
            f"is off by {errors[worst]:.3g}{place}: {left[worst]:.7g}, "
            f"expected {right[worst]:.7g} within {np.asarray(allowed)[worst]:.3g}"
        )
    hides_nan = not exact and bool(np.isnan(want).any() and np.isfinite(got).all())
    return Difference(error, margin, problem + share, hides_nan=hides_nan)


def agreeing(got: Array, want: Array, tolerance: Tolerance) -> Array:
    """Whether each element does, for arrays of one shape."""
    return np.asarray(_by_element(got, want, tolerance, 0.0)[2] <= 1)


def _by_element(
    got: Array, want: Array, tolerance: Tolerance, slack: Array | float, equal_nan: bool = False
) -> tuple[Array, Array, Array]:
    """The difference, what is allowed, and the one as a share of the other."""
    with np.errstate(all="ignore"):
        left, right = got.astype(np.float64), want.astype(np.float64)
        if not is_float(want):
            # Above 2**53, different integers can round to one float.
            errors = np.where(got == want, 0.0, np.maximum(np.abs(left - right), 1.0))
            allowed = np.zeros(want.shape)
        else:
            same = (left == right) | (equal_nan & np.isnan(left) & np.isnan(right))
            errors = np.where(same, 0.0, np.abs(left - right))
            allowed = tolerance.atol + tolerance.rtol * np.abs(right) + slack
        errors = np.where(np.isnan(errors), np.inf, errors)
        margins = np.where(errors == 0, 0.0, np.where(np.isinf(errors), np.inf, errors / allowed))
    return errors, allowed, margins
