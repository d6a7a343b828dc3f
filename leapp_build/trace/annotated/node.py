"""All that a session learns about one node, and the traced node that it makes of that."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leapp_build.aten.tensors import dtype_name, to_array
from leapp_build.errors import Diagnostic, Location, did_you_mean
from leapp_build.ir.pipeline import Endpoint, Node
from leapp_build.ir.port import Dim, Port, Semantics
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace
from leapp_build.trace.annotated.simulator_check import SimulatorCheck
from leapp_build.trace.noise.ports import Drawn, name_noise, noise_notes, noise_refusals, noise_samples
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.extract import dim_of, extract
from leapp_build.trace.recorder.hidden_state import FirstTick
from leapp_build.trace.recorder.modules import Modules
from leapp_build.trace.recorder.shapes import Axis
from leapp_build.trace.recorder.values import Constant, Input, Refused, Value, ancestry, evaluate

_TWO_TICKS = "run the pipeline for two ticks or more, with different inputs"


@dataclass(eq=False)
class NodeRecord:
    name: str
    dynamic: dict[str, dict[int, Dim]]
    """By port."""
    axes: dict[str, Axis] = field(default_factory=dict)
    semantics: dict[tuple[str, str], Semantics] = field(default_factory=dict)
    modules: Modules = field(default_factory=Modules)
    first: FirstTick | None = None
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
    carried = record.first
    assert carried is not None
    live = carried.live()
    notes = list(record.notes)
    refusals = [] if disabled else _refusals(record, carried, live, assume, notes)
    whole = disabled or bool(refusals)
    hidden = {} if whole else _name_hidden(record, carried, live, notes)
    keep_all, used = whole or "model_path" in record.backend_params, set(live)
    given: dict[str, Value] = {name: value for name, value in record.inputs.items() if keep_all or value in used}
    results = {**carried.results, **{name: carried.hidden[value].following for name, value in hidden.items()}}
    noise = {} if whole else name_noise(live, {*record.inputs, *results})
    record.semantics |= {("input", name): {"kind": value.draw.kind} for name, value in noise.items()}
    notes += noise_notes(noise)
    inputs = [(_port(record, name, value, refusals), value) for name, value in {**given, **noise, **hidden}.items()]
    outputs = [(_port(record, name, value, refusals), value) for name, value in results.items()]
    graph, origins, weights = None, (), dict[str, Array]()
    if not (disabled or refusals):
        layouts = {value.layout for value in live if isinstance(value, Constant) and value.layout}
        record.modules.add_owners(carried.scan.modules, layouts)
        graph, origins, weights = extract(carried, inputs, outputs, record.modules.names, record.axes)  # type: ignore[assignment]
        notes += _unmoved_outputs(record, carried, live)
    if warn_one_tick and record.ticks == 1 and not disabled:
        message = (
            f"`{record.name}` was traced for one tick, which cannot show Python counters and other undeclared state, "
            "or an output that feeds the next tick"
        )
        notes.append(Diagnostic(message, record.where, _TWO_TICKS, "warning"))
    state = (*(name for name in record.states if name in given and name in results), *hidden)
    initial = {name: record.samples[0].inputs[name] for name in given if name in state or name in record.sources}
    initial |= {name: to_array(data) for name, value in hidden.items() if (data := evaluate(value)) is not None}
    ticks = [
        Tick({name: tick.inputs[name] for name in given} | noise_samples(noise, drawn), tick.outputs)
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
    )
    run = Run("trace", ticks, record.from_start or bool(hidden))
    return Finished(node, NodeTrace(graph, origins, weights, [run], initial), state)


def _refusals(
    record: NodeRecord, carried: FirstTick, live: list[Value], assume: Sequence[str], notes: list[Diagnostic]
) -> list[Diagnostic]:
    found, stateful = [], set[Value]()
    for value in ancestry([each for values in record.escapes.values() for each in values], carried.parents):
        if carried.is_state(value) or stateful.intersection(carried.parents(value)):
            stateful.add(value)
    escapes = [each for each, values in record.escapes.items() if not values or stateful.intersection(values)]
    escapes += [each for reads in record.aliases.values() for each in reads]
    if _is_simulated(record):
        notes += [check.warning for check in record.simulator_checks.values()]
    else:
        escapes += [check.refusal for check in record.simulator_checks.values()]
    for each in (*escapes, *(record.unconfirmed if record.ticks == 1 else ())):
        if entries := list(filter(each.is_named_by, assume)):
            record.assumed.update(entries)
            notes.append(each.assumed(entries[0]))
        else:
            found.append(each.problem)
    for value in live:
        if isinstance(value, Refused):
            found.append(value.problem)
        elif value.source not in (None, carried.tick) and isinstance(value, Constant | Input) and value.source:
            message = f"this uses a value of the node `{value.source.node}` that is not an input of `{record.name}`"
            hint = "make it an output there, and pass it through `annotate.input_tensors` here"
            found.append(Diagnostic(message, value.origin.where, hint))
    found += noise_refusals(live, record.drawn, record.axes)
    # What differs between ticks is most often a consequence of the above.
    found = found or carried.problems or (carried.unproven() if record.ticks == 1 else [])
    return [each if each.where else dataclasses.replace(each, where=record.where) for each in found]


def _is_simulated(record: NodeRecord) -> bool:
    kinds = [str(record.semantics.get(("input", name), {}).get("kind")) for name in record.simulator_checks]
    sensed = any(kind.startswith("state/") for kind in kinds)
    return sensed or not all(check.is_fixed_arithmetic for check in record.simulator_checks.values())


def _name_hidden(
    record: NodeRecord, carried: FirstTick, live: list[Value], notes: list[Diagnostic]
) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for value in filter(carried.hidden.__contains__, live):
        layout = value.layout if isinstance(value, Constant) else None
        path = (layout and record.modules.names.get(layout)) or carried.hidden[value].name
        name = base = re.sub(r"\W+", "_", path).strip("_") or "state"
        name = base = f"state_{base}" if base[0].isdigit() else base
        while name in named or name in record.inputs or name in carried.results:
            name = f"{base}_{len(named) + (name != base) + len(name) - len(base)}"
        named[name] = value
        message = f"found state: `{path or name}` carries over from tick to tick, and is now the feedback port `{name}`"
        notes.append(Diagnostic(message, value.origin.where, level="note"))
    return named


def _port(record: NodeRecord, name: str, value: Value, refusals: list[Diagnostic]) -> Port:
    form, asked, dynamic = value.form, record.dynamic.get(name, {}), {}
    rank, refused = len(form.shape), bool(refusals)
    asked = {axis % rank: dim for axis, dim in asked.items() if -rank <= axis < rank}
    is_input = record.inputs.get(name) is value
    for axis in range(rank):
        if (is_input or refused) and axis in asked:
            dynamic[axis] = asked[axis]
        elif form.sizes_of(axis):
            if form.by_data and axis not in asked:
                message = f"the size of the output `{name}` on axis {axis} depends on the data"
                hint = "keep the size fixed with `torch.where`, or list the axis in `dynamic_axes`"
                refusals.append(Diagnostic(message, value.origin.where, hint))
            dynamic[axis] = dim_of(form, axis, record.axes) or asked.get(axis) or Dim(f"{name}_{axis}", 0)
        elif axis in asked and name not in record.inputs and record.first and record.first.recorded:
            message = f"axis {axis} of `{name}` is declared dynamic, but this line always makes it {form.shape[axis]}"
            refusals.append(Diagnostic(message, value.origin.where, "take the size from an input's `shape`"))
    return Port(name, dtype_name(form.dtype), form.shape, dynamic)


def _unmoved_outputs(record: NodeRecord, carried: FirstTick, live: list[Value]) -> list[Diagnostic]:
    moved: set[Value] = set()
    for value in live:
        if isinstance(value, Input) or value in carried.hidden or moved.intersection(carried.parents(value)):
            moved.add(value)
    hint = "if it is meant to be fixed, give it as `static_outputs`"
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
        for port in record.dynamic
        if port not in known
    ]
