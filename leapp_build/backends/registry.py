"""Finds backends by entry point. The built-in ones register as a third party's do."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from leapp_build.backends.base import Backend
from leapp_build.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "leapp_build.backends"


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=GROUP)}


def backend_names() -> list[str]:
    """Aliases included."""
    return sorted(_entry_points())


@functools.cache
def find_backend(name: str) -> Backend:
    point = _entry_points().get(name.lower())
    if point is None:
        raise UsageError(f"there is no backend named `{name}`", hint=did_you_mean(name.lower(), backend_names()))
    try:
        backend = point.load()()
    except Exception as error:
        problem = f"the backend `{name}` ({point.value}) failed to load: {error}"
        raise UsageError(problem, hint="reinstall or remove the package that provides it") from error
    if not isinstance(backend, Backend):
        raise UsageError(f"the backend `{name}` ({point.value}) is not a subclass of leapp_build.backends.base.Backend")
    return backend
