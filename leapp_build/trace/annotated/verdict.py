"""Which account of a node is exported: the recording of its first tick, or the graph of all its paths."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from leapp_build.trace.python.explore import Explored
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.modes import Transition
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.sharing import overlap
from leapp_build.trace.recorder.hidden_state import Carried, Hidden
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Constant, Value, ancestry, operands


def carried_by(explored: Explored) -> Carried:
    carried = Carried(explored.state.paths.tick)
    carried.results = explored.joined.results
    for port in explored.ports:
        carried.hidden[port.value] = Hidden(
            port.following, port.path, True, port.initial, port.suffix, tuple(port.table)
        )
    return carried


def confirms(explored: Explored, recorded: Carried, ticks: int) -> bool:
    """Whether the paths show nothing that the recorded ticks lack. Then the recording stands, with its ports."""
    state, live = explored.state, set(explored.live)
    if live.intersection(state.paths.logic.tests) or any(map(_is_python, explored.ports)):
        return False
    steps = _steps(explored)
    if steps is None or (len(steps) > ticks and any(port.by_mode for port in explored.ports)):
        return False
    found = [value for value in recorded.live() if value in recorded.hidden]
    following = (recorded.hidden[value].following for value in found)
    fixed = [each for each in following if isinstance(each, Constant) and each not in recorded.hidden]
    if len([each for each in fixed if each.was is None]) > sum(
        not leaf.value.source for leaf in steps[-1].leaves.values()
    ):
        return False  # The code after the outputs computes these, and that is not recorded.
    spans = [value.layout[:2] for value in found if isinstance(value, Constant) and value.layout]
    first = state.modes[0].parts
    pieces = list(_pieces(explored, steps[-1]))
    held = [part.held for address in pieces if isinstance(part := first.get(address), Leaf)]
    held += [state.paths.facts.memory[port.holder][0] for port in explored.ports if port.holder in state.memory]
    is_covered = all(any(overlap(span_of(each), span) for span in spans) for each in held)
    return is_covered and len(pieces) <= len(found)


def _is_python(port: object) -> bool:
    register = getattr(port, "register", None)
    return register is not None and not register.kind.has_memory


def _steps(explored: Explored) -> Sequence[Transition] | None:
    """From the first mode to one that stays, if the inputs have no say in the way."""
    by_mode = collections.defaultdict(list)
    for transition in explored.state.transitions:
        by_mode[transition.mode].append(transition)
    if not any(port.by_mode for port in explored.ports):
        return by_mode[max(by_mode)][:1]
    steps, mode = [], 0
    while by_mode[mode] and len({each.following for each in by_mode[mode]}) == 1:
        steps.append(step := by_mode.pop(mode)[0])
        if step.following == mode:
            return steps
        mode = step.following
    return None


def _pieces(explored: Explored, step: Transition) -> Iterator[Address]:
    """The tensors in that mode which an output depends on, at once or ticks later."""
    state = explored.state
    places = {state.value_at(address, leaf.kind): address for address, leaf in step.leaves.items()}

    def parents(value: Value) -> list[Value]:
        return [step.leaves[places[value]].value] if value in places else operands(value)

    return (places[value] for value in ancestry(list(step.results.values()), parents) if value in places)
