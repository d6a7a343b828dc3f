"""What a report's template sees. Projects write templates against these names: see docs/reference/reports.md."""

from __future__ import annotations

import base64
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from leapp_build.errors import Diagnostic
from leapp_build.ir.checks import Value
from leapp_build.ir.files import AuditEntry
from leapp_build.ir.pipeline import Endpoint, Python
from leapp_build.ir.port import Port, shape_text
from leapp_build.ir.precision import Conversion
from leapp_build.ir.semantics import axis_labels
from leapp_build.ir.verdict import Check
from leapp_build.reports.outcome import BuildOutcome, Metric, PipelineOutcome, Ranking, TaskOutcome
from leapp_build.reports.text import conversion_facts, subject
from leapp_build.version import __version__


@dataclass(frozen=True)
class Picture:
    name: str
    path: str
    """From the folder of the reports."""
    file: Path

    @property
    def data_url(self) -> str:
        kind = {".jpg": "jpeg", ".svg": "svg+xml"}.get(self.file.suffix, self.file.suffix[1:])
        return f"data:image/{kind};base64,{base64.b64encode(self.file.read_bytes()).decode()}"


@dataclass(frozen=True)
class Task:
    stage: str
    pipeline: str
    node: str | None
    subject: str
    status: str
    reason: str
    started: float
    seconds: float
    log: str | None
    diagnostics: tuple[Diagnostic, ...]
    tolerated: bool = False
    metrics: Sequence[Metric] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Message:
    diagnostic: Diagnostic
    tasks: Sequence[Task]

    @property
    def is_in_ranking(self) -> bool:
        """Whether it only says that a combination missed a bound, as its row in the ranking does."""
        return bool(self.tasks) and all(task.tolerated and task.metrics for task in self.tasks)


@dataclass(frozen=True)
class PortView:
    name: str
    dtype: str
    shape: str
    links: Sequence[str]
    kind: str
    labels: Mapping[int, Sequence[str]]
    extra: Mapping[str, str]


@dataclass(frozen=True)
class CheckView:
    output: str
    kind: str
    rtol: float
    atol: float
    margins: Sequence[float]
    error: float
    margin: float
    """The largest of `margins`. NaN counts as infinite in both."""


@dataclass(frozen=True)
class NodeView:
    name: str
    backend: str
    result: str
    """`validated`, `mismatch`, `failed`, `not validated` or `not built`."""
    tasks: Mapping[str, Task]
    files: Sequence[str]
    parameters: Mapping[str, Any]
    inputs: Sequence[PortView]
    outputs: Sequence[PortView]
    pruned: Sequence[str]
    checks: Sequence[CheckView]
    error: float | None
    margin: float | None
    audit: Sequence[AuditEntry]
    audit_counts: Mapping[str, int]
    python: Python
    conversion: Conversion | None = None

    @property
    def conversion_facts(self) -> list[tuple[str, str]]:
        return conversion_facts(self.conversion) if self.conversion else []


@dataclass(frozen=True)
class PipelineView:
    name: str
    result: str
    """`published`, `failed`, `not published`, or `rejected` for a combination that `select` leaves out."""
    bundle: str | None
    graph: Markup
    configs: Mapping[str, Any]
    nodes: Sequence[NodeView]
    tasks: Sequence[Task]
    checksums: Mapping[str, str]
    ranking: Ranking | None = None
    """Only for the bundle that `select` publishes."""

    @property
    def checks(self) -> list[Task]:
        return [task for task in self.tasks if task.stage == "check"]

    @property
    def replay(self) -> dict[str, Value]:
        """The metrics of the run on its recordings and samples, if it had one."""
        return {each.name: each.value for task in self.tasks if task.stage == "replay" for each in task.metrics}


@dataclass(frozen=True)
class Report:
    ok: bool
    seconds: float
    version: str
    pipelines: Sequence[PipelineView]
    tasks: Sequence[Task]
    counts: Mapping[str, int]
    errors: Sequence[Message]
    warnings: Sequence[Message]
    notes: Sequence[Message]

    @property
    def margin(self) -> float | None:
        margins = [node.margin for pipeline in self.pipelines for node in pipeline.nodes if node.margin is not None]
        return max(margins, default=None)


def report_of(outcome: BuildOutcome, folder: Path, graphs: Mapping[str, str]) -> Report:
    tasks = [_task(each, folder) for each in outcome.tasks]
    by_pipeline: dict[str, list[Task]] = {each.name: [] for each in outcome.pipelines}
    sources: dict[Diagnostic, list[Task]] = {each: [] for each in outcome.diagnostics}
    for task in tasks:
        by_pipeline.setdefault(task.pipeline, []).append(task)
        for diagnostic in task.diagnostics:
            sources.setdefault(diagnostic, []).append(task)
    known = {each.name: each for each in outcome.pipelines}
    rankings = {each.task.pipeline: each.ranking for each in outcome.tasks if each.ranking}
    pipelines = [
        _pipeline(known.get(name) or PipelineOutcome(name), own, folder, graphs.get(name, ""), rankings.get(name))
        for name, own in by_pipeline.items()
    ]
    errors, warnings, notes = (
        [Message(each, found) for each, found in sources.items() if each.level == level]
        for level in ("error", "warning", "note")
    )
    counts = dict(Counter(task.status for task in tasks))
    return Report(outcome.ok, outcome.seconds, __version__, pipelines, tasks, counts, errors, warnings, notes)


def _task(outcome: TaskOutcome, folder: Path) -> Task:
    task = outcome.task
    pictures = [Picture(name, _from(folder, file), file) for name, file in outcome.pictures.items()]
    return Task(
        *(task.stage, task.pipeline, task.node, subject(task), outcome.status, outcome.reason),
        *(outcome.started, outcome.seconds, outcome.log, tuple(dict.fromkeys(outcome.diagnostics))),
        *(outcome.tolerated, outcome.metrics, pictures),
    )


def _from(folder: Path, path: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder)).as_posix()


def _pipeline(
    outcome: PipelineOutcome, tasks: Sequence[Task], folder: Path, graph: str, ranking: Ranking | None
) -> PipelineView:
    traced = {node.name: node for node in outcome.pipeline.nodes} if outcome.pipeline else {}
    stages: dict[str, dict[str, Task]] = {name: {} for name in [*traced, *outcome.backends]}
    for task in tasks:
        if task.node is not None and task.stage != "check":
            stages.setdefault(task.node, {})[task.stage] = task
    sources, targets = _links(outcome)
    nodes = []
    for name, own in stages.items():
        node, model, verdict = traced.get(name), outcome.models.get(name), outcome.verdicts.get(name)
        checks = [_check(each) for each in verdict.checks if each.margins] if verdict else []
        if any(task.status == "failed" for task in own.values()):
            result = "failed"
        elif verdict and verdict.failures:
            result = "mismatch"
        else:
            result = "validated" if checks else "not validated" if model else "not built"
        view = NodeView(
            name=name,
            backend=outcome.backends.get(name, ""),
            result=result,
            tasks=own,
            files=[*model.files, *filter(None, [model.external])] if model else [],
            parameters=model.parameters if model else {},
            inputs=[_port(port, sources.get(Endpoint(name, port.name), [])) for port in node.inputs] if node else [],
            outputs=[_port(port, targets.get(Endpoint(name, port.name), [])) for port in node.outputs] if node else [],
            pruned=node.pruned if node else (),
            checks=checks,
            error=max((each.error for each in checks), default=None),
            margin=max((each.margin for each in checks), default=None),
            audit=model.audit if model else (),
            audit_counts=dict(Counter(entry.status for entry in model.audit)) if model else {},
            conversion=model.conversion if model else None,
            python=node.python if node else Python(),
        )
        nodes.append(view)
    failures = [task for task in tasks if task.status == "failed"]
    failed = "rejected" if all(task.tolerated for task in failures) else "failed"
    return PipelineView(
        name=outcome.name,
        result=failed if failures else "published" if outcome.bundle else "not published",
        bundle=Path(os.path.relpath(outcome.bundle, folder)).as_posix() if outcome.bundle else None,
        graph=Markup(graph),
        configs=outcome.pipeline.configs if outcome.pipeline else {},
        nodes=nodes,
        tasks=tasks,
        checksums=outcome.checksums,
        ranking=ranking,
    )


def _links(outcome: PipelineOutcome) -> tuple[dict[Endpoint, list[str]], dict[Endpoint, list[str]]]:
    """In words: what feeds each input, and where each output goes."""
    sources: dict[Endpoint, list[str]] = {}
    targets: dict[Endpoint, list[str]] = {}
    for edge in outcome.pipeline.edges if outcome.pipeline else ():
        sources.setdefault(edge.target, []).append(f"{edge.source}{', last tick' * edge.feedback}")
        targets.setdefault(edge.source, []).append(f"{edge.target}{', next tick' * edge.feedback}")
    for output in outcome.pipeline.outputs if outcome.pipeline else ():
        targets.setdefault(output, []).append("the caller")
    return sources, targets


def _port(port: Port, links: Sequence[str]) -> PortView:
    extra = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for key, value in port.semantics.items()
        if key not in ("kind", "element_names")
    }
    kind = str(port.semantics.get("kind", ""))
    return PortView(port.name, port.dtype, shape_text(port), links, kind, axis_labels(port), extra)


def _check(check: Check) -> CheckView:
    margins, tolerance = _without_nan(check.margins), check.tolerance
    error = max(_without_nan(check.errors), default=0.0)
    return CheckView(check.output, check.kind, tolerance.rtol, tolerance.atol, margins, error, max(margins))


def _without_nan(values: Iterable[float]) -> list[float]:
    return [math.inf if math.isnan(value) else value for value in values]
