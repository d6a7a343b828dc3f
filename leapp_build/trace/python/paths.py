"""Runs code once for each path through it.

When Python asks a traced value for its truth, the run takes one answer and notes the other as a path still to run.
That path is run from the start of the statement, after the objects and tensors have been put back as they were.
`regions.py` merges the paths at the statement's end.
"""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NoReturn

import numpy as np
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
from leapp_build.trace.python.harmless_data import FAULTS, LEVELS, harmless_data
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.journal import Journal
from leapp_build.trace.python.libraries import role_of_frame
from leapp_build.trace.python.logic import Logic
from leapp_build.trace.python.merge import End
from leapp_build.trace.python.raising import disturbed_loop, is_the_programs_own, lines_of_raise
from leapp_build.trace.python.rewrite.templates import Site
from leapp_build.trace.python.sharing import SharingMemory, SharingTape, Span, Spans, overlap
from leapp_build.trace.python.stops import Finished, Impossible, Refusal, Restart, Stop, TooManyChoices, TooManyUnlike
from leapp_build.trace.recorder.canonical import value_of
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape, running_frames
from leapp_build.trace.recorder.handlers import handlers_around
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Form, Input, NodeTick, Value, ancestry, evaluate

_MOST_FAILURES = 2
"""Of one line on one path, so that a loop which tries until it succeeds comes to an end."""
_FEW_RUNS = 12
_OF_ARITHMETIC = (ArithmeticError, AssertionError, np.linalg.LinAlgError, torch.linalg.LinAlgError)  # type: ignore[attr-defined]


@dataclass
class _Region:
    pending: list[Condition]
    first_site: int
    is_void: bool = False
    """Whether the run forked where it could have merged sooner, so that it is worth running again."""
    paths: int = 0
    forks: int = 0
    tests: int = 0
    began: int = 0
    voided: int = 0
    """The count of all runs when its running path began, and when that became void."""
    filters: bool = False
    unlike: int = 0
    kept_apart: int = 0
    """How many of the paths could not be merged, and how many of those would if Enums, texts and None did."""


@dataclass(eq=False)
class Statement:
    """One that is running."""

    site: Site
    place: tuple[str, int]
    end_here: Callable[[Any, Any], End] | None = None
    """If paths merge at its end: takes the running path's state, for a way of leaving and the value that it carries."""
    is_stepping: bool = False
    next_step: Any = None
    """The way of leaving that leads to its next step, if it has one."""
    iterates_over: list[Any] = field(default_factory=list)
    rounds: int = 0
    guesses: int = 0
    """Of a `while` loop: the rounds that made a traced test, and those of them that tested an unknown value."""


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    with own_work(), without_modes():
        yield


class Paths:
    """One round of runs, under one set of facts. The recorder asks it wherever Python needs to know a traced value."""

    def __init__(self, recorder: Recorder, tick: NodeTick, start: Snapshot, facts: Facts) -> None:
        self.recorder, self.tick, self.start, self.facts = recorder, tick, start, facts
        self.tape = SharingTape()
        self.logic = Logic(self.tape)
        self.condition, self.mode = TRUE, 0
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
        self.has_faulted = False
        self.stop: Stop | None = None
        """Kept, in case the program swallows it."""
        self.old = Spans(start.arrays.values())
        self._regions: list[_Region] = []
        self.statements: list[Statement] = []
        self.left: list[tuple[Statement | None, Condition, End | None]] = []
        """The paths that have jumped to the end of a running statement, or with None to the end of the tick."""
        self.tests = 0
        self.guessed: list[Refusal] = []
        self.guess_counts = collections.Counter[Any]()
        """Those of the running path, by place."""
        self.blurred: dict[Value, Any] = {}
        """Numbers whose type differs from path to path, each with the place that made one number of them."""
        self.asked_for_type: set[Value] = set()
        self.on_excess: Callable[[], None] = lambda: None
        self.copies: list[tuple[Any, list[Any]]] = []
        """A place in the code, with a copy made there and the originals that Python would have it share memory with."""
        self.runs, self._has_voided = 0, False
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
            self.forget_run()

    def forget_run(self) -> None:
        with unrecorded():
            self.journal.rewind(0)
        self.recorder.memory = memory = SharingMemory(self.tape, self.old)
        self.journal, self.copies, self.has_faulted = Journal(memory), [], False
        self.tick.draws.counts.clear()
        self.guess_counts = collections.Counter()

    @property
    def is_void(self) -> bool:
        return any(region.is_void for region in self._regions)

    def end(self, stop: Stop) -> NoReturn:
        self.stop = self.stop or stop
        raise self.stop

    def check(self) -> None:
        if self.stop is not None:
            raise self.stop

    def refuse(self, message: str, hint: str) -> NoReturn:
        self.end(Refusal(Diagnostic(message, user_location(), hint)))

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

    def may_raise(self, problem: Diagnostic, certain: bool) -> None:
        """For an operation that is not carried out. Each handler that is meant for it is reached on a path of its own.

        One that takes every exception of a whole block is there for failures, and the export has no such operation.
        """
        if not self.is_open:
            return
        with unrecorded():
            frames = [frame for frame in self.frames() if role_of_frame(frame) == "program"]
            found = [*handlers_around(frames, self.tick.opened_at)]
            named = {where for where, kind, _ in found if kind}  # Only some of a function's frames see its variables.
            found = [each for each in found if each[1] or each[0] not in named]
            kinds: Any = {kind: 0 for _, kind, is_first in found if is_first or kind not in (Exception, BaseException)}
        self.guess_counts[place := ("raises", user_location())] += bool(kinds)
        if self.guess_counts[place] > _MOST_FAILURES:
            return
        if None in kinds:
            self.end(Refusal(problem, certain))
        for kind in kinds:
            is_error = kind is BaseException or issubclass(kind, Exception)
            if is_error and not issubclass(kind, _OF_ARITHMETIC) and not self.guess(problem, certain):
                raise Exception if kind is BaseException else kind.__new__(kind)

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

    def each_path(self, attempt: Callable[[], Any], rewind: Callable[[], None]) -> list[Any]:
        region, results = _Region([self.condition], len(self.statements)), []
        self._regions.append(region)
        try:
            while region.pending:
                wanted = self.condition = region.pending.pop()
                waiting, left, region.is_void = len(region.pending), len(self.left), False
                region.forks, region.tests, region.began = 0, 0, self.runs
                result = attempt()
                self.check()
                self.runs += 1
                if region.is_void:
                    self._has_voided = True
                    region.pending[waiting:], self.left[left:] = [wanted], []
                else:
                    results.append(result)
                if region.pending:
                    rewind()
        finally:
            self._regions.pop()
        return results

    def take(self, test: Condition) -> bool:
        """Its truth on this path. If both are possible, the path forks."""
        self.check()
        if self._has_voided and self.logic.size > limits.MOST_DIAGRAM_NODES:
            # A void run has numbered tests ahead of their turn. In their own order, the formulas are far smaller.
            self.end(Restart())
        region = self._regions[-1]
        true, false = self.logic.both(self.condition, test), self.logic.unless(self.condition, test)
        self.tests += 1
        region.tests += 1
        region.forks += FALSE not in (true, false)
        if len(self.statements) > limits.MOST_DEPTH and FALSE not in (true, false):
            self.refuse("this recursion has no provable bound", "give it a depth that counts down from a constant")
        if region.forks > limits.MOST_TESTS or region.tests > limits.MOST_RUNS:
            self.refuse_endless()
        if FALSE not in (true, false):
            self.fork(false, self.statements)
            self.condition = true
        return true != FALSE

    def refuse_endless(self) -> NoReturn:
        self.refuse(
            f"this test is made over {limits.MOST_TESTS} times in a row, as in a loop with no provable bound",
            "give the loop a bound, as in `for _ in range(10): if done: break`, or compute its result directly",
        )

    def fork(
        self, other: Condition, within: Sequence[Statement], unlike: bool = False, for_a_choice: bool = False
    ) -> None:
        region, sites = self._regions[-1], [each.site for each in within]
        region.pending.append(other)
        region.voided = region.voided if region.is_void else self.runs
        region.is_void |= not self.facts.merge_points.issuperset(sites[region.first_site :])
        self.facts.merge_points.update(sites)
        region.paths += not region.is_void
        region.kept_apart += for_a_choice and not region.is_void
        region.unlike += (unlike or region.filters) and not region.is_void
        self.count_side_by_side(region.kept_apart, for_a_choice=True)
        if region.unlike > limits.MOST_UNLIKE and not self.facts.runs_in_steps:
            self.end(TooManyUnlike())
        self.count_side_by_side(region.paths, for_a_choice=False)

    def leave_void_run(self) -> None:
        """It goes on to show where else paths merge, but for no longer than it would take to get here again."""
        region = self._regions[-1]
        if region.is_void and self.runs - region.voided > max(_FEW_RUNS, region.voided - region.began):
            raise Impossible

    def note_filter(self) -> None:
        if self._regions:
            self._regions[-1].filters = True

    def count_side_by_side(self, paths: int, for_a_choice: bool) -> None:
        if for_a_choice and paths > limits.MOST_COMBINATIONS and not self.facts.merges_choices:
            self.end(TooManyChoices())
        if self.runs > limits.MOST_RUNS:
            self.on_excess()
        if paths > limits.MOST_PATHS or self.runs > limits.MOST_RUNS:
            self.refuse(
                f"more than {limits.MOST_PATHS} paths lead through here that cannot be merged, because they leave "
                "different shapes, lengths or objects behind",
                "keep what differs in numbers or in tensors of one shape, or choose with `torch.where`",
            )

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
            problem = error.diagnostics[0] if isinstance(error, LeappError) else replace(failure, hint=hint)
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
