"""Runs code once for each path through it.

When Python asks a traced value for its truth, the run takes one answer and notes the other as a path still to run.
That path is run from the start of the statement, after the objects and tensors have been put back as they were. At the
statement's end, paths with the same structure are merged. Those that cannot be become paths of the statement around it.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CellType, FrameType, FunctionType
from typing import Any, NoReturn

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.trace.frames import user_location
from leapp_build.trace.loading import failure_of, raised_at
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.python import limits
from leapp_build.trace.python.bounds import inputs_in
from leapp_build.trace.python.branches import Branches
from leapp_build.trace.python.conditions import FALSE, TRUE, Condition
from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.harmless_data import FAULTS, LEVELS, harmless_data
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.journal import Journal
from leapp_build.trace.python.libraries import role_of_frame
from leapp_build.trace.python.logic import Logic
from leapp_build.trace.python.merge import End, Merge
from leapp_build.trace.python.raising import is_the_programs_own, lines_of_raise
from leapp_build.trace.python.rewrite import Site, is_closure
from leapp_build.trace.python.sharing import SharingMemory, SharingTape, Span, Spans, overlap
from leapp_build.trace.python.stops import Finished, Impossible, Refusal, Restart, Stop
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape, running_frames
from leapp_build.trace.recorder.handlers import may_be_caught
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Form, Input, NodeTick, Value, ancestry, evaluate


@dataclass
class _Region:
    pending: list[Condition]
    first_site: int
    is_void: bool = False
    """Whether the run forked where it could have merged sooner, so that it is worth running again."""
    paths: int = 0
    forks: int = 0
    tests: int = 0
    guesses: int = 0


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
        self._sites: list[Site] = []
        self.copies: list[tuple[Any, list[Any]]] = []
        """A place in the code, with a copy made there and the originals that Python would have it share memory with."""
        self._runs = 0
        self._top: FrameType | None = None
        self.journal = Journal(SharingMemory(self.tape, self.old))

    def each(self, mode: int, run: Callable[[], None]) -> None:
        """Run a whole tick along each of its paths. A run that reaches the outputs raises Finished."""
        self.mode, self.condition, self._top = mode, TRUE, sys._getframe()

        def attempt() -> None:
            self.forget_run()
            escapes = len(self.tick.escapes)
            try:
                run()
            except (Finished, Impossible):
                pass
            except (Exception, SystemExit) as error:
                self._drop(error, escapes)
            finally:
                self.is_open = False
            self.check()

        try:
            for _ in self._each_path(attempt, lambda: None):
                pass
        finally:
            self.forget_run()

    def forget_run(self) -> None:
        with unrecorded():
            self.journal.rewind(0)
        self.recorder.memory = memory = SharingMemory(self.tape, self.old)
        self.journal, self.copies, self.has_faulted = Journal(memory), [], False
        self.tick.draws.counts.clear()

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
        if value.source is None:
            return outcome
        with unrecorded():
            if (
                assumed := self.assumed(Escape.here("branch", "", frames := running_frames(), truth=outcome))
            ) is not None:
                return assumed
            test = self.logic.formula(value, outcome)
            self.branches.note(frames, test, self.mode, self.condition)
            return self._take(test)

    def guess(self, problem: Diagnostic, certain: bool) -> bool:
        """The truth of an unknown value."""
        if not self.is_open:
            return True
        self.doubts[problem], region = certain, self._regions[-1]
        region.guesses += 1
        if region.guesses > limits.MOST_GUESSES:  # A loop that waits for an unknown value would never end.
            self.end(Refusal(problem, certain))
        with unrecorded():
            return self._take(
                self.logic.formula(self.tape.unknown(Form(torch.bool, ()), problem, user_location()), True)
            )

    def note_field(self, problem: Diagnostic, field: Any) -> None:
        self.facts.fields[problem] = field

    def choose(self, value: Value, choices: Sequence[int]) -> int | None:
        """Which of the choices an integer is on this path."""
        with unrecorded():
            value = self.tape.cast(self.tape.reshape(value, []), torch.int64)
            for choice in choices:
                sides = [value, self.tape.full([], choice, torch.int64)]
                if self._take(
                    self.logic.formula(self.tape.call("aten.eq.Tensor", sides, {}, [Form(torch.bool, ())])[0])
                ):
                    return choice
        return None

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

    def region(self, site: Site, closure: FunctionType) -> Any:
        """Run a statement of rewritten code. The result says how it was left."""
        self.check()
        cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
        self._sites.append(site)
        try:
            if site in self.facts.merge_points and self.is_open:
                with unrecorded():
                    result = CellType(None)
                    start = self.start.again(
                        [*cells.items(), ("", result), ("", self.own), *self._outer_variables(cells)]
                    )
                # An iterator cannot be put back, so the paths must start from before it was made.
                if not any(hasattr(type(start.opaque[n]), "__next__") for n in start.opaque.keys() - self.start.opaque):
                    return self._merging(site, closure, cells, start, result)
            return closure()
        finally:
            self._sites.pop()

    def _merging(
        self, site: Site, closure: FunctionType, cells: dict[str, CellType], start: Snapshot, result: CellType
    ) -> Any:
        outer, mark, draws = self.condition, len(self.journal.entries), dict(self.tick.draws.counts)
        ends: list[End] = []
        finished: list[Condition] = []
        last: list[BaseException] = []

        def attempt() -> End | None:
            escapes, error = len(self.tick.escapes), None
            try:
                way, result.cell_contents = closure() or (None, None)
            except (Finished, Impossible) as stop:
                finished.extend([self.condition] if isinstance(stop, Finished) else [])
                last[:] = [stop]
                return None
            except (Exception, SystemExit) as raised:
                last[:], way, error = [raised], id(raised), raised
                if not may_be_caught(self._frames(), self.tick.opened_at):
                    self._drop(raised, escapes)
                    return None
            way = None if way == "continue" and site.is_loop_body else way
            if self.condition == outer:
                return End(outer, way, start, [], set(), draws, error)
            with unrecorded():
                dead = site.variables - site.live.leaving_by(way if isinstance(way, str) else None)
                writes = [self.journal.held(place) for place in self.journal.places_since(mark).values()]
                unused = {id(cell) for name, cell in cells.items() if name in dead}
                return End(self.condition, way, start.again(), writes, unused, dict(self.tick.draws.counts), error)

        def rewind(counts: dict[Any, int] = draws) -> None:
            with unrecorded():
                self.journal.rewind(mark)
                start.restore()
            self.tick.draws.counts.clear()
            self.tick.draws.counts.update(counts)

        ends += filter(None, self._each_path(attempt, rewind))
        self.condition = outer
        if not ends:
            raise Finished if finished else last[0]
        if ends[0].snapshot is not start:
            rewind()
            merge = Merge(start, mark, self.recorder, self.journal, self.logic, site in self.facts.keep_aliases)
            with unrecorded():
                ends, *others = merge.groups(ends)
            self.condition = self.logic.unless(outer, self.logic.any(finished))
            for group in others:
                self._fork(elsewhere := self.logic.any(end.condition for end in group), self._sites[:-1])
                self.condition = self.logic.unless(self.condition, elsewhere)
            rewind(ends[0].draws)
            with unrecorded():
                merge.enter(ends)
            self.copies += [(site, each) for each in merge.copies]
        if ends[0].error is not None:
            raise ends[0].error
        return ends[0].exit and (ends[0].exit, result.cell_contents)

    def _each_path(self, attempt: Callable[[], Any], rewind: Callable[[], None]) -> list[Any]:
        region, results = _Region([self.condition], len(self._sites)), []
        self._regions.append(region)
        try:
            while region.pending:
                wanted = self.condition = region.pending.pop()
                waiting, region.is_void, region.forks = len(region.pending), False, 0
                region.tests = region.guesses = 0
                result = attempt()
                self.check()
                self._runs += 1
                if region.is_void:
                    region.pending[waiting:] = [wanted]
                else:
                    results.append(result)
                if region.pending:
                    rewind()
        finally:
            self._regions.pop()
        return results

    def _take(self, test: Condition) -> bool:
        self.check()
        region = self._regions[-1]
        true, false = self.logic.both(self.condition, test), self.logic.unless(self.condition, test)
        region.tests += 1
        region.forks += FALSE not in (true, false)
        if region.forks > limits.MOST_TESTS or region.tests > limits.MOST_RUNS:
            self.refuse(
                f"this test is made over {limits.MOST_TESTS} times in a row, as in a loop with no provable bound",
                "give the loop a bound, as in `for _ in range(10): if done: break`, or compute its result directly",
            )
        if FALSE not in (true, false):
            self._fork(false, self._sites)
            self.condition = true
        return true != FALSE

    def _fork(self, other: Condition, sites: Sequence[Site]) -> None:
        region = self._regions[-1]
        region.pending.append(other)
        region.is_void |= not self.facts.merge_points.issuperset(sites[region.first_site :])
        self.facts.merge_points.update(sites)
        region.paths += not region.is_void
        if region.paths > limits.MOST_PATHS or self._runs > limits.MOST_RUNS:
            self.refuse(
                f"more than {limits.MOST_PATHS} paths lead through here that cannot be merged, because they leave "
                "different texts, shapes, lengths or objects behind",
                "keep what differs in numbers or in tensors of one shape, or choose with `torch.where`",
            )

    def _drop(self, error: BaseException, escapes: int) -> None:
        """The path raises, so the inputs that take it are outside the code's domain."""
        self.check()

        failure = failure_of(error, "a side that the trace did not take")
        if not self.is_open or not is_the_programs_own(error, self.tape.has_sizes_by_data):
            hint = "keep the value a tensor or an array here, or name the branch in the node's `assume`"
            problem = error.diagnostics[0] if isinstance(error, LeappError) else replace(failure, hint=hint)
            self.end(Refusal(problem, certain=False))
        # What left the graph for the error's own message goes nowhere. Anything else may be why the path raises.
        message = lines_of_raise(error)
        later = self.tick.escapes[escapes:]
        self.tick.escapes[escapes:] = [each for each in later if not message.intersection(p[:2] for p in each.places)]
        self.raises[self.mode] = self.logic.any((self.raises.get(self.mode, FALSE), self.condition))
        self.failures.append(Diagnostic(f"raises {type(error).__name__}", raised_at(error), details=failure.message))

    def _frames(self) -> Iterator[FrameType]:
        """The program's frames within the tick, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._top:
            if role_of_frame(frame) == "program":
                yield frame
            frame = frame.f_back

    def _outer_variables(self, cells: dict[str, CellType]) -> Iterator[tuple[str, Any]]:
        """They keep tensors alive that the statement may also hold."""
        own: Any = cells
        for frame in self._frames():
            if not is_closure(frame.f_code):
                yield "", [value for name, value in frame.f_locals.items() if name not in own and span_of(value)]
                own = ()
