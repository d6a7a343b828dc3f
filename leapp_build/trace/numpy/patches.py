"""Everything that the NumPy front changes while a trace runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def numpy_front() -> Iterator[None]:
    yield
