"""Finds adapters by entry point. The built-in ones register as a third party's do."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import entry_points

from leapp_build.adapters.base import Adapter
from leapp_build.errors import UsageError

GROUP = "leapp_build.adapters"


def adapters() -> Iterator[tuple[str, Adapter]]:
    """Those of other packages come first, so that one can take over a kind of file."""
    for point in sorted(entry_points(group=GROUP), key=lambda each: (each.value.startswith("leapp_build."), each.name)):
        try:
            adapter = point.load()()
        except Exception as error:
            problem = f"the adapter `{point.name}` ({point.value}) failed to load: {error}"
            raise UsageError(problem, hint="reinstall or remove the package that provides it") from error
        if not isinstance(adapter, Adapter):
            raise UsageError(f"the adapter `{point.name}` is not a subclass of leapp_build.adapters.base.Adapter")
        yield point.name, adapter
