"""Runs a node's own Python on inputs and state that take each side of each branch, as samples for validation."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from leapp_build.ir.noise import UNIFORM
from leapp_build.ir.pipeline import Branch, Side
from leapp_build.trace.python.choices import NUMBER
from leapp_build.trace.python.conditions import FALSE, Condition
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.modes import Transition
from leapp_build.trace.python.outline import Fixed, Holder, Outline
from leapp_build.trace.python.paths import unrecorded
from leapp_build.trace.python.plain import run_plainly
from leapp_build.trace.python.replay import Replay
from leapp_build.trace.python.sandbox import Sandbox
from leapp_build.trace.python.search import Data, Search, computed, cost_of
from leapp_build.trace.python.state import State
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.python.transitions import Joined, StatePort
from leapp_build.trace.recorder.values import Refused, Value, ancestry

_LEAST, _MOST, _MOST_MODES = 4, 96, 8
_BUDGET, _PER_PORT_ELEMENT = 4e8, 100
_ANY = (-math.inf, math.inf)


@dataclass
class Sample:
    given: Data
    """By input, noise input and state port."""
    results: dict[str, torch.Tensor] = field(default_factory=dict)
    following: Data = field(default_factory=dict)
    """The next value of each state port whose whole content the Python's state tells."""


@dataclass
class Coverage:
    state: State
    joined: Joined
    replay: Replay
    samples: list[Sample] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._paths, self._logic = self.state.paths, self.state.paths.logic
        self._taken: list[tuple[int, list[bool]]] = []
        """The mode of each sample, and how each test came out."""
        self._completes: dict[int, Condition] = {}
        for each in self.state.transitions:
            completes = self._logic.unless(each.condition, self._paths.raises.get(each.mode, FALSE))
            self._completes[each.mode] = self._logic.any((self._completes.get(each.mode, FALSE), completes))

    def branches(self) -> tuple[Branch, ...]:
        def side(conditions: Mapping[int, Condition]) -> Side:
            if any(self._ways_to(conditions)):
                return "compared" if self._is_covered(conditions) else "not reached"
            return "raises" if any(conditions.values()) else "impossible"

        found = self._paths.branches
        return tuple(Branch(each.where, each.test, side(each.sides[True]), side(each.sides[False])) for each in found)

    def search(self, run: Callable[[], Any], sandbox: Sandbox, ranges: Mapping[str, tuple[float, float]]) -> None:
        with unrecorded():
            tests, search = ancestry(self._logic.tests), Search(self._bounds(ranges))
            ports = sum(math.prod(value.form.shape) for value in self._start(0))
            cost = cost_of(ancestry(list(self.joined.results.values()))) + _PER_PORT_ELEMENT * ports
        runs = max(_LEAST, min(_MOST, int(_BUDGET / cost)))
        modes = [mode for mode in self._completes if len(self.state.modes) > 1]
        modes = modes if len(modes) <= _MOST_MODES else [*modes[: _MOST_MODES // 2], *modes[-_MOST_MODES // 2 :]]
        sides = [side for branch in self._paths.branches for side in branch.sides.values()]
        for target in (*sides, *({mode: self._completes[mode]} for mode in modes)):
            for mode, way in [*self._ways_to(target)][:4]:
                if not runs or self._is_covered(target):
                    break
                with unrecorded():
                    if (given := search.find(search.fresh(self._start(mode)), way)) is None:
                        continue
                    given |= self._valid_choices(given)
                    known = computed(tests, given)
                    outcomes = [known[test] is not None and bool(known[test]) for test in self._logic.tests]
                taken = (each for each in self.state.transitions if each.mode == mode)
                transition = next((each for each in taken if self._logic.holds(each.condition, outcomes)), None)
                runs -= 1
                if transition and (sample := self._run(run, sandbox, transition, given)):
                    self.samples.append(sample)
                    self._taken.append((mode, outcomes))

    def check_raises(self, run: Callable[[], Any], sandbox: Sandbox) -> None:
        """A path that raised is left out of the export, so the plain Python must raise there too."""
        search, tried = Search(self._bounds({})), collections.Counter[Any]()
        for mode, condition, failure in self._paths.unasked_for:
            tried[failure.where] += 1
            way = {self._logic.tests[number]: each for number, each in next(self._logic.ways(condition)).items()}
            if tried[failure.where] > _LEAST or any(isinstance(each, Refused) for each in ancestry(list(way))):
                continue
            with unrecorded():
                given = search.find(self._start(mode), way)
                given = given and given | dict(self._valid_choices(given))
            if given:
                enter = functools.partial(self.state.enter, mode, given)
                if run_plainly(self.replay, sandbox, run, given, [enter]):
                    message = f"{failure.message}, which it does not for values that are not traced"
                    raise Refusal(replace(failure, message=message, hint="write this line in another way"))

    def data_for(self, transition: Transition) -> Data:
        """On which a tick takes this path, if the search finds any."""
        start, search = self._start(transition.mode), Search(self._bounds({}))
        found = (search.find(start, way) for _, way in self._ways_to({transition.mode: transition.condition}))
        given = next(filter(None, found), start)
        return given | dict(self._valid_choices(given))

    def _valid_choices(self, given: Data) -> Iterator[tuple[Value, torch.Tensor]]:
        """The graph takes a number that stands for nothing as the last option."""
        for port in self.joined.ports:
            if port.register and (options := self._paths.facts.options.get(port.register.address)):
                yield (
                    port.value,
                    given[port.value].where(torch.isin(given[port.value], torch.tensor(options)), options[-1]),
                )

    def _is_covered(self, conditions: Mapping[int, Condition]) -> bool:
        return any(self._logic.holds(conditions.get(mode, FALSE), outcomes) for mode, outcomes in self._taken)

    def _ways_to(self, conditions: Mapping[int, Condition]) -> Iterator[tuple[int, dict[Value, bool]]]:
        """Two for each mode, on which the tick does not raise."""
        logic = self._logic
        for mode, condition in conditions.items():
            for way in itertools.islice(logic.ways(logic.both(condition, self._completes.get(mode, FALSE))), 2):
                tests = {logic.tests[number]: outcome for number, outcome in way.items()}
                yield mode, {test: outcome for test, outcome in tests.items() if not isinstance(test, Refused)}

    def _bounds(self, ranges: Mapping[str, tuple[float, float]]) -> dict[Value, tuple[float, float]]:
        bounds: dict[Value, Any] = {value: ranges.get(name, _ANY) for name, value in self.replay.values.items()}
        for draw, value in self._paths.tick.draws.inputs.items():
            bounds[value] = (0.0, 0.999) if draw.kind == UNIFORM else (-4.0, 4.0)
        proved = self._paths.facts.ranges or {}
        for port in self.joined.ports:
            tensor, written = self._paths.facts.memory.get(port.holder, (None, ()))
            if port.register or (port.value in self.state.memory.values() and len(written) == tensor.numel()):  # type: ignore[union-attr]
                bounds[port.value] = proved.get(port.register.address, _ANY) if port.register else _ANY
        return bounds

    def _start(self, mode: int) -> Data:
        data: Data = {self.replay.values[name]: given.data for name, given in self.replay.interface.inputs.items()}
        draws = self._paths.tick.draws
        data |= {value: draws.values[draw] for draw, value in draws.inputs.items()}
        data |= {port.value: self.joined.data_in(port, mode) for port in self.joined.ports}
        return {value: each.cpu().nan_to_num() for value, each in data.items()}

    def _run(self, run: Callable[[], Any], sandbox: Sandbox, transition: Transition, given: Data) -> Sample | None:
        """None where the Python raises, or gives what is not finite."""
        sample = Sample(given)

        def finish(results: dict[str, torch.Tensor]) -> None:
            sample.results, sample.following = results, self._following(transition)

        enter = functools.partial(self.state.enter, transition.mode, given)
        if not run_plainly(self.replay, sandbox, run, given, [enter], finish):
            return None
        with unrecorded():
            return sample if all(each.isfinite().all() for each in sample.results.values()) else None

    def _following(self, transition: Transition) -> Data:
        outline, found = self.state.outline(self._paths.start.again()), Data()
        for port in self.joined.ports:
            if (data := self._held(port, outline, transition)) is not None and data.shape == port.value.form.shape:
                found[port.value] = data.to("cpu", port.value.form.dtype, copy=True)
        return {value: data for value, data in found.items() if data.isfinite().all()}

    def _held(self, port: StatePort, outline: Outline, transition: Transition) -> torch.Tensor | None:
        if port.address is not None:
            part = outline.parts.get(port.address)
            alike = (mode for mode in port.by_mode if self.state.modes[mode].parts[port.address] == part)
            mode = next(alike, None) if isinstance(part, Fixed | Holder) else None
            return None if mode is None else torch.tensor(port.by_mode[mode])
        if port.register is None:
            return self._paths.facts.memory[port.holder][0]
        if port.register.address[-1] == NUMBER:
            return None  # While the slot holds None, the graph's number is free.
        places = self.joined.places(port.register, transition.leaves)
        leaves = [part.data for place in places.values() if isinstance(part := outline.parts.get(place), Leaf)]
        if len(leaves) != (port.register.rows or 1) or len({each.shape for each in leaves}) > 1:
            return None
        return leaves[0] if port.register.rows is None else torch.stack(leaves)
