"""What the functions of one C file share: its weights, its small helper functions and its names."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from leapp_build.backends.onnx.write.plan import Names
from leapp_build.codegen.c.tensor import Buffer, Tensor, Unsupported
from leapp_build.codegen.text import C_TYPES, word
from leapp_build.ir.tensors import Array

_MOST_ELEMENTS = 2**27
"""Of one tensor, so that an `int` holds every position in it."""
_PUBLIC = ("inputs", "outputs", "noise", "state", "reset", "seed", "step", "step_with", "selftest", "selftest_in")


@dataclass(frozen=True)
class Helper:
    """A C function of one expression, whose parameters are a, b and c."""

    result: str
    parameters: tuple[str, ...]
    body: str


class Unit:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.names = Names(f"{prefix}_{each}" for each in _PUBLIC)
        self.helpers: dict[str, Helper] = {}
        self.library: set[str] = set()
        """The parts of templates/codegen/library.c.j2 that the code calls."""
        self.widths: dict[str, set[int]] = {"matvec": set(), "matmul": set()}
        """The kernels of templates/codegen/products.c.j2 that it calls."""
        self.weights: dict[Buffer, None] = {}
        """The constants that the code reads, in the order of their first use."""
        self.scratch: dict[str, int] = {}
        """How many elements of each dtype the greediest node needs."""
        self._constants: dict[tuple[str, bytes], Buffer] = {}
        self._count = 0

    def variable(self, hint: str) -> str:
        """The number keeps it apart from keywords, from the C library and from every other name."""
        self._count += 1
        return f"{word(hint).lower()[-40:].lstrip('_0123456789') or 't'}_{self._count}"

    def constant(self, array: Array, hint: str = "table") -> Tensor:
        """Equal arrays share one buffer."""
        check_fits(array.dtype.name, array.size)
        flat = np.ascontiguousarray(array).reshape(-1)
        key = (flat.dtype.name, hashlib.sha256(flat.view(np.uint8).data).digest())
        if key not in self._constants:
            self._constants[key] = Buffer(hint, flat.dtype.name, flat.size, "weights", flat)
        return Tensor.over(self._constants[key], array.shape)

    def keep(self, buffer: Buffer) -> None:
        if buffer not in self.weights:
            buffer.name = self.variable(buffer.name)
            self.weights[buffer] = None


def check_fits(dtype: str, size: int) -> None:
    if dtype not in C_TYPES:
        raise Unsupported(f"C has no {'text tensors' if dtype == 'object' else dtype}")
    if size > _MOST_ELEMENTS:
        raise Unsupported(f"a tensor has {size:,} elements, and the limit is {_MOST_ELEMENTS:,}")
