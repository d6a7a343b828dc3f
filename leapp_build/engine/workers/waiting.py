"""The time that a task's thread spends waiting for others, which is no part of the task's own time."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")
_thread = threading.local()


def so_far() -> float:
    """In seconds, since this thread began."""
    return getattr(_thread, "seconds", 0.0)


def add(seconds: float) -> None:
    _thread.seconds = so_far() + seconds


@contextlib.contextmanager
def counted() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        add(time.monotonic() - began)


@contextlib.contextmanager
def for_turn(turn: contextlib.AbstractContextManager[T]) -> Iterator[T]:
    """Holds a lock or a slot, and counts the time that it takes to get it."""
    with contextlib.ExitStack() as held:
        with counted():
            value = held.enter_context(turn)
        yield value
