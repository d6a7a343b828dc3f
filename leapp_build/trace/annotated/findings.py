"""What a trace tells of a node's Python: its samples of the branches, and where its state and constants come from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from leapp_build.aten.tensors import to_array
from leapp_build.errors import Diagnostic, Location, listed
from leapp_build.ir.pipeline import Attribute, Python
from leapp_build.ir.port import Port
from leapp_build.ir.samples import Run, Tick, widened
from leapp_build.trace.python.explore import Explored
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.python.watch import Watch
from leapp_build.trace.recorder.hidden_state import Carried
from leapp_build.trace.recorder.values import Constant, Value


def branch_runs(explored: Explored | None, inputs: Mapping[str, Value], outputs: Sequence[Port]) -> Iterator[Run]:
    ticks = []
    for sample in explored.coverage.samples if explored else ():
        following = {name: sample.following[value] for name, value in inputs.items() if value in sample.following}
        results = {name: to_array(data) for name, data in (following | sample.results).items()}
        ticks.append(
            Tick({name: to_array(sample.given[each]) for name, each in inputs.items()}, widened(results, outputs))
        )
    if ticks:
        yield Run("branch", ticks, from_start=False)


def findings(
    watch: Watch,
    explored: Explored | None,
    carried: Carried,
    state: Mapping[str, Value],
    constants: Mapping[str, Constant],
) -> Python:
    spans = Spans(watch.start.arrays.values())

    def holder_of(value: Value) -> str:
        holders = spans.meeting(value.layout[:2]) if isinstance(value, Constant) and value.layout else []
        return watch.start.name_of(id(holders[0])) if holders else ""

    def attribute(value: Value) -> Attribute:
        hidden = carried.hidden[value]
        path = hidden.name or holder_of(value)
        table = {str(number): text for number, text in enumerate(hidden.table) if text}
        return Attribute(path, watch.line_of(path) or value.origin.where, table)

    return Python(
        explored.coverage.branches() if explored else (),
        {name: attribute(value) for name, value in state.items()},
        {name: Attribute(path, each.origin.where) for name, each in constants.items() if (path := holder_of(each))},
    )


def notes_on(python: Python) -> Iterator[Diagnostic]:
    ports: dict[tuple[str, Location | None], list[str]] = {}
    for name, attribute in python.state.items():
        ports.setdefault((attribute.path or name, attribute.where), []).append(f"`{name}`")
    for (path, where), names in ports.items():
        now = f"the feedback port{'s' * (len(names) > 1)} {listed(names)}"
        yield Diagnostic(f"found state: `{path}` carries over from tick to tick, and is now {now}", where, level="note")
    for branch in python.branches:
        for side, outcome in ((branch.if_true, "true"), (branch.if_false, "false")):
            if side == "not reached":
                message = f"no sample makes `{branch.test}` {outcome}, so that side was exported and never compared"
                yield Diagnostic(message, branch.where, level="note")
