"""What we tell users: what went wrong, where in their file, and what to do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Location:
    """A place in a user's file, counted from 1. `file` is relative to the project where it can be."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""
    """The source line, to show under the message."""

    def __str__(self) -> str:
        return ":".join([self.file, *(str(number) for number in (self.line, self.column) if number)])


@dataclass(frozen=True)
class Diagnostic:
    message: str
    where: Location | None = None
    hint: str = ""
    level: Literal["error", "warning", "note"] = "error"
    details: str = ""
    """Preformatted lines, such as the user's stack frames."""
    op: int | None = None
    """The index of the operation at `where`, in a note that stays stored when the user's lines move."""

    def __str__(self) -> str:
        lines = [f"{self.where}: {self.message}" if self.where else self.message]
        if self.where and self.where.text:
            lines.append(f"    {self.where.text.strip()}")
        lines += [self.details, self.hint and f"help: {self.hint}"]
        return "\n".join(filter(None, lines))


class LeappError(Exception):
    """The root of our errors. Subclasses keep this signature, so that they cross from a worker unchanged."""

    exit_status = 1

    def __init__(self, *problems: str | Diagnostic, where: Location | None = None, hint: str = "") -> None:
        self.diagnostics = tuple(Diagnostic(each, where, hint) if isinstance(each, str) else each for each in problems)
        super().__init__(*self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class UsageError(LeappError):
    """The command line or a call's arguments make no sense."""

    exit_status = 2


class ManifestError(UsageError):
    """leapp.yaml is wrong."""


class TraceError(LeappError):
    """The user's code failed, or does something that an export cannot reproduce."""


class ExportError(LeappError):
    """A backend cannot write the model that was asked for."""


class ValidationError(LeappError):
    """A saved model does not compute what the Python computed."""


class BundleError(LeappError):
    """A bundle cannot be written or loaded."""


class MissingFileError(BundleError, FileNotFoundError):
    """A file of a bundle is not there."""


class InvalidBundleError(BundleError, ValueError):
    """A file of a bundle is damaged, or does not fit the others."""


class LockError(BundleError):
    """A pipeline's interface is not the locked one."""


class MachineError(LeappError):
    """A file cannot be read or written, for a reason such as a full disk."""


class CheckError(LeappError):
    """A user's check failed, or a metric is out of its bounds."""


class RecordingError(LeappError):
    """A recording cannot be read, or does not fit the ports."""


class PrecisionError(LeappError):
    """A model cannot be converted within its budget."""


def did_you_mean(word: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """A hint for a name that is not among `known`. If none is close, it is `otherwise`, or else a list of them."""
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean `{close[0]}`?"
    if otherwise is not None:
        return otherwise
    listed = ", ".join(f"`{name}`" for name in names[:12]) + (", ..." if len(names) > 12 else "")
    return f"choose from {listed}" if names else ""


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def missing_file_hint(path: str) -> str:
    from pathlib import Path

    folder = Path(path).parent
    names = sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []
    return did_you_mean(Path(path).name, names, otherwise="paths are relative to the folder of leapp.yaml")
