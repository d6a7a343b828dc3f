"""All that a session learns about one node, and the traced node that it makes of that."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leapp_build.aten.tensors import dtype_name, to_array
from leapp_build.errors import Diagnostic, Location, did_you_mean
from leapp_build.ir.pipeline import Endpoint, Node, Python
from leapp_build.ir.port import Port, Semantics
from leapp_build.ir.samples import Run, Tick, widened
from leapp_build.ir.trace import NodeTrace
from leapp_build.trace.annotated.axes import NodeAxes
from leapp_build.trace.annotated.findings import branch_runs, findings, notes_on
from leapp_build.trace.annotated.python_check import PythonCheck
from leapp_build.trace.annotated.reruns import from_another_node
from leapp_build.trace.annotated.simulator_check import SimulatorCheck
from leapp_build.trace.annotated.verdict import carried_by, confirms
from leapp_build.trace.noise.ports import Drawn, name_noise, noise_notes, noise_refusals, noise_samples
from leapp_build.trace.python.demand import predicates_of
from leapp_build.trace.python.explore import Explored
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.extract import extract
from leapp_build.trace.recorder.hidden_state import Carried, FirstTick
from leapp_build.trace.recorder.modules import Modules
from leapp_build.trace.recorder.values import Constant, Input, Refused, Value, ancestry, evaluate

_TWO_TICKS = "run the pipeline for two ticks or more, with different inputs"


@dataclass(eq=False)
class NodeRecord:
    name: str
    axes: NodeAxes
    semantics: dict[tuple[str, str], Semantics] = field(default_factory=dict)
    modules: Modules = field(default_factory=Modules)
    first: FirstTick | None = None
    python: PythonCheck | None = None
    inputs: dict[str, Input] = field(default_factory=dict)
    states: list[str] = field(default_factory=list)
    static: list[str] = field(default_factory=list)
    sources: dict[str, Endpoint] = field(default_factory=dict)
    """The output that feeds each input, where one does."""
    ticks: int = 0
    samples: list[Tick] = field(default_factory=list)
    drawn: list[Drawn] = field(default_factory=list)
    from_start: bool = True
    escapes: dict[Escape, list[Value]] = field(default_factory=dict)
    """Each with the values that make it matter if they depend on state; with none, it always does."""
    ways: dict[Escape, list[bool | None]] = field(default_factory=dict)
    flipped: dict[Escape, int] = field(default_factory=dict)
    """How each branch first went, and the first tick on which it went otherwise."""
    unconfirmed: dict[Escape, None] = field(default_factory=dict)
    """Escapes that matter unless a second tick shows that they changed nothing."""
    simulator_checks: dict[str, SimulatorCheck] = field(default_factory=dict)
    aliases: dict[str, list[Escape]] = field(default_factory=dict)
    """By input: its reads under an older name. They matter unless a later tick shows that both change together."""
    assumed: set[str] = field(default_factory=set)
    notes: dict[Diagnostic, None] = field(default_factory=dict)
    export_with: str | None = None
    backend_params: Mapping[str, Any] = field(default_factory=dict)
    where: Location | None = None

    def add_escape(self, found: Escape) -> None:
        if found.if_state is None:
            self.escapes[found] = []
        elif self.escapes.get(found, [found]):
            self.escapes.setdefault(found, []).append(found.if_state)


@dataclass(frozen=True)
class Finished:
    node: Node
    trace: NodeTrace
    state: tuple[str, ...]


def finish_node(record: NodeRecord, assume: Sequence[str], disabled: bool, warn_one_tick: bool) -> Finished:
    assert record.first is not None
    notes = [*record.notes, *(record.python.notes if record.python else ())]
    explored, refusals = (None, []) if disabled else _judge(record, record.first, assume, notes)
    carried = carried_by(explored) if explored else record.first
    live, declared = carried.live(), explored.inputs if explored else record.inputs
    whole = disabled or bool(refusals)
    hidden = {} if whole else _name_hidden(record, carried, live)
    keep_all, used = whole or "model_path" in record.backend_params, set(live)
    given: dict[str, Value] = {name: value for name, value in declared.items() if keep_all or value in used}
    results = {**carried.results, **{name: carried.hidden[value].following for name, value in hidden.items()}}
    noise = {} if whole else name_noise(live, {*record.inputs, *results})
    record.semantics |= {("input", name): {"kind": value.draw.kind} for name, value in noise.items()}
    inputs = [(_port(record, name, value, refusals), value) for name, value in {**given, **noise, **hidden}.items()]
    outputs = [(_port(record, name, value, refusals), value) for name, value in results.items()]
    graph, origins, constants = None, (), dict[str, Constant]()
    if not (disabled or refusals):
        layouts = {value.layout for value in live if isinstance(value, Constant) and value.layout}
        record.modules.add_owners(record.first.scan.modules, layouts)
        predicates = predicates_of(list(results.values())) if explored else {}
        names, axes = record.modules.names, record.axes.known
        graph, origins, constants = extract(carried, inputs, outputs, names, axes, predicates)  # type: ignore[assignment]
        notes += _unmoved_outputs(record, carried, live)
    unnamed = {weight.name: constants[weight.name] for weight in (graph.weights if graph else ()) if not weight.named}
    python = findings(record.python.watch, explored, carried, hidden, unnamed) if record.python and graph else Python()
    notes += [*notes_on(python), *noise_notes(noise)]
    if warn_one_tick and record.ticks == 1 and not disabled:
        message = (
            f"`{record.name}` was traced for one tick, which cannot show Python counters and other undeclared state, "
            "or an output that feeds the next tick"
        )
        notes.append(Diagnostic(message, record.where, _TWO_TICKS, "warning"))
    state = (*(name for name in record.states if name in given and name in results), *hidden)
    initial = {name: record.samples[0].inputs[name] for name in given if name in state or name in record.sources}
    for name, value in hidden.items():
        if (data := evaluate(value) if explored is None else carried.hidden[value].initial) is not None:
            initial[name] = to_array(data)
    ticks = [
        Tick(
            {name: tick.inputs[name] for name in given} | noise_samples(noise, drawn),
            widened(tick.outputs, (port for port, _ in outputs)),
        )
        for tick, drawn in zip(record.samples, record.drawn, strict=False)
    ]

    def described(side: str, ports: list[tuple[Port, Value]]) -> tuple[Port, ...]:
        return tuple(
            dataclasses.replace(port, semantics=record.semantics.get((side, port.name), {})) for port, _ in ports
        )

    node = Node(
        record.name,
        described("input", inputs),
        described("output", outputs),
        record.export_with,
        record.backend_params,
        tuple(notes),
        () if disabled else tuple(dict.fromkeys(refusals)),
        tuple(name for name in record.inputs if name not in given),
        disabled,
        noise={name: value.draw for name, value in noise.items()},
        python=python,
    )
    runs = [Run("trace", ticks, record.from_start or bool(hidden))]
    runs += branch_runs(explored, {port.name: value for port, value in inputs}, node.outputs) if graph else ()
    weights = {name: to_array(constant.data) for name, constant in constants.items()}
    return Finished(node, NodeTrace(graph, origins, weights, runs, initial), state)


def _judge(
    record: NodeRecord, first: FirstTick, assume: Sequence[str], notes: list[Diagnostic]
) -> tuple[Explored | None, list[Diagnostic]]:
    """The paths, where they replace the recording, and the node's refusals."""
    found, own_notes = record.python.found if record.python else None, list[Diagnostic]()
    refusals = _refusals(record, first, assume, own_notes)
    if isinstance(found, Explored):
        notes += found.notes
        if refusals or not confirms(found, first, record.ticks):
            doubts = record.python.unproven(found) if record.python and record.ticks == 1 else []
            return found, _placed(record, _refusals(record, carried_by(found), assume, notes) or doubts)
    elif found is not None and record.python:
        lasting = [each.problem for each in record.escapes if each.kind is None and each.problem in refusals]
        outside = _refusals(record, Carried(first.tick), assume, [])
        escapes, doubt = record.python.consequence(found, refusals, record.escapes)
        failures = _unless_assumed(record, escapes, assume, notes)
        notes += [] if refusals or escapes else [doubt]
        refusals = [*lasting, *failures, *outside] if failures else refusals
    notes += own_notes
    return None, _placed(record, refusals)


def _placed(record: NodeRecord, found: Sequence[Diagnostic]) -> list[Diagnostic]:
    return [each if each.where else dataclasses.replace(each, where=record.where) for each in found]


def _unless_assumed(
    record: NodeRecord, escapes: Sequence[Escape], assume: Sequence[str], notes: list[Diagnostic]
) -> list[Diagnostic]:
    found = []
    for each in escapes:
        if entries := list(filter(each.is_named_by, assume)):
            record.assumed.update(entries)
            notes.append(each.assumed(entries[0]))
        else:
            found.append(each.problem)
    return found


def _refusals(record: NodeRecord, carried: Carried, assume: Sequence[str], notes: list[Diagnostic]) -> list[Diagnostic]:
    live, stateful = carried.live(), set[Value]()
    for value in ancestry([each for values in record.escapes.values() for each in values], carried.parents):
        if carried.is_state(value) or stateful.intersection(carried.parents(value)):
            stateful.add(value)
    escapes = [each for each, values in record.escapes.items() if not values or stateful.intersection(values)]
    if not isinstance(carried, FirstTick):
        escapes = [each for each in escapes if not each.is_inside]
        escapes += record.python.assumptions if record.python else []
    escapes += [each for reads in record.aliases.values() for each in reads]
    if _is_simulated(record):
        notes += [check.warning for check in record.simulator_checks.values()]
    else:
        escapes += [check.refusal for check in record.simulator_checks.values()]
    found = _unless_assumed(record, [*escapes, *(record.unconfirmed if record.ticks == 1 else ())], assume, notes)
    for value in live:
        if isinstance(value, Refused):
            found.append(value.problem)
        elif value.source not in (None, carried.tick) and isinstance(value, Constant | Input) and value.source:
            found.append(from_another_node(value.source.node, record.name, value))
    found += noise_refusals(live, record.drawn, record.axes.known)
    if found or not isinstance(carried, FirstTick):
        return found
    # What differs between ticks is most often a consequence of the above.
    for escape, tick in record.flipped.items() if carried.problems else ():
        message = f"this branch is named in `assume`, but on tick {tick} it went another way than on the first"
        return [Diagnostic(message, escape.problem.where, "remove it from `assume`, and both sides are exported")]
    return carried.problems or (carried.unproven() if record.ticks == 1 else [])


def _is_simulated(record: NodeRecord) -> bool:
    kinds = [str(record.semantics.get(("input", name), {}).get("kind")) for name in record.simulator_checks]
    sensed = any(kind.startswith("state/") for kind in kinds)
    return sensed or not all(check.is_fixed_arithmetic for check in record.simulator_checks.values())


def _name_hidden(record: NodeRecord, carried: Carried, live: list[Value]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for value in filter(carried.hidden.__contains__, live):
        layout = value.layout if isinstance(value, Constant) else None
        path = (layout and record.modules.names.get(layout)) or carried.hidden[value].name
        name = base = (re.sub(r"\W+", "_", path).strip("_") or "state") + carried.hidden[value].suffix
        name = base = f"state_{base}" if base[0].isdigit() else base
        while name in named or name in record.inputs or name in carried.results:
            name = f"{base}_{len(named) + (name != base) + len(name) - len(base)}"
        named[name], carried.hidden[value].name = value, path
    return named


def _port(record: NodeRecord, name: str, value: Value, refusals: list[Diagnostic]) -> Port:
    form, axes = value.form, record.axes
    if record.inputs.get(name) is value:
        return Port(name, dtype_name(form.dtype), form.shape, axes.inputs.get(name, {}))
    asked, dynamic = axes.asked_of(name, len(form.shape)), axes.of_output(name, value, record.inputs)
    if refusals:
        dynamic |= asked
    elif name not in record.inputs and record.first and record.first.recorded:
        for axis in asked.keys() - dynamic.keys():
            message = f"axis {axis} of `{name}` is declared dynamic, but this line always makes it {form.shape[axis]}"
            refusals.append(Diagnostic(message, value.origin.where, "take the size from an input's `shape`"))
    return Port(name, dtype_name(form.dtype), form.shape, dynamic)


def _unmoved_outputs(record: NodeRecord, carried: Carried, live: list[Value]) -> list[Diagnostic]:
    moved: set[Value] = set()
    for value in live:
        if isinstance(value, Input) or value in carried.hidden or moved.intersection(carried.parents(value)):
            moved.add(value)
    is_declared = record.python is not None and record.python.watch.repeat is not None
    hint = "if it is meant to be fixed, give it " + ("`static: true`" if is_declared else "as `static_outputs`")
    return [
        Diagnostic(f"the output `{name}` of `{record.name}` depends on no input", record.where, hint, "warning")
        for name, value in carried.results.items()
        if value not in moved and name not in record.static
    ]


def unknown_ports(record: NodeRecord) -> list[Diagnostic]:
    known = [*record.inputs, *(record.first.results if record.first else ())]
    return [
        Diagnostic(
            f"`dynamic_axes` names `{port}`, which `{record.name}` lacks", record.where, did_you_mean(port, known)
        )
        for port in record.axes.asked
        if port not in known
    ]
