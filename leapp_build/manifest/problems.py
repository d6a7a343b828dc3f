"""Collects a file's mistakes, so that they come all at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NoReturn

from leapp_build.errors import Diagnostic, Location, ManifestError, did_you_mean
from leapp_build.manifest import limits


class Problems:
    def __init__(self) -> None:
        # An ordered set: an alias or a matrix can repeat one mistake many times.
        self._found: dict[Diagnostic, None] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, message: str, where: Location | None, hint: str = "") -> None:
        self._found[Diagnostic(message, where, hint)] = None
        if len(self._found) == limits.PROBLEMS:
            raise ManifestError(*self._in_order(), Diagnostic(f"stopped after {limits.PROBLEMS} errors", level="note"))

    def stop(self, message: str, where: Location | None, hint: str = "") -> NoReturn:
        """For a mistake that leaves the rest unreadable."""
        self.add(message, where, hint)
        raise ManifestError(*self._in_order())

    def raise_any(self) -> None:
        if self._found:
            raise ManifestError(*self._in_order())

    def _in_order(self) -> list[Diagnostic]:
        return sorted(self._found, key=lambda each: (each.where.line, each.where.column) if each.where else (0, 0))


def quoted(text: object) -> str:
    """A user's text for a message: short, and with nothing that a terminal would act on."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text)[:81])
    return f"`{shown}`" if len(shown) <= 80 else f"`{shown[:77]}...`"


def suggest_key(key: str, known: Collection[str], otherwise: str | None = None) -> str:
    """Keys get shortened as well as misspelt, as in `opset` and `freq`."""
    longer = [each for each in known if len(key) > 2 and each.startswith(key)]
    return did_you_mean(longer[0] if len(longer) == 1 else key, known, otherwise)


def either(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} or {last}" if first else last
