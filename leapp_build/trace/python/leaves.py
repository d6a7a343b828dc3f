"""The parts of a Python value that a graph can hold: numbers, tensors and arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from leapp_build.aten.tensors import dtype_name
from leapp_build.ir.port import DTYPES
from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder.canonical import value_of
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.layout import storage_of
from leapp_build.trace.recorder.numbers import PYTHON_DTYPES, TracedNumber, number
from leapp_build.trace.recorder.values import Form, Value
from leapp_build.trace.warp import arrays as warp_arrays

_NUMPY_ROUNDS = bool(np.float32(0.7) == 0.7)
"""Since NumPy 2."""


class Kind(NamedTuple):
    family: Literal["number", "scalar", "array", "tensor"]
    """Python's numbers, and NumPy's scalars."""
    form: Form
    device: str = "cpu"
    element: Any = None
    """The dtype of a Warp array."""

    @property
    def has_memory(self) -> bool:
        return self.family in ("array", "tensor")

    @property
    def rounds_numbers(self) -> bool:
        """Whether a Python number that meets it becomes a float32 too."""
        return self.form.dtype == torch.float32 and (self.family == "tensor" or _NUMPY_ROUNDS)

    @property
    def wraps_around(self) -> bool:
        return self.form.dtype in (torch.int8, torch.uint8, torch.int16)

    def loosely(self) -> Any:
        """Code that takes a number of either kind on one path or the other takes one that stands for both."""
        return self if self.form.shape or self.family == "array" or self.wraps_around else self.form.dtype == torch.bool


BOOL, INT, FLOAT = (Kind("number", Form(dtype, ())) for dtype in (torch.bool, torch.int64, torch.float64))


@dataclass(eq=False)
class Leaf:
    kind: Kind
    held: Any
    """The program's object."""
    value: Value
    data: torch.Tensor


def leaf_of(held: Any, recorder: Recorder) -> Leaf | None:
    tape, kind, element = recorder.tape, type(held), None
    if kind in PYTHON_DTYPES or kind is TracedNumber:
        plain = held.symbol.plain if kind is TracedNumber else held
        if not -(2**63) <= plain < 2**63 and type(plain) is int:
            return None
        dtype = PYTHON_DTYPES[type(plain)]
        value = tape.cast(value_of(tape, held.symbol), dtype) if kind is TracedNumber else tape.full([], plain, dtype)
        return Leaf(Kind("number", Form(dtype, ())), held, value, torch.tensor(plain, dtype=dtype))
    if kind is TracedScalar or kind is np.ndarray or issubclass(kind, np.generic):
        if not memory.is_numeric(held.array if kind is TracedScalar else np.asarray(held)):
            return None
        tensor, family = bridge.as_tensor(held), "array" if kind is np.ndarray else "scalar"
    elif kind in (torch.Tensor, torch.nn.Parameter) and storage_of(held) is not None:
        tensor, family = held, "tensor"
    elif warp_arrays.holds_numbers(held):
        tensor, family, element = warp_arrays.tensor_of(held), "array", held.dtype
    else:
        return None
    if dtype_name(tensor.dtype) not in DTYPES:
        return None
    data = tensor.detach().clone()
    value = tape.literal(data) if issubclass(kind, np.generic) else recorder.memory.read(tensor)
    form = value.form if value.form.trials else Form.of(tensor)
    return Leaf(Kind(family, form, str(tensor.device), element), held, value, data)  # type: ignore[arg-type]


def made(kind: Kind, value: Value | None, data: torch.Tensor, recorder: Recorder) -> Any:
    """A new object for the program. With no value, it is plain."""
    data = data.to(kind.device, kind.form.dtype, copy=True)
    if kind.family == "number":
        return data.item() if value is None or value.source is None else number(recorder, data.item(), value)
    if kind.element is not None:
        return warp_arrays.like(kind.element, made(kind._replace(family="tensor", element=None), value, data, recorder))
    if value is None:
        return data if kind.family == "tensor" else data.numpy() if kind.family == "array" else data.numpy()[()]
    recorder.memory.label(data, value, recorder.tape.tick_of())
    if kind.family == "tensor":
        return data
    array = data.numpy()
    memory.remember(array, data)
    return array if kind.family == "array" else TracedScalar(array)


def common_kind(kinds: Sequence[Kind]) -> Kind:
    """Of leaves whose kinds are loosely the same."""
    dtype = functools.reduce(torch.promote_types, (kind.form.dtype for kind in kinds))
    if len({kind.family for kind in kinds}) == 1:
        return kinds[0]._replace(form=kinds[0].form._replace(dtype=dtype))
    plain = float if dtype.is_floating_point else bool if dtype == torch.bool else int
    return Kind("number", Form(PYTHON_DTYPES[plain], ()))
