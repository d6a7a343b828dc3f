"""Runs a statement once for each path through it.

When Python asks a traced value for its truth, the run takes one answer and notes the other as a path still to run.
That path is run from the start of the statement, after the objects and tensors have been put back as they were.
`regions.py` merges the paths at the statement's end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python import limits
from leapp_build.trace.python.conditions import FALSE, TRUE, Condition
from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.logic import Logic
from leapp_build.trace.python.merge import End
from leapp_build.trace.python.rewrite.templates import Site
from leapp_build.trace.python.stops import Impossible, Refusal, Restart, Stop, TooManyChoices, TooManyUnlike

_FEW_RUNS, _FEW_UNLIKE, _MANY_UNLIKE = 12, 8, 128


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


class Forks:
    def __init__(self, logic: Logic, facts: Facts) -> None:
        self.logic, self.facts, self.condition = logic, facts, TRUE
        self.stop: Stop | None = None
        """Kept, in case the program swallows it."""
        self._regions: list[_Region] = []
        self.statements: list[Statement] = []
        self.left: list[tuple[Statement | None, Condition, End | None]] = []
        """The paths that have jumped to the end of a running statement, or with None to the end of the tick."""
        self.tests = 0
        self.on_excess: Callable[[], None] = lambda: None
        self.on_many_unlike: Callable[[Iterable[Snapshot]], None] = lambda _: None
        self.runs, self._has_voided, self._unlike = 0, False, 0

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

    def note_unlike(self, ends: Iterable[Snapshot]) -> None:
        """These paths cannot be merged. Each time that their count doubles, the state looks for the cause."""
        self._unlike += 1
        if self._unlike >= _FEW_UNLIKE and self._unlike.bit_count() == 1:
            self.on_many_unlike(ends)
        if self._unlike == _MANY_UNLIKE and self.facts.read_guessed_logs():
            self.end(Restart())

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
