"""Runs one statement of rewritten code along each of its paths, and merges them at its end.

Paths with the same structure become one. Those that cannot be merged become paths of the statement around it. A path
that leaves by `return`, `break` or `continue` is handed straight to the statement that the jump ends.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FrameType, FunctionType
from typing import Any

from leapp_build.trace.python import limits
from leapp_build.trace.python.forks import Statement
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.libraries import role_of_frame
from leapp_build.trace.python.merge import End, Merge
from leapp_build.trace.python.opaque import changed_among, new_buffers
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.rewrite.functions import is_closure
from leapp_build.trace.python.rewrite.templates import Site
from leapp_build.trace.python.steps import END, has_positions, item_at
from leapp_build.trace.python.stops import Finished, Impossible, Restart
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.recorder.handlers import may_be_caught
from leapp_build.trace.recorder.object_scan import span_of

_ROUNDS_WITHOUT_RANGES = 8
_NEXT = object()
"""The way in which a path leaves one step for the next."""


def run_through(site: Site, closure: FunctionType, items: Any) -> Any:
    """Along one path. `items` are those of a loop."""
    if not site.steps:
        return closure()
    for step in items if site.is_loop else range(len(site.steps)):
        if jump := closure(step):
            return None if site.is_loop and jump[0] == "break" else jump
    return None


def run_statement(paths: Paths, site: Site, closure: FunctionType, items: Any) -> Any:
    """The result says how it was left."""
    paths.check()
    tests, guesses = paths.tests, len(paths.guessed)
    code, fragile = closure.__code__, paths.facts.fragile_loops
    merges = site in paths.facts.merge_points and paths.is_open and site not in paths.facts.not_run_again
    merges &= not (fragile and any(each.place in fragile for each in paths.statements))
    if merges:
        paths.leave_void_run()
    paths.statements.append(Statement(site, (code.co_filename, code.co_firstlineno)))
    try:
        in_steps = site.steps and site not in paths.facts.not_in_steps
        merging = (_Stepping if in_steps else _Merging)(paths, closure, items) if merges else None
        jump = merging.run() if merging and merging.can_rewind else run_through(site, closure, items)
    finally:
        paths.statements.pop()
    if site.is_round and paths.tests > tests and not (jump and jump[0] != "continue"):
        _count_round(paths, paths.statements[-1], len(paths.guessed) > guesses)
    return jump


def _count_round(paths: Paths, loop: Statement, has_guessed: bool) -> None:
    loop.rounds += 1
    loop.guesses += has_guessed
    if loop.guesses > limits.MOST_GUESSES:
        paths.end(paths.guessed[-1])
    if loop.rounds > _ROUNDS_WITHOUT_RANGES and paths.facts.ranges is None and not loop.guesses:
        # A counter's range may be what bounds the loop. These rounds are enough to show how the counter moves.
        paths.wants_ranges = True
        raise Impossible
    if loop.rounds > limits.MOST_TESTS:
        paths.refuse_endless()


class _Merging:
    def __init__(self, paths: Paths, closure: FunctionType, items: Any) -> None:
        self._paths, self._closure, self._statement = paths, closure, paths.statements[-1]
        self._items, self._live = items, self._statement.site.live
        self._cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
        self._outer, self._mark = paths.condition, len(paths.journal.entries)
        self._draws, self._result = dict(paths.tick.draws.counts), CellType(None)
        self._guesses = paths.guess_counts.copy()
        self._raised: BaseException | None = None
        with unrecorded():
            roots = [*self._cells.items(), ("", self._result), ("", paths.own), ("", items), *self._outer_variables()]
            self._start: Snapshot = paths.start.again(roots)
            self._buffers = new_buffers(self._start, paths.start)

    @property
    def can_rewind(self) -> bool:
        """An iterator cannot be put back, so the paths must start from before it was made."""
        return not self._has_new_iterator(self._start)

    def _has_new_iterator(self, snapshot: Snapshot) -> bool:
        kinds = {type(snapshot.opaque[number]) for number in snapshot.opaque.keys() - self._paths.start.opaque}
        return any(hasattr(kind, "__next__") for kind in kinds - {Unknown})

    def run(self) -> Any:
        paths, logic, before = self._paths, self._paths.logic, len(self._paths.left)
        self._statement.end_here = self._end
        ends = self._ends()
        paths.condition = logic.unless(self._outer, logic.any(condition for _, condition, _ in paths.left[before:]))
        if not ends:
            raise Impossible if paths.left[before:] or self._raised is None else self._raised
        if ends[0].snapshot is not self._start:
            ends = self._merge(ends)
        if ends[0].error is not None:
            raise ends[0].error
        return ends[0].exit and (ends[0].exit, self._result.cell_contents)

    def _ends(self) -> list[End]:
        run = functools.partial(run_through, self._statement.site, self._closure, self._items)
        return self._along_each_path(run, self._rewind)

    def _along_each_path(self, run: Callable[[], Any], rewind: Callable[[], None]) -> list[End]:
        paths, before = self._paths, len(self._paths.left)
        ends = [*filter(None, paths.each_path(lambda: self._attempt(run), rewind))]
        ends += [end for target, _, end in paths.left[before:] if target is self._statement and end]
        paths.left[before:] = [each for each in paths.left[before:] if each[0] is not self._statement]
        return ends

    def _merge(self, ends: list[End]) -> list[End]:
        """Go on with the first group of those that are alike."""
        paths, logic = self._paths, self._paths.logic
        (ends, *others), by_choices = self._groups(ends)
        taker, way = _taker(paths.statements) if paths.facts.runs_in_steps else (None, None)
        remaining = paths.condition
        for group in others:
            paths.condition = elsewhere = logic.any(end.condition for end in group)
            if taker and taker.end_here and group[0].exit is None:
                self._enter(group)
                paths.left.append((taker, elsewhere, taker.end_here(way, None)))
            else:
                paths.fork(elsewhere, paths.statements[:-1], unlike=True, for_a_choice=by_choices)
            remaining = logic.unless(remaining, elsewhere)
        paths.condition = remaining
        self._enter(ends)
        return ends

    def _groups(self, ends: list[End]) -> tuple[list[list[End]], bool]:
        """Also whether any are apart for an Enum, a text or a None."""
        self._rewind()
        merge = self._new_merge()
        with unrecorded():
            if (groups := merge.groups(ends))[1:]:
                self._paths.note_unlike(group[0].snapshot for group in (*groups[:2], *groups[2:][-1:]))
        return groups, merge.keeps_choices_apart

    def _enter(self, group: list[End]) -> None:
        paths, site, merge = self._paths, self._statement.site, self._new_merge()
        self._rewind(group[0].draws)
        for end in group:
            paths.guess_counts |= end.guesses
        with unrecorded():
            merge.enter(group)
        paths.copies += [(site, each) for each in merge.copies]
        paths.blurred |= dict.fromkeys(merge.blurred, site)

    def _new_merge(self) -> Merge:
        paths, site = self._paths, self._statement.site
        result = None if site.is_item else id(self._result)
        parts, earlier = (paths.recorder, paths.journal, paths.logic, paths.facts), [each for _, each in paths.copies]
        return Merge(self._start, self._mark, *parts, site, result, earlier)

    def _attempt(self, run: Callable[[], Any]) -> End | None:
        paths, statement, escapes = self._paths, self._statement, len(self._paths.tick.escapes)
        statement.rounds = statement.guesses = 0
        error = value = None
        try:
            way, value = run() or (None, None)
        except Impossible:
            return None
        except Finished:
            paths.left.append((None, paths.condition, None))
            return None
        except (Exception, SystemExit) as raised:
            self._raised = error = raised
            paths.notice(raised)
            way = id(raised)
            if not may_be_caught(raised, paths.frames(), paths.tick.opened_at):
                paths.drop(raised, escapes)
                return None
        way = None if way == "continue" and statement.site.is_loop_body else way
        if paths.condition == self._outer and not statement.is_stepping:
            self._result.cell_contents = value
            return End(self._outer, way, self._start, [], set(), self._draws, self._guesses, error)
        target, way = _destination(paths.statements, way)
        assert target.end_here is not None
        (end := target.end_here(way, value)).error = error
        if target is statement:
            return end
        paths.left.append((target, end.condition, end))
        return None

    def _end(self, way: Any, value: Any) -> End:
        paths, site = self._paths, self._statement.site
        before, self._result.cell_contents = self._result.cell_contents, value
        with unrecorded():
            dead = site.variables - (self._live if way is _NEXT else site.live).leaving_by(
                way if isinstance(way, str) else None
            )
            writes = [paths.journal.held(place) for place in paths.journal.places_since(self._mark).values()]
            unused = {id(cell) for name, cell in self._cells.items() if name in dead}
            counts = dict(paths.tick.draws.counts), paths.guess_counts.copy()
            end = End(paths.condition, way, self._start.again(), writes, unused, *counts)
        self._result.cell_contents = before
        return end

    def _rewind(self, draws: dict[Any, int] | None = None) -> None:
        with unrecorded():
            if changed_among(self._buffers, self._start):
                self._paths.facts.not_run_again.add(self._statement.site)
                self._paths.end(Restart())
            self._paths.journal.rewind(self._mark)
            self._start.restore()
        self._paths.guess_counts = self._guesses.copy()
        self._paths.tick.draws.counts.clear()
        self._paths.tick.draws.counts.update(self._draws if draws is None else draws)

    def _outer_variables(self) -> Iterator[tuple[str, Any]]:
        """They and the running loops keep tensors alive that the statement may also hold."""
        yield "", [each for statement in self._paths.statements for each in statement.iterates_over]
        own: Any = self._cells
        for frame in filter(_is_a_function_of_the_program, self._paths.frames()):
            yield "", [value for name, value in frame.f_locals.items() if name not in own and span_of(value)]
            own = ()


class _Stepping(_Merging):
    """Takes all its paths through one step before the next, and merges them after each.

    Those that cannot be merged go on side by side. So twelve conditional appends leave 13 lists, and not 4,096.
    """

    @property
    def can_rewind(self) -> bool:
        return super().can_rewind and (not self._statement.site.is_loop or has_positions(self._items))

    def _ends(self) -> list[End]:
        paths, site = self._paths, self._statement.site
        self._statement.is_stepping = True
        states, finished = [self._end(_NEXT, None)], list[End]()
        for step in itertools.count() if site.is_loop else range(len(site.steps)):
            self._live, ends = site.steps[0 if site.is_loop else step], list[End]()
            self._statement.next_step = _NEXT if site.is_loop or step + 1 < len(site.steps) else None
            for state in states:
                if self._has_new_iterator(state.snapshot) or new_buffers(state.snapshot, self._start):
                    paths.facts.not_in_steps.add(site)
                    paths.end(Restart())
                enter = functools.partial(self._enter, [state])
                enter()
                paths.condition = state.condition
                ends += self._along_each_path(functools.partial(self._step, step), enter)
            finished += [end for end in ends if end.exit is not _NEXT]
            if not (states := self._merged([end for end in ends if end.exit is _NEXT])):
                break
        return finished

    def _step(self, step: int) -> Any:
        site = self._statement.site
        if not site.is_loop:
            return self._closure(step) or (self._statement.next_step, None)
        if (item := item_at(self._items, step)) is END:
            return None
        way, value = self._closure(item) or (_NEXT, None)
        return None if way == "break" else way, value

    def _merged(self, ends: list[End]) -> list[End]:
        if not ends[1:]:
            return ends
        paths, states = self._paths, []
        groups, by_choices = self._groups(ends)
        paths.count_side_by_side(len(groups), by_choices)
        for group in groups:
            if group[1:]:
                self._enter(group)
                paths.condition = paths.logic.any(end.condition for end in group)
            states.append(self._end(_NEXT, None) if group[1:] else group[0])
        return states


def _taker(statements: Sequence[Statement]) -> tuple[Statement | None, Any]:
    """The merging statement that ends, or whose step does, when the innermost does. Then how it is left."""
    for inner, outer in zip(reversed(statements), reversed(statements[:-1]), strict=False):
        if not inner.site.is_last:
            break
        if outer.site.steps and not outer.is_stepping:
            break
        if outer.end_here:
            return outer, outer.next_step
    return None, None


def _is_a_function_of_the_program(frame: FrameType) -> bool:
    return role_of_frame(frame) == "program" and not is_closure(frame.f_code)


def _destination(statements: Sequence[Statement], way: Any) -> tuple[Statement, Any]:
    """The outermost merging statement that a jump from the innermost leaves with nothing run on the way, and how."""
    found = statements[-1], way
    for inner, outer in zip(reversed(statements), reversed(statements[:-1]), strict=False):
        if not isinstance(way, str) or not inner.site.is_direct:
            break
        ends_here = inner.site.is_loop_body if way == "break" else way == "continue" and outer.site.is_loop_body
        way = None if ends_here else way
        found = (outer, way) if outer.end_here else found
    return found
