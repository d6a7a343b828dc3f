"""Answers for a traced value on the running path, wherever Python needs to know one, and notes how the path ends."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.trace.frames import user_location
from leapp_build.trace.loading import failure_of, raised_at
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.python import limits
from leapp_build.trace.python.bounds import Range, inputs_in
from leapp_build.trace.python.branches import Branches
from leapp_build.trace.python.conditions import FALSE, TRUE, Condition
from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.forks import Forks
from leapp_build.trace.python.harmless_data import FAULTS, LEVELS, harmless_data
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.journal import Journal
from leapp_build.trace.python.libraries import role_of_frame
from leapp_build.trace.python.logic import Logic
from leapp_build.trace.python.raising import (
    disturbed_loop,
    is_the_programs_own,
    kinds_expected,
    lines_of_raise,
    made_up,
    state_of,
)
from leapp_build.trace.python.sharing import SharingMemory, SharingTape, Span, Spans, overlap
from leapp_build.trace.python.stops import Finished, Impossible, Refusal, Restart
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.recorder.canonical import value_of
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape, running_frames
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Form, Input, NodeTick, Value, ancestry, evaluate


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    with own_work(), without_modes():
        yield


class Paths(Forks):
    """One round of runs, under one set of facts."""

    def __init__(self, recorder: Recorder, tick: NodeTick, start: Snapshot, facts: Facts) -> None:
        self.recorder, self.tick, self.start, self.tape, self.mode = recorder, tick, start, SharingTape(), 0
        super().__init__(Logic(self.tape), facts)
        self.has_learnt = False
        """Whether it has shown a new fact, so that another round must follow."""
        self.is_open = False
        """False in the code that comes before the node's first input."""
        self.branches = Branches(self.logic)
        self.failures: list[Diagnostic] = []
        """How the paths end that raise."""
        self.raises: dict[int, Condition] = {}
        """Where those are taken, by mode. The other paths do not rule them out, which keeps their conditions short."""
        self.unasked_for: list[tuple[int, Condition, Diagnostic]] = []
        """Those that no `raise` or `assert` ends, by mode and condition. The traced values could be to blame."""
        self.doubts: dict[Diagnostic, bool] = {}
        """Why a test is unknown, and whether that is certain to be a fault."""
        self.assumed: Callable[[Escape], bool | None] = lambda _: None
        self.on_write: Callable[[Span | None], None] = lambda _: None
        self.list_integers: Callable[[list[Value]], None] = lambda _: None
        self.forget: Callable[[Any, Any], NoReturn]
        """Make a container unknown, and start again."""
        self.wants_ranges = False
        self.own: list[Any] = []
        """Objects of ours that differ from path to path."""
        self.overwritten: list[Value] = []
        """Memory that was read and then written, and that no known object holds."""
        self.touched: dict[int, Any] = {}
        """The program's tensors and arrays that any path has written into."""
        self.has_faulted, self.fixes_sizes = False, facts.fixes_sizes
        self.old = Spans(start.arrays.values())
        self.guessed: list[Refusal] = []
        self.guess_counts = collections.Counter[Any]()
        """Those of the running path, by place."""
        self.blurred: dict[Value, Any] = {}
        """Numbers whose type differs from path to path, each with the place that made one number of them."""
        self.asked_for_type: set[Value] = set()
        self.copies: list[tuple[Any, list[Any]]] = []
        """A place in the code, with a copy made there and the originals that Python would have it share memory with."""
        self._top: FrameType | None = None
        self.journal = Journal(SharingMemory(self.tape, self.old))

    def each(self, mode: int, run: Callable[[], None]) -> None:
        """Run a whole tick along each of its paths. A run that reaches the outputs raises Finished."""
        self.mode, self.condition, self._top = mode, TRUE, sys._getframe()

        def attempt() -> None:
            self.forget_run()
            self.left.clear()
            escapes = len(self.tick.escapes)
            try:
                run()
            except (Finished, Impossible):
                pass
            except (Exception, SystemExit) as error:
                self.drop(error, escapes)
            finally:
                self.is_open = False
            self.check()

        try:
            self.each_path(attempt, lambda: None)
        finally:
            needs_a_size = any(each.kind == "size" for each in self.tick.escapes)
            self.facts.needs_sizes |= needs_a_size and self.tape.has_sizes_by_data
            self.forget_run()

    def forget_run(self) -> None:
        with unrecorded():
            self.journal.rewind(0)
        self.recorder.memory = memory = SharingMemory(self.tape, self.old)
        self.journal, self.copies, self.has_faulted = Journal(memory), [], False
        self.tick.draws.counts.clear()
        self.guess_counts = collections.Counter()

    def decide(self, value: Value, outcome: bool) -> bool:
        """The truth of a value on this path. `outcome` is what its data says."""
        if value.source is None or not self._regions:
            return outcome
        with unrecorded():
            if (
                assumed := self.assumed(Escape.here("branch", "", frames := running_frames(), truth=outcome))
            ) is not None:
                return assumed
            test = self.logic.formula(value, outcome)
            self.branches.note(frames, test, self.mode, self.condition)
            return self.take(test)

    def guess(self, problem: Diagnostic, certain: bool) -> bool:
        """The truth of an unknown value, which has nothing to do with that of an earlier one."""
        if not self.is_open:
            return True
        self.doubts[problem] = certain
        self.facts.guessed_at.add(problem)
        self.guessed.append(Refusal(problem, certain))
        with unrecorded():
            self.guess_counts[place := (problem, user_location())] += 1
            test = self.tape.unknown(Form(torch.bool, ()), problem, (place, self.guess_counts[place]))
            return self.take(self.logic.formula(test, True))

    def may_raise(self, problem: Diagnostic, certain: bool, only: tuple[type, ...] = ()) -> None:
        """For an operation that is not carried out. Each handler that is meant for it gets a path of its own."""
        if not self.is_open:
            return
        with unrecorded():
            frames = [frame for frame in self.frames() if role_of_frame(frame) == "program"]
            kinds = kinds_expected(frames, self.tick.opened_at, only)
            loop = next((each.site for each in reversed(self.statements) if each.site.is_loop_body), None)
            may_retry = kinds and loop and loop.is_round
            state = state_of(frames, self.start, self.recorder, len(self.journal.entries)) if may_retry else None
        if self.guess_counts[state]:
            return  # A failure has led back to this very state, so another would show nothing new.
        for kind in kinds:
            if kind is None:
                self.end(Refusal(problem, certain))
            if not self.guess(problem, certain):
                self.guess_counts[state] = state is not None
                raise made_up(kind, Unknown(problem, certain, exists=True))

    def before_in_place(self, number: TracedNumber) -> None:
        """A tensor with one element that was merged into a number must be itself again to be written into."""
        for site, (merged, *_) in self.copies:
            if merged is number:
                self.facts.keep_types.add(site)
                self.end(Restart())

    def note_field(self, problem: Diagnostic, field: Any) -> None:
        self.facts.fields[problem] = field

    def choose(self, value: Value, choices: Sequence[int]) -> int | None:
        """Which of the choices an integer is on this path."""
        with unrecorded():
            value = self.tape.cast(self.tape.reshape(value, []), torch.int64)
            for choice in choices:
                sides = [value, self.tape.full([], choice, torch.int64)]
                if self.take(
                    self.logic.formula(self.tape.call("aten.eq.Tensor", sides, {}, [Form(torch.bool, ())])[0])
                ):
                    return choice
        return None

    def case_of(self, which: TracedNumber) -> int:
        """The same for an integer that was merged from constants."""
        *others, last = cases = self.cases_of(which)
        with unrecorded():
            return next((each for each in others if self.take(cases[each])), last)

    def is_among(self, which: TracedNumber, wanted: Sequence[int]) -> bool:
        cases = self.cases_of(which)
        with unrecorded():
            return self.take(self.logic.any(cases[each] for each in wanted))

    def cases_of(self, which: TracedNumber) -> dict[int, Condition]:
        with unrecorded():
            return self.logic.cases(value_of(self.tape, which.symbol))

    def range_of(self, value: Value) -> Range:
        """What an integer stays within on this path."""
        logic = self.logic
        with unrecorded():
            known = logic.bounds.of(value)
            for number, test in enumerate(logic.tests):
                for outcome, other in ((True, logic.unless), (False, logic.both)):
                    narrower = logic.bounds.narrowed(value, known, test, outcome)
                    if narrower != known and other(self.condition, logic.test(number)) == FALSE:
                        known = narrower
        return known

    def integer(self, value: Value) -> int | None:
        """What an integer is on this path, if it has few enough values to try them all."""
        if value.form.number is not None or value.form.dtype.is_floating_point or value.source is None:
            return None
        with unrecorded():
            low, high = self.logic.bounds.of(value)
        if high - low >= limits.MOST_CHOICES:
            self.list_integers(inputs_in(value))
            return None
        low, high = self.logic.bounds.of(root := self.logic.bounds.root_of(value))
        if (found := self.choose(root, range(int(low), int(high) + 1))) is None:
            raise Impossible
        with unrecorded():
            return int(evaluate(value, {root: torch.full(root.form.shape, found, dtype=root.form.dtype)}))  # type: ignore[arg-type]

    def integer_here(self, value: Value) -> int | None:
        """torch asks for an integer that it then has no use for, so a first round shows which lines really need one."""
        is_needed = (
            self.facts.need_integers and Escape.here("escape", "", running_frames()).places in self.facts.need_integers
        )
        return self.integer(value) if is_needed else None

    def tested_inputs(self) -> list[Value]:
        return [value for value in ancestry(self.logic.tests) if isinstance(value, Input)]

    def attempt(self, call: Callable[[Any], Any], arguments: Any) -> Any:
        """The data on this path is not its own, so an index may be out of range or a matrix singular. Any will do."""
        try:
            return call(arguments)
        except FAULTS:
            for level in LEVELS:
                with unrecorded():
                    safe = harmless_data(arguments, level)
                with contextlib.suppress(*FAULTS):
                    result, self.has_faulted = call(safe), True
                    return result
            raise

    def needs_original(self, span: Span | None) -> None:
        """A copy would not do for this memory, as the program writes into it or asks which object it is."""
        for site, copies in self.copies:
            if any(overlap(span, span_of(each)) for each in copies):
                self.facts.keep_aliases.add(site)
                self.end(Restart())
        self.on_write(span)

    def before_write(self, target: torch.Tensor) -> None:
        self.needs_original(span := span_of(target))
        self.overwritten += [value for place, value in self.journal.memory.unnamed if overlap(span, span_of(place))]
        self.touched |= {id(each): each for each in self.old.meeting(span)}
        self.journal.before_write(target)

    def notice(self, error: BaseException) -> None:
        """To put a container back is to change it, which a running iterator over it does not survive."""
        self.check()
        if (loop := disturbed_loop(error)) is not None and loop not in self.facts.fragile_loops:
            self.facts.fragile_loops.add(loop)
            self.end(Restart())

    def drop(self, error: BaseException, escapes: int) -> None:
        """The path raises, so the inputs that take it are outside the code's domain."""
        self.notice(error)
        failure = failure_of(error, "a side that the trace did not take")
        if not self.is_open or not is_the_programs_own(error, self.tape.has_sizes_by_data):
            if blurred := {*self.blurred.values()} - self.facts.keep_types:  # A float may stand for an int here.
                self.facts.keep_types |= blurred
                self.end(Restart())
            hint = "keep the value a tensor or an array here, or name the branch in the node's `assume`"
            problem = replace(failure, hint=hint)
            if isinstance(error, LeappError):
                problem = replace(own := error.diagnostics[0], message=f"on some path, {own.message}")
            self.end(Refusal(problem, certain=False))
        # What left the graph for the error's own message goes nowhere. Anything else may be why the path raises.
        message = lines_of_raise(error)
        later = self.tick.escapes[escapes:]
        self.tick.escapes[escapes:] = [each for each in later if not message.intersection(p[:2] for p in each.places)]
        self.raises[self.mode] = self.logic.any((self.raises.get(self.mode, FALSE), self.condition))
        if not message:
            self.unasked_for.append((self.mode, self.condition, failure))
        self.failures.append(Diagnostic(f"raises {type(error).__name__}", raised_at(error), details=failure.message))

    def frames(self) -> Iterator[FrameType]:
        """Those within the tick, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._top:
            yield frame
            frame = frame.f_back
