"""`is` and `id`, for values that stand in for the program's own: copies, merged values and traced numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from leapp_build.trace.python.outline import is_sentinel
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.stops import Restart
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import span_of

_SHARED_INTEGERS = range(-5, 257)
"""Python keeps one object for each."""


def is_same(paths: Paths, left: Any, right: Any) -> Any:
    both, is_traced = (left, right), TracedNumber in (type(left), type(right))
    if all(isinstance(each, tuple) for each in both) and len(left) == len(right) > 0:
        _keep_identities(paths)
        if left is not right and not any(id(each) in paths.start.found_in for each in both):
            paths.refuse("`is` compares two tuples that were made in a tick", "compare them with `==`")
    if any(map(is_sentinel, both)):
        _keep_identities(paths)
        return left is right
    if left is right:
        return True
    if all(isinstance(each, torch.Tensor | np.ndarray) for each in both):
        with unrecorded():
            for each in both:
                paths.needs_original(span_of(each))
    elif left.__class__ is right.__class__ and left.__class__ in (bool, int, float):
        is_shared = any(type(each) is int and each in _SHARED_INTEGERS for each in both)
        if isinstance(left, bool) or is_shared:
            return left == right
        if is_traced or (isinstance(left, float) and repr(left) == repr(right)):
            hint = "compare with `==`, or use `math.isnan` or `math.isinf`"
            paths.refuse("`is` asks which object a number is, and an export has only its value", hint)
    return False


def id_of(paths: Paths, value: Any) -> int:
    if isinstance(value, tuple):
        _keep_identities(paths)
    with unrecorded():
        paths.needs_original(span_of(value))
    return id(value)


def _keep_identities(paths: Paths) -> None:
    if not paths.facts.asks_for_identity:
        paths.facts.asks_for_identity = True
        paths.end(Restart())
