"""What an adapter is. Others subclass `Adapter`, and register it under the entry point `leapp_build.adapters`."""

from __future__ import annotations

import functools
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.errors import Diagnostic, UsageError
from leapp_build.ir.file_kinds import FileKind, file_kind
from leapp_build.ir.recipe import Checkpoint


@dataclass(frozen=True)
class Source:
    """What was given to `leapp init`. Paths are relative to the project, which is the working directory."""

    name: str
    """A file, a folder, or a name that only a framework knows."""
    weights: str | None = None
    config: str | None = None
    trusted: bool = False
    """Whether the files may be unpickled freely, which can run any code."""

    @functools.cached_property
    def kind(self) -> FileKind | None:
        return file_kind(Path(self.name)) if Path(self.name).exists() else None

    @functools.cached_property
    def checkpoint(self) -> Mapping[str, Any]:
        """What `torch.save` wrote there, or nothing for any other source."""
        from leapp_build.adapters.checkpoints.files import read_checkpoint

        content = read_checkpoint(Checkpoint(self.name)) if self.kind is FileKind.CHECKPOINT else {}
        return content if isinstance(content, Mapping) else {}


@dataclass(frozen=True)
class Commented:
    """A value in leapp.yaml with a comment beside it."""

    value: Any
    comment: str


def todo(value: Any, question: str) -> Commented:
    """For what the files do not hold. `value` is the usual one, and `leapp init` points the user to the line."""
    return Commented(value, f"TODO: {question}")


@dataclass(frozen=True)
class Variable:
    """Stands for the entry of `Drafted.variables` of that name."""

    name: str


@dataclass(frozen=True)
class Drafted:
    name: str
    pipeline: Mapping[str, Any]
    """Its keys in leapp.yaml. Any value of a mapping may be `Commented`."""
    notes: tuple[Diagnostic, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)


class Adapter(ABC):
    @abstractmethod
    def recognises(self, source: Source) -> bool:
        """From the files alone, so that it also works where the framework is not installed."""

    @abstractmethod
    def draft(self, source: Source) -> Drafted: ...


@dataclass(frozen=True)
class Framework:
    module: str
    package: str
    oldest: tuple[int, ...]
    newest: tuple[int, ...]
    """Both are included, with all versions that begin so."""

    def require(self) -> tuple[int, ...]:
        """Imports it, and gives its version."""
        from importlib.metadata import PackageNotFoundError, version

        beyond = (*self.newest[:-1], self.newest[-1] + 1)
        hint = f"run `pip install '{self.package}>={_text(self.oldest)},<{_text(beyond)}'`"
        try:
            installed = version(self.package)
        except PackageNotFoundError:
            raise UsageError(f"this needs {self.package}, which is not installed", hint=hint) from None
        found = tuple(map(int, re.findall(r"\d+", installed)[:3]))
        if not self.oldest <= found < beyond:
            supported = f"{_text(self.oldest)} to {_text(self.newest)}"
            raise UsageError(f"{self.package} {installed} is not supported: its adapter takes {supported}", hint=hint)
        importlib.import_module(self.module)
        return found


def _text(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
