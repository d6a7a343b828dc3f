"""Decides whether a node's Python needs exploring, and explores it.

The recording of a tick is the whole truth if the tick decides nothing by a traced value, calls nothing that can give
another result next time, and changes nothing but tensors. Any other tick is run again, along each of its paths.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.annotated.reruns import MAKE_INPUT, Reruns, changed_outside
from leapp_build.trace.annotated.tick_code import TickCode
from leapp_build.trace.python.explore import Explored, Subject, changed_reading, too_large
from leapp_build.trace.python.fields import MISSING
from leapp_build.trace.python.heap import Snapshot, TooLarge
from leapp_build.trace.python.late_changes import Suspect, may_change
from leapp_build.trace.python.outline import Address, changed_slots, make_numbers_plain
from leapp_build.trace.python.outside import Outside, changed_by, changes_outside
from leapp_build.trace.python.paths import unrecorded
from leapp_build.trace.python.replay import Interface
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.python.watch import Repeat, Watch
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.hidden_state import TWO_TICKS, FirstTick
from leapp_build.trace.recorder.modules import Modules
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Constant, NodeTick, ancestry, same_data

_MAY_CHANGE = "this may change `{}` between the node's ticks, and the export keeps it as it was in the trace"
_MAY_RESET = "this may set `{}` anew between the node's ticks, as for a new episode, and the export does not"
_RESET_IT = "where the robot is to start anew too, reset the model's state there"


class PythonCheck:
    def __init__(
        self, recorder: Recorder, repeat: Repeat | None, assume: Sequence[str], probes: bool, checks: list[PythonCheck]
    ) -> None:
        """`checks` are those of all the session's nodes, which this one joins."""
        self._probes, self._checks = probes, checks
        checks.append(self)
        self.notes: list[Diagnostic] = []
        self._recorder, self._assume, self.watch = recorder, assume, Watch(repeat)
        recorder.watches.append(self.watch.before_write)
        self.found: Explored | Refusal | None = None
        self.assumptions: list[Escape] = []
        self._changed: list[str] = []
        """The Python values that the first tick changed or, once there is one, the second."""
        self._code = TickCode(self.watch)
        self._reruns: Reruns
        self._closed: Snapshot | None = None
        self._truths: dict[Any, set[bool | None]] = {}
        self._is_needed = False
        self._ticks = 1
        self._outside = Outside()

    @property
    def has_branches(self) -> bool:
        return isinstance(self.found, Explored)

    def at_outputs(self, tick: NodeTick, interface: Interface, modules: Modules, first: FirstTick) -> None:
        if tick.first:
            subject = Subject(self._recorder, self.watch, interface, modules, tick, self._assumed, self._probes)
            self._at_first_outputs(subject, first)
        elif self.has_branches and self._code.running is not None:
            with unrecorded(), contextlib.suppress(TooLarge):
                self._code.running.update(self._code.variables)
                self._closed = self.watch.start.again()
                self.watch.written.clear()
        elif self._ticks == 2 and self._changed and self._closed and isinstance(self.found, Refusal):
            with unrecorded(), contextlib.suppress(TooLarge):
                if self._code.running is not None:
                    self._code.running.update(self._code.variables)
                self._changed = self._changes(self._closed, self._closed.again(), None)

    def at_inputs(self) -> None:
        """Before each tick but the first."""
        self._ticks += 1
        if self._ticks == 2 or self.has_branches:
            self._between_ticks()
            self._check_constants()
        if not self.has_branches and self.watch.before_write in self._recorder.watches:
            self._recorder.watches.remove(self.watch.before_write)  # The recording compares each tick with the first.

    def at_end(self) -> None:
        """The program goes on without the recorder, where `torch.tensor([number])` takes only Python's own."""
        if self._changed or self.has_branches:
            with contextlib.suppress(TooLarge):
                make_numbers_plain(self.watch.start.again())

    def consequence(
        self, refusal: Refusal, recorded: Sequence[Diagnostic], escapes: Collection[Escape]
    ) -> tuple[list[Escape], Diagnostic]:
        """What stands in the way since the paths could not be explored, and the warning if nothing does."""
        problem, where = refusal.problem, refusal.problem.where
        doubt = replace(problem, message=f"the node's paths could not all be run: {problem.message}", level="warning")
        if recorded and not where:
            where = recorded[0].where
            problem = replace(problem, where=where, hint=problem.hint or recorded[0].hint)
        # A library that hands the value to compiled code is the plainer cause.
        for each in () if refusal.certain or not where else escapes:
            is_there = each.problem.where == where or (where and each.places and each.places[0][0] == where.file)
            if each.kind == "escape" and each.problem.details and is_there:
                problem, where = each.problem, each.problem.where
                break
        if refusal.certain or (recorded and where):
            places = [(where.file, where.line, self.watch.function_at(where))] if where else []
            places += [place for each in escapes if each.problem.where == where for place in each.places]
            return [Escape(problem, "escape", tuple(places))], doubt
        message = "the tick changes `{}`, and whether an output depends on that is not known: " + problem.message
        hint = problem.hint + "; or, if none does, add `{}` to the node's `assume`"
        changed = [] if recorded else self._changed
        found = []
        for name in changed:
            line = self.watch.line_of(name) or where
            details = f"in {where}: {where.text.strip()}" if where and where != line else ""
            own = Diagnostic(message.replace("{}", name, 1), line, hint.replace("{}", name), details=details)
            found.append(Escape(own, "escape", test=name))
        return found, doubt

    def unproven(self, explored: Explored) -> list[Diagnostic]:
        """What a single tick leaves open: the code around the node may set its own variables anew for each."""
        variables = {id(cell) for running in self.watch.running for cell in running.cells.values()}
        message = "`{}` is read here and then replaced, and one tick cannot show whether it carries over"
        return [
            Diagnostic(message.format(port.path), port.value.origin.where, TWO_TICKS)
            for port in explored.ports
            if port.holder in variables
        ]

    def _assumed(self, escape: Escape) -> bool | None:
        if not any(map(escape.is_named_by, self._assume)):
            return None
        self.assumptions += [] if escape in self.assumptions else [escape]
        truths = self._truths.get(escape.places, set())
        return bool(next(iter(truths)) if len(truths) == 1 else escape.truth)

    def _at_first_outputs(self, subject: Subject, first: FirstTick) -> None:
        self._reruns, watch = Reruns(subject, self._code), self.watch
        for escape in subject.tick.escapes:
            self._truths.setdefault(escape.places, set()).add(escape.truth)
        with unrecorded(), contextlib.suppress(TooLarge):
            self._code.find()
            self._closed = watch.start.again()
            self._changed = self._changes(watch.start, self._closed, first)
            watch.written.clear()
            self._is_needed = watch.opaque.may_have_changed(watch.codes, self._code.statements) or watch.calls_out
            self._is_needed |= bool(self._changed or first.unconfirmed or watch.start.moved())
        self._is_needed |= self._decides(subject, first)
        if watch.is_too_large or self._closed is None:
            self.found = Refusal(too_large(), certain=False)
        elif watch.latch:
            self.found = Refusal(watch.latch)
        elif self._is_needed:
            self.found = self._reruns.tick(Outside())

    def _between_ticks(self) -> None:
        running, closed = self._code.running, self._closed
        if running is None or closed is None or self.watch.is_too_large:
            return
        code, is_needed, suspects = running.frame.f_code, False, dict[Address, Location]()
        late, state = dict[Address, Suspect](), set[Address]()
        with unrecorded(), contextlib.suppress(TooLarge):
            running.update(self._code.variables.union(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]))
            outside = changes_outside(self.watch, closed, self._recorder)
            changed = list(outside.values)
            self._closed = closed.again() if self._changed else closed
            mentioned = self._code.mentioned()
            by_others = self._changed_by_other_nodes(mentioned) if self._ticks == 2 else Outside()
            late = self._may_change(mentioned, outside) if self._ticks == 2 else {}
            state = self._own_state(closed) if late else state
            suspects = {at: each.where for at, each in late.items() if each.is_evident and at not in state}
            by_others.values += [
                each for each, at in suspects.items() if any(c._code.has_line(at) for c in self._checks)
            ]
            outside.values = [each for each in changed if _last_name(self.watch.start, each) in mentioned]
            outside = outside.joined(by_others)
            has_new_values = bool(by_others.arrays) or not set(outside.values) <= set(self._outside.values)
            if self._ticks > 2:
                if not has_new_values and outside.arrays.keys() <= self._outside.arrays.keys():
                    return
                outside = self._outside.joined(outside)
            self._outside = outside
            is_needed = has_new_values or (self._is_needed and self._bears_on_result(outside))
        if is_needed:
            self.found = self._reruns.tick(outside, changed)
        if not (isinstance(self.found, Refusal) and self.found.certain):
            self._settle_late_changes(late, suspects, state, outside, changed)

    def _settle_late_changes(
        self,
        late: dict[Address, Suspect],
        suspects: dict[Address, Location],
        state: set[Address],
        outside: Outside,
        changed: Sequence[Address],
    ) -> None:
        """Each that an output depends on is exported with the loop around the node, or gets a warning."""
        others = [at for at, each in late.items() if at not in suspects and (at in state or not each.is_same_each_time)]
        for address in self._reruns.depended_on(others, outside):
            name, suspect = self.watch.start.name_of(*address), late[address]
            if address in state and (suspect.is_in_outer_loop or not self._reruns.follows_loop):
                self.notes.append(Diagnostic(_MAY_RESET.format(name), suspect.where, _RESET_IT, "warning"))
            elif suspect.is_in_outer_loop:
                self.notes.append(Diagnostic(_MAY_CHANGE.format(name), suspect.where, MAKE_INPUT, "warning"))
            else:
                suspects[address] = suspect.where
        if suspects:
            whole = self.found if self._reruns.follows_loop else self._reruns.loop(outside, changed)
            self.found, whole = whole or self.found, whole if isinstance(whole, Explored) else None
            followed = whole.state.paths.facts.slots if whole else {}
            self.notes += [
                Diagnostic(_MAY_CHANGE.format(self.watch.start.name_of(*each)), where, MAKE_INPUT, "warning")
                for each, where in suspects.items()
                if each not in followed and not (whole and late[each].is_in_own_loop)
            ]

    def _changed_by_other_nodes(self, mentioned: frozenset[str]) -> Outside:
        """On any of their paths, which the traced ticks may not have taken."""
        others = [each.found for each in self._checks if each is not self and isinstance(each.found, Explored)]
        found = changed_by([each.state for each in others], self.watch, self._recorder)
        found.values = [each for each in found.values if _last_name(self.watch.start, each) in mentioned]
        found.arrays = {
            key: each for key, each in found.arrays.items() if _last_name(self.watch.start, each[0]) in mentioned
        }
        return found

    def _may_change(self, mentioned: frozenset[str], outside: Outside) -> dict[Address, Suspect]:
        """What the node may read, and the code around it has not changed but may yet."""
        assert self._code.running is not None
        start, known = self.watch.start, {*outside.values, *(address for address, _ in outside.arrays.values())}
        changed = [
            *(array for _, array in outside.arrays.values()),
            *(start.contents[at[0]].holder for at in outside.values if not at[1:]),
        ]
        known.update(*map(start.slots_holding, changed))
        found = may_change(self.watch, self._code.running, self._code.lines, mentioned).items()
        if any(each is not self and each._code.place == self._code.place for each in self._checks):
            # The same lines serve several nodes, so what a loop sets may be what tells them apart.
            return {at: each for at, each in found if (each.is_evident or each.is_conditional) and at not in known}
        unread = {id(cell) for name, cell in self._code.running.cells.items() if name not in self._code.variables}
        return {at: each for at, each in found if at[0] not in unread and (each.is_in_outer_loop or at not in known)}

    def _own_state(self, closed: Snapshot) -> set[Address]:
        start, facts = self.watch.start, self.found.state.paths.facts if isinstance(self.found, Explored) else None
        written = (slot for number in self.watch.saved for slot in start.slots_holding(start.arrays[number]))
        return {*changed_slots(start, closed), *written, *(facts.slots if facts else ())}

    def _check_constants(self) -> None:
        """Compiled code writes behind our back, as a simulator does into its own arrays."""
        if not isinstance(found := self.found, Explored):
            return
        with unrecorded():
            self.found = changed_reading(found.state.paths.facts) or found
            for value in found.live:
                if isinstance(value, Constant) and value.place is not None and value.needed is None:
                    holders = found.state.paths.old.meeting(span_of(value.place))
                    if holders and id(holders[0]) not in self.watch.saved and not same_data(value.data, value.place):
                        name = self.watch.start.name_of(id(holders[0]))
                        self.found = Refusal(changed_outside(name, value.origin.where))
                        return

    def _changes(self, start: Snapshot, end: Snapshot, first: FirstTick | None) -> list[str]:
        """All but a tensor of its own that is replaced by one of the same form, which the recording follows."""
        slots, found = list(changed_slots(start, end)), []
        held = [item for content in start.contents.values() for item in content.fields.values()] if slots else []
        spans = Spans(item for item in held if id(item) in start.arrays)
        names = self._code.running and self._code.running.frame.f_globals
        is_script = self._code.running is not None and names is self._code.running.frame.f_locals

        def is_followed(before: Any, after: Any) -> bool:
            span = span_of(before) if id(before) in start.arrays and type(before) is type(after) else None
            if span is None or (before.dtype, before.shape) != (after.dtype, after.shape):
                return False
            return first is None or (span[0] in first.scan.starts and not spans.meeting(span)[1:])

        for number, *key in slots:
            old, new = start.contents[number].fields, end.contents[number].fields
            is_variable = is_script and key and getattr(start.contents[number].holder, "names", None) is names
            if is_variable and key[0] not in self._code.variables:
                continue
            pairs = ((old.get(each, MISSING), new.get(each, MISSING)) for each in key or {**old, **new})
            if not key or any(before is not after and not is_followed(before, after) for before, after in pairs):
                found.append(start.name_of(number, *key))
        return found

    def _decides(self, subject: Subject, first: FirstTick) -> bool:
        tick = subject.tick
        escapes = [each for each in (*tick.escapes, *tick.checks) if each.is_inside and self._assumed(each) is None]
        on_state = ancestry([each.if_state for each in escapes if each.if_state], first.parents)
        kinds = ("branch", "escape") if subject.interface.has_dynamic_axes else ("branch", "escape", "size")
        on_inputs = any(each.if_state is None and each.kind in kinds for each in escapes)
        return on_inputs or tick.has_checks or any(value in first.hidden for value in on_state)

    def _bears_on_result(self, outside: Outside) -> bool:
        if not isinstance(self.found, Explored):
            return bool(outside.renewed)
        facts = self.found.state.paths.facts
        renews = outside.renewed & {*facts.slots, *(slot[0] for slot in facts.slots), *facts.memory}
        return bool(renews or self._reruns.read_from_outside(self.found, outside))


def _last_name(start: Snapshot, address: Address) -> str:
    return next((step for step in reversed(start.name_of(*address).split(".")) if not step.isdigit()), "")
