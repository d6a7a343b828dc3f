"""What the recorder knows of each value: how it was computed, and from which tick's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.errors import Diagnostic
from leapp_build.ir.graph import Origin
from leapp_build.ir.noise import Draw
from leapp_build.ir.port import Dim
from leapp_build.ir.tensors import Array
from leapp_build.trees import map_leaves

if TYPE_CHECKING:
    from leapp_build.trace.recorder.escapes import Escape
    from leapp_build.trace.recorder.layout import Layout

Shape = tuple[int, ...]


class Phase(IntEnum):
    OPEN = 0
    CLOSED = 1
    """The outputs are declared. What the code now does with them is still followed."""
    SETTLED = 2
    """The node's next tick has begun, and may find these values carried over."""
    RETIRED = 3


class Keeper(Protocol):
    def forget(self, tick: NodeTick) -> None:
        """Let go of the tick's values, so that memory does not grow with the number of ticks."""


@dataclass(eq=False)
class Draws:
    """The random draws of one tick."""

    counts: dict[Draw, int] = field(default_factory=dict)
    """How many of each sort have been made. Put back, it lets a run of the same tick make the same draws."""
    inputs: dict[Draw, Noise] = field(default_factory=dict)
    values: dict[Draw, torch.Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class NodeTick:
    node: str
    serial: int
    first: bool
    phase: Phase = Phase.OPEN
    keepers: dict[Keeper, None] = field(default_factory=dict)
    escapes: list[Escape] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    opened_at: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The file and line that each running frame was on when the tick began, by the frame's id."""
    has_checks: bool = False
    """Whether a traced value reached a line that seems only to check or print it."""
    checks: list[Escape] = field(default_factory=list)
    """Such lines, for values that may turn out to be state."""
    on_constant: Callable[[Constant], None] | None = None
    differentiates: bool = False
    draws: Draws = field(default_factory=Draws)

    def retire(self) -> None:
        self.phase = Phase.RETIRED
        for keeper in self.keepers:
            keeper.forget(self)
        self.keepers, self.escapes, self.outputs, self.draws = {}, [], [], Draws()


class Form(NamedTuple):
    """A tensor's dtype and shape or, with `number` set, a Python integer that stands for a size."""

    dtype: torch.dtype
    shape: Shape
    trials: tuple[Any, ...] | None = None
    """If it varies: its shape or number at each of some other sizes, None where that is not known."""
    by_data: bool = False
    """Whether it varies with the inputs' values, and not only with their dynamic axes."""
    number: int | None = None

    @staticmethod
    def of(tensor: torch.Tensor) -> Form:
        return Form(tensor.dtype, tuple(tensor.shape))

    def sizes_of(self, axis: int) -> tuple[int | None, ...] | None:
        """The axis's size in each trial, or None if it is fixed."""
        if self.trials is None:
            return None
        sizes = tuple(None if shape is None else shape[axis] for shape in self.trials)
        return None if set(sizes) - {None} == {self.shape[axis]} else sizes


@dataclass(eq=False, repr=False)
class Value:
    form: Form
    origin: Origin
    source: NodeTick | None = None
    """The latest tick whose inputs it depends on."""
    was: Value | None = None
    """Where a value crosses the boundary of a tick: what it is on the other side."""

    def chain(self) -> Iterator[Value]:
        value: Value | None = self
        while value is not None:
            yield value
            value = value.was

    def forget(self, tick: NodeTick) -> None:
        if not tick.first:
            self.was = None


@dataclass(eq=False, repr=False)
class Call:
    target: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    forms: tuple[Form, ...]
    unpacks: bool
    operands: list[Value]
    inside: NodeTick | None
    """The tick that was open, if any."""


@dataclass(eq=False, repr=False)
class Result(Value):
    call: Call = field(kw_only=True)
    index: int = 0


@dataclass(eq=False, repr=False)
class Input(Value):
    name: str = ""


@dataclass(eq=False, repr=False, kw_only=True)
class Noise(Input):
    """A random draw. It becomes a port if an output depends on it."""

    draw: Draw
    order: int
    function: str


@dataclass(eq=False, repr=False)
class Output(Value):
    """`was`, as the nodes downstream see it."""

    name: str = ""
    data: Array | None = None
    dynamic: Mapping[int, Dim] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Constant(Value):
    """Memory that the tick read and had not written: a weight, unless it turns out to be state."""

    data: torch.Tensor = field(kw_only=True)
    place: torch.Tensor | None = None
    """The memory itself; None for a literal."""
    layout: Layout | None = None
    needed: Array | None = None
    """The elements that were read, if not all."""
    serial: int = 0
    """Writes with a higher serial came after the read."""


@dataclass(eq=False, repr=False)
class Refused(Value):
    """A value that no graph can compute. That matters only if an output depends on it."""

    problem: Diagnostic = field(kw_only=True)


@dataclass(eq=False, repr=False)
class Symbol:
    """A Python number and the value that computes it: a size, or a 0-d tensor."""

    plain: Any
    value: Value | None

    def forget(self, tick: NodeTick) -> None:
        self.value = None


def operands(value: Value) -> list[Value]:
    return value.call.operands if isinstance(value, Result) else []


def ancestry(roots: list[Value], parents: Callable[[Value], list[Value]] = operands) -> list[Value]:
    """The roots and all that they are computed from, each after its parents, in an order that the graph decides."""
    order: list[Value] = []
    seen: set[Value] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        value, expanded = pending.pop()
        if expanded:
            order.append(value)
        elif value not in seen:
            seen.add(value)
            pending.append((value, True))
            pending += [(parent, False) for parent in reversed(parents(value))]
    return order


def reads_old_memory(values: list[Value]) -> bool:
    """Whether they come from memory that is older than the tick, and so may turn out to be state."""
    return any(isinstance(value, Constant) and value.place is not None for value in ancestry(values))


def evaluate(root: Value, given: Mapping[Value, torch.Tensor] | None = None) -> torch.Tensor | None:
    """The data of a value that is computed from constants and the `given` values alone.

    `aten.interpreter` cannot do this: it needs a `Graph`, whose inputs and weights are known only when the trace ends.
    """
    known: dict[Value, Any] = dict(given or {})
    for value in ancestry([root], lambda each: [] if each in known else operands(each)):
        if value in known:
            continue
        if isinstance(value, Constant):
            known[value] = value.data.cpu()
        elif isinstance(value, Result):
            args, kwargs = map_leaves(Value, known.__getitem__, (value.call.args, value.call.kwargs))
            result = resolve_target(value.call.target)(*args, **kwargs)
            known[value] = result[value.index] if value.call.unpacks else result
        else:
            return None
    return torch.as_tensor(known[root])


def same_data(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Equal, with NaN equal to NaN."""
    if Form.of(first) != Form.of(second):
        return False
    if first.data_ptr() == second.data_ptr() and first.stride() == second.stride():
        return True
    first, second = first.cpu(), second.cpu()
    return torch.equal(first, second) or bool(((first == second) | ((first != first) & (second != second))).all())
