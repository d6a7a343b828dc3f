"""Runs one statement of rewritten code along each of its paths, and merges them at its end.

Paths with the same structure become one. Those that cannot be merged become paths of the statement around it. A path
that leaves by `return`, `break` or `continue` is handed straight to the statement that the jump ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import CellType, FrameType, FunctionType
from typing import Any

from leapp_build.trace.python import limits
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.libraries import role_of_frame
from leapp_build.trace.python.merge import End, Merge
from leapp_build.trace.python.paths import Paths, Statement, unrecorded
from leapp_build.trace.python.rewrite import Site, is_closure
from leapp_build.trace.python.stops import Finished, Impossible
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.recorder.handlers import may_be_caught
from leapp_build.trace.recorder.object_scan import span_of

_ROUNDS_WITHOUT_RANGES = 8


def run_statement(paths: Paths, site: Site, closure: FunctionType) -> Any:
    """The result says how it was left."""
    paths.check()
    tests, guesses = paths.tests, len(paths.guessed)
    code, fragile = closure.__code__, paths.facts.fragile_loops
    merges = site in paths.facts.merge_points and paths.is_open
    merges &= not (fragile and any(each.place in fragile for each in paths.statements))
    paths.statements.append(Statement(site, (code.co_filename, code.co_firstlineno)))
    try:
        merging = _Merging(paths, closure) if merges else None
        jump = merging.run() if merging and merging.can_rewind else closure()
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
    def __init__(self, paths: Paths, closure: FunctionType) -> None:
        self._paths, self._closure, self._statement = paths, closure, paths.statements[-1]
        self._cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
        self._outer, self._mark = paths.condition, len(paths.journal.entries)
        self._draws, self._result = dict(paths.tick.draws.counts), CellType(None)
        self._guesses = paths.guess_counts.copy()
        self._raised: BaseException | None = None
        with unrecorded():
            roots = [*self._cells.items(), ("", self._result), ("", paths.own), *self._outer_variables()]
            self._start: Snapshot = paths.start.again(roots)

    @property
    def can_rewind(self) -> bool:
        """An iterator cannot be put back, so the paths must start from before it was made."""
        opaque = self._start.opaque
        kinds = {type(opaque[number]) for number in opaque.keys() - self._paths.start.opaque} - {Unknown}
        return not any(hasattr(kind, "__next__") for kind in kinds)

    def run(self) -> Any:
        paths, logic, before = self._paths, self._paths.logic, len(self._paths.left)
        self._statement.end_here = self._end
        ends = [*filter(None, paths.each_path(self._attempt, self._rewind))]
        ends += [end for target, _, end in paths.left[before:] if target is self._statement and end]
        paths.left[before:] = [each for each in paths.left[before:] if each[0] is not self._statement]
        paths.condition = logic.unless(self._outer, logic.any(condition for _, condition, _ in paths.left[before:]))
        if not ends:
            raise Impossible if paths.left[before:] or self._raised is None else self._raised
        if ends[0].snapshot is not self._start:
            ends = self._merge(ends)
        if ends[0].error is not None:
            raise ends[0].error
        return ends[0].exit and (ends[0].exit, self._result.cell_contents)

    def _merge(self, ends: list[End]) -> list[End]:
        """Go on with the first group of those that are alike."""
        paths, logic, facts, site = self._paths, self._paths.logic, self._paths.facts, self._statement.site
        self._rewind()
        result = None if site.is_item else id(self._result)
        merge = Merge(self._start, self._mark, paths.recorder, paths.journal, logic, facts, site, result)
        with unrecorded():
            ends, *others = merge.groups(ends)
        for group in others:
            elsewhere = logic.any(end.condition for end in group)
            paths.fork(elsewhere, paths.statements[:-1], merge.keeps_choices_apart)
            paths.condition = logic.unless(paths.condition, elsewhere)
        self._rewind(ends[0].draws)
        for end in ends:
            paths.guess_counts |= end.guesses
        with unrecorded():
            merge.enter(ends)
        paths.copies += [(site, each) for each in merge.copies]
        paths.blurred |= dict.fromkeys(merge.blurred, site)
        return ends

    def _attempt(self) -> End | None:
        paths, statement, escapes = self._paths, self._statement, len(self._paths.tick.escapes)
        statement.rounds = statement.guesses = 0
        error = value = None
        try:
            way, value = self._closure() or (None, None)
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
        if paths.condition == self._outer:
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
            dead = site.variables - site.live.leaving_by(way if isinstance(way, str) else None)
            writes = [paths.journal.held(place) for place in paths.journal.places_since(self._mark).values()]
            unused = {id(cell) for name, cell in self._cells.items() if name in dead}
            counts = dict(paths.tick.draws.counts), paths.guess_counts.copy()
            end = End(paths.condition, way, self._start.again(), writes, unused, *counts)
        self._result.cell_contents = before
        return end

    def _rewind(self, draws: dict[Any, int] | None = None) -> None:
        with unrecorded():
            self._paths.journal.rewind(self._mark)
            self._start.restore()
        self._paths.guess_counts = self._guesses.copy()
        self._paths.tick.draws.counts.clear()
        self._paths.tick.draws.counts.update(self._draws if draws is None else draws)

    def _outer_variables(self) -> Iterator[tuple[str, Any]]:
        """They keep tensors alive that the statement may also hold."""
        own: Any = self._cells
        for frame in filter(_is_a_function_of_the_program, self._paths.frames()):
            yield "", [value for name, value in frame.f_locals.items() if name not in own and span_of(value)]
            own = ()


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
