"""Runs a node's tick from every mode of its state and along every path, until that shows nothing new."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch.utils.hooks import RemovableHandle

from leapp_build.errors import Diagnostic
from leapp_build.trace.annotations import listening
from leapp_build.trace.loading import failure_of
from leapp_build.trace.numpy.reentrancy import programs_work
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied, replaced
from leapp_build.trace.python import limits
from leapp_build.trace.python.coverage import Coverage
from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.heap import MOST_OBJECTS, TooLarge
from leapp_build.trace.python.invariants import all_hold, ranges_of
from leapp_build.trace.python.opaque import unknown_slots
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.plain import run_plainly
from leapp_build.trace.python.replay import Interface, Replay
from leapp_build.trace.python.runtime import Runtime
from leapp_build.trace.python.sandbox import Sandbox
from leapp_build.trace.python.state import State
from leapp_build.trace.python.stops import Refusal, Restart, TailTooShort, TooManyChoices, TooManyUnlike
from leapp_build.trace.python.transitions import Joined, StatePort
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.python.watch import Watch
from leapp_build.trace.recorder.boundaries import InputAliases
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.modules import Modules
from leapp_build.trace.recorder.values import Input, NodeTick, Phase, Refused, Value, ancestry, operands

_PACKING = ("aten.cat.default", "aten.reshape.default", "aten.index_copy.default", "aten.where.self")


@dataclass
class Subject:
    """A node whose first tick has run."""

    recorder: Recorder
    watch: Watch
    interface: Interface
    modules: Modules
    tick: NodeTick
    assumed: Callable[[Escape], bool | None]
    probes: bool
    """Whether the code may also run on inputs that it never saw."""


@dataclass(frozen=True)
class Plan:
    make: Callable[[Runtime], Callable[[], Any]]
    """Gives the function that runs the tick."""
    whole_loop: bool = False
    unknown: dict[Address, Unknown] = field(default_factory=dict)
    renewed: set[int | Address] = field(default_factory=set)
    starts_early: bool = False
    """Whether the code before the first input passes Python values in, so that it must see the unknown ones too."""


@dataclass
class Explored:
    state: State
    joined: Joined
    inputs: dict[str, Any]
    ports: list[StatePort]
    """Those that an output depends on."""
    live: list[Value]
    notes: list[Diagnostic]
    coverage: Coverage


def explore(subject: Subject, plan: Plan) -> Explored:
    """Raises Refusal. The program's objects are left as they were found."""
    merges_choices, runs_in_steps = False, not limits.MOST_UNLIKE
    while True:  # Both ways of running cost more for each statement, so each waits until it is needed.
        try:
            return _explore(subject, plan, Runtime(merges_choices, runs_in_steps))
        except TooManyChoices:
            merges_choices = True
        except TooManyUnlike:
            runs_in_steps = True


def _explore(subject: Subject, plan: Plan, runtime: Runtime) -> Explored:
    watch = subject.watch
    try:
        with _aside(subject, runtime) as sandbox:
            unknown = unknown_slots(watch.start, watch.line_of, watch.opaque.changed) | plan.unknown
            facts = Facts(slots=dict.fromkeys(unknown), unknown=unknown, renewed=plan.renewed)
            facts.merges_choices, facts.runs_in_steps = runtime.merges_choices, runtime.runs_in_steps
            sandbox.rewrite(watch.codes)
            run = plan.make(runtime)
            explored = _until_nothing_is_learnt(facts, lambda: _round(subject, plan, facts, runtime, sandbox, run))
            if subject.probes and ((searches := _is_worth_searching(explored)) or explored.state.paths.unasked_for):
                # Where no path acts on the world, the code runs as it was written. Else it still skips those calls.
                runtime.paths = None
                if not runtime.has_skipped:
                    sandbox.put_code_back()
                    sandbox.rewrites, runtime.sandbox = False, None
                explored.coverage.check_raises(run, sandbox)
                if searches:
                    explored.coverage.search(run, sandbox, watch.repeat.ranges if watch.repeat else {})
            return explored
    except TooLarge:
        raise Refusal(too_large(), certain=False) from None
    except (Exception, Restart) as error:
        raise Refusal(failure_of(error, "following the node's Python"), certain=False) from None


def _until_nothing_is_learnt(facts: Facts, run_round: Callable[[], Explored]) -> Explored:
    first: Refusal | None = None
    counts_of_slots = set[int]()
    for _ in range(limits.MOST_RESTARTS):
        try:
            return run_round()
        except Restart:
            counts_of_slots.add(len(facts.slots))
            if len(counts_of_slots) > limits.MOST_NEW_SLOTS:
                break
        except TailTooShort as short:
            facts.read_further(short.needed)
        except Refusal as refusal:
            if facts.read_field(refusal.problem):
                continue
            if not refusal.certain and any(facts.tails.values()):
                facts.read_further(math.inf)
            elif not facts.read_log(refusal.problem):
                first = first or refusal
                if not (facts.read_doubtful_logs() or facts.look_closer(refusal)):
                    raise first from None
    raise Refusal(Diagnostic("each run of the tick finds more state"), certain=False)


def changed_reading(facts: Facts) -> Refusal | None:
    for each in facts.readings:
        if each.has_changed:
            message = f"an output depends on `{each.field.name}`, which changes, and which is not an input"
            return Refusal(Diagnostic(message, each.where, "make it an input, or keep it in an attribute of your own"))
    return None


def _is_worth_searching(explored: Explored) -> bool:
    """Where there is state, so is a test that seems to decide nothing: the plain Python shows whether that is so."""
    tests = explored.state.paths.logic.tests
    has_state = any(port.by_mode or tests for port in explored.ports)
    return has_state or not set(explored.live).isdisjoint(tests)


def too_large() -> Diagnostic:
    message = f"the node can reach more than {MOST_OBJECTS:,} Python objects, too many to look through for state"
    return Diagnostic(message, hint="keep large data in arrays, or out of the node's reach")


@contextlib.contextmanager
def _aside(subject: Subject, runtime: Runtime) -> Iterator[Sandbox]:
    """Sets the recording aside, and shuts the world out."""
    watch, recorder = subject.watch, subject.recorder

    def extend(add: Callable[[], None]) -> None:
        with unrecorded():
            known = len(watch.start.contents), len(watch.start.arrays)
            add()
            if known != (len(watch.start.contents), len(watch.start.arrays)):
                now[0].contents = watch.start.contents | now[0].contents
                if runtime.paths is not None:
                    runtime.paths.end(Restart())

    def on_new_code(code: CodeType, names: dict[str, Any]) -> None:
        watch.later_codes.add(code)
        extend(lambda: watch.start.add_globals(code, names))

    def on_new_object(name: str, value: Any) -> None:
        extend(lambda: watch.start.add([(name, value)]))

    kept = {name: getattr(recorder, name) for name in ("tape", "memory", "paths", "between")}
    with watch.rewound() as now, replaced(recorder, kept | {"aliases": InputAliases(), "watches": []}):
        sandbox = runtime.sandbox = Sandbox(runtime, on_new_code, on_new_object)
        try:
            with sandbox.entered(watch.start.opaque.values()):
                yield sandbox
        finally:
            runtime.paths = runtime.sandbox = None


def _round(
    subject: Subject, plan: Plan, facts: Facts, runtime: Runtime, sandbox: Sandbox, run: Callable[[], Any]
) -> Explored:
    recorder, start, first = subject.recorder, subject.watch.start, subject.tick
    runtime.has_unknowns = bool(facts.unknown)
    tick = NodeTick(first.node, first.serial, first=True, opened_at=first.opened_at)
    with unrecorded():
        paths = Paths(recorder, tick, start, facts)
        paths.tape.axes, paths.tape.open, paths.assumed = recorder.tape.axes, [tick], subject.assumed
        recorder.tape, recorder.memory, recorder.paths = paths.tape, paths.journal.memory, paths
        runtime.paths, runtime.not_made, sandbox.end = paths, {}, paths.end
        state = State(paths, subject.watch.line_of)
        replay = Replay(subject.interface, paths, lambda: state.enter(paths.mode), state.leave, plan.whole_loop)
        paths.own = [replay.results]
        runtime.is_in_node = lambda: paths.is_open and not replay.results.get("")
        state.begin()

    def once() -> None:
        replay.results.clear()
        with unrecorded():
            state.enter(paths.mode) if plan.starts_early else start.restore()
        with listening(replay), sandbox.running(), programs_work():
            run()
        replay.end()

    with (
        applied(table.node(recorder)),
        applied(table.first_tick(*subject.modules.hooks(paths.tape, lambda _: None))),
        replaced(RemovableHandle, {"next_id": RemovableHandle.next_id}),
    ):
        if subject.interface.has_dynamic_axes:
            paths.tape.on_variation()
        for number, _ in enumerate(state.modes):  # The list grows as the runs find modes.
            if number > limits.MOST_COMBINATIONS and state.has_traced_keys and (unexplained := _unexplained(paths)):
                # Each run would make a new mode, unless the keys can be tried one by one.
                if unexplained <= facts.need_integers:
                    _refuse_escapes(paths)
                facts.need_integers |= unexplained
                raise Restart
            if not paths.has_learnt:
                paths.each(number, once)
            while state.growth.long and not paths.has_learnt:
                _watch_growth(state, replay, runtime, sandbox, run)
    unexplained = _unexplained(paths)
    if not paths.has_learnt:
        with unrecorded():
            if facts.ranges is None and (unexplained or paths.wants_ranges):
                facts.ranges, paths.has_learnt = ranges_of(state), bool(state.registers or paths.wants_ranges)
            elif facts.ranges and not all_hold(state, facts.ranges):
                facts.ranges, paths.has_learnt = {}, True
        paths.has_learnt |= not unexplained <= facts.need_integers
        facts.need_integers |= unexplained
    if paths.has_learnt:
        raise Restart
    if not state.transitions:
        failure = paths.failures[0] if paths.failures else Diagnostic("")
        raise Refusal(Diagnostic(f"the tick could not be run again: {failure.details}", failure.where), certain=False)
    with unrecorded():
        explored = _finish(state, replay, runtime)
    tick.phase = Phase.CLOSED
    return explored


def _unexplained(paths: Paths) -> set[Any]:
    return {each.places for each in paths.tick.escapes if each.kind and paths.assumed(each) is None}


def _watch_growth(state: State, replay: Replay, runtime: Runtime, sandbox: Sandbox, run: Callable[[], Any]) -> None:
    """Plain ticks, each on the data that made it longer, show much sooner than traced ones that it has no bound."""
    if (step := state.growth.step_of(address := state.growth.long.pop(), state.transitions)) is None:
        return
    with unrecorded():
        data = Coverage(state, Joined(state), replay).data_for(step)
    enter = functools.partial(state.enter, step.mode, data)
    starts = [enter, *[functools.partial(state.hold_numbers, data)] * limits.MOST_ITEMS]
    with replaced(runtime, {"paths": None}):
        run_plainly(replay, sandbox, run, data, starts)
    with unrecorded():
        state.growth.check_length(address, state.outline(state.paths.start.again()))


def _finish(state: State, replay: Replay, runtime: Runtime) -> Explored:
    paths, joined = state.paths, Joined(state)
    by_value = {port.value: port for port in joined.ports}
    asked = ancestry(list(paths.asked_for_type), lambda value: _parents(value, by_value) if _is_number(value) else [])
    if blurred := {paths.blurred[value] for value in asked if value in paths.blurred} - paths.facts.keep_types:
        paths.facts.keep_types |= blurred
        raise Restart
    live = ancestry(list(joined.results.values()), lambda value: _parents(value, by_value))
    for value in live:
        if isinstance(value, Refused):
            raise Refusal(value.problem, paths.doubts.get(value.problem, True))
    _refuse_escapes(paths)
    if changing := [value for value in paths.overwritten if value in set(live)]:
        message = "this reads memory that the tick then writes, and that no attribute or variable holds"
        hint = "keep it in an attribute, or declare it as state"
        raise Refusal(Diagnostic(message, changing[0].origin.where, hint), certain=False)
    if (changed := changed_reading(paths.facts)) is not None:
        raise changed
    hint = "an exported model does nothing but compute; have the code around it act on one of its outputs"
    notes = [
        Diagnostic(f"`{name}` is called on only some paths, and is not part of the export", where, hint, "warning")
        for where, name in runtime.not_made
    ]
    ports = [by_value[each] for each in live if each in by_value]
    return Explored(state, joined, replay.values, ports, live, notes, Coverage(state, joined, replay))


def _refuse_escapes(paths: Paths) -> None:
    for escape in paths.tick.escapes:
        if escape.if_state is None and paths.assumed(escape) is None:
            raise Refusal(escape.problem, certain=False)


def _is_number(value: Value) -> bool:
    """Or a list of them in the state. The type of what is computed from a tensor does not depend on a number's."""
    return (
        not value.form.shape
        or isinstance(value, Input)
        or getattr(getattr(value, "call", None), "target", "") in _PACKING
    )


def _parents(value: Value, ports: dict[Any, StatePort]) -> list[Value]:
    return [ports[value].following] if value in ports else operands(value)
