"""What a build did: the input of the terminal summary, `--json` and the reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from leapp_build.errors import Diagnostic
from leapp_build.ir.checks import Value
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.precision import Conversion
from leapp_build.ir.verdict import Verdict

Stage = Literal["trace", "export", "precision", "validate", "replay", "bundle", "codegen", "check", "publish", "select"]
Status = Literal["ran", "refit", "fresh", "restored", "failed", "skipped"]


@dataclass(frozen=True)
class TaskId:
    stage: Stage
    pipeline: str
    node: str | None = None

    def __str__(self) -> str:
        return f"{self.stage} {self.pipeline}" + (f"/{self.node}" if self.node else "")


@dataclass(frozen=True)
class Metric:
    name: str
    value: Value
    bounds: str = ""
    """In words, such as `at least 4`."""
    ok: bool = True


@dataclass(frozen=True)
class Candidate:
    name: str
    value: float | None
    problem: str = ""
    """Why it cannot be selected."""


@dataclass(frozen=True)
class Ranking:
    metric: str
    goal: Literal["max", "min"]
    candidates: tuple[Candidate, ...]
    """In the order of the matrix."""
    winner: str | None

    @property
    def best_first(self) -> list[Candidate]:
        sign = -1 if self.goal == "max" else 1
        return sorted(
            self.candidates, key=lambda each: (bool(each.problem), each.value is None, sign * (each.value or 0))
        )


@dataclass(frozen=True)
class TaskOutcome:
    task: TaskId
    status: Status
    reason: str = ""
    started: float = 0.0
    """Seconds since the build began."""
    seconds: float = 0.0
    diagnostics: tuple[Diagnostic, ...] = ()
    """Errors, warnings and notes. A fresh task repeats those of the run that it stands for."""
    log: str | None = None
    """What the task's workers printed, relative to the project."""
    tolerated: bool = False
    """Whether it failed for one combination of a matrix with `select`, which does not fail the build."""
    repeated: bool = False
    """Whether it failed on its stored result, and did no work."""
    metrics: tuple[Metric, ...] = ()
    pictures: Mapping[str, Path] = field(default_factory=dict)
    """Like `metrics`, those of a check."""
    ranking: Ranking | None = None
    conversion: Conversion | None = None

    @property
    def is_news(self) -> bool:
        """False for what a build with nothing to do would also give."""
        return self.status not in ("fresh", "skipped") and not (self.tolerated and self.repeated)


@dataclass(frozen=True)
class PipelineOutcome:
    name: str
    pipeline: Pipeline | None = None
    """None when the build failed before every node was traced."""
    backends: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, Model] = field(default_factory=dict)
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    """Like `backends` and `models`, it is by node and lacks the nodes that did not reach its stage."""
    bundle: Path | None = None
    """The published folder, if this build left it current."""
    checksums: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file of the bundle."""
    drawing: str = ""
    """As SVG, if the bundle's task drew it."""


@dataclass(frozen=True)
class BuildOutcome:
    tasks: tuple[TaskOutcome, ...]
    pipelines: tuple[PipelineOutcome, ...]
    seconds: float
    diagnostics: tuple[Diagnostic, ...] = ()
    """Those that belong to no task, such as an unreachable cache."""
    dry_run: bool = False
    """If set, each status is what a build would give."""

    @property
    def all_diagnostics(self) -> tuple[Diagnostic, ...]:
        """The build's own, then the tasks', each once."""
        return tuple(dict.fromkeys([*self.diagnostics, *(each for task in self.tasks for each in task.diagnostics)]))

    @property
    def ok(self) -> bool:
        errors = any(each.level == "error" for each in self.all_diagnostics)
        return not errors and all(task.status != "failed" or task.tolerated for task in self.tasks)

    @property
    def was_up_to_date(self) -> bool:
        return self.ok and not any(task.is_news for task in self.tasks)


class Progress:
    """Is told about a build as it runs, from any thread. This base class ignores it all."""

    def started(self, task: TaskId, reason: str) -> None:
        """Only for a task that has work to do."""

    def finished(self, outcome: TaskOutcome) -> None:
        """For every task, fresh ones too."""

    def message(self, diagnostic: Diagnostic) -> None:
        """Something to say at once, such as that another build holds the lock."""
