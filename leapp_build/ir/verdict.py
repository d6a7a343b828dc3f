"""What validation is asked, and what it finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from leapp_build.errors import Diagnostic


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 1e-3
    atol: float = 1e-5
    default_rtol: bool = False
    default_atol: bool = False
    """Whether nobody set it, so that it follows the dtype."""

    @staticmethod
    def given(rtol: float | None = None, atol: float | None = None) -> Tolerance:
        usual = Tolerance()
        return Tolerance(
            usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol, rtol is None, atol is None
        )


@dataclass(frozen=True)
class Tolerances:
    default: Tolerance = field(default_factory=Tolerance.given)
    outputs: Mapping[str, Tolerance] = field(default_factory=dict)

    def of(self, output: str) -> Tolerance:
        return self.outputs.get(output, self.default)


@dataclass(frozen=True)
class Check:
    """One output over one kind of run."""

    output: str
    kind: str
    """A `Run`'s kind, or `closed loop`."""
    tolerance: Tolerance
    errors: tuple[float, ...]
    """The largest absolute difference on each tick."""
    margins: tuple[float, ...]
    """On each tick, the largest difference as a share of what the tolerance allows. Above 1 fails."""


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...] = ()
    failures: tuple[Diagnostic, ...] = ()
    notes: tuple[Diagnostic, ...] = ()
