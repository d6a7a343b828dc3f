"""Makes values: the recorded calls, and the few operations that the recorder adds of its own."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from leapp_build.errors import Diagnostic
from leapp_build.ir.graph import Origin
from leapp_build.trace.frames import is_user_file, location
from leapp_build.trace.recorder.escapes import Escape, running_frames
from leapp_build.trace.recorder.shapes import DATA_SIZES, SMALLEST, Axis, FrozenSize, Shapes
from leapp_build.trace.recorder.values import Call, Constant, Form, NodeTick, Phase, Refused, Result, Value
from leapp_build.trees import leaves

Size = int | Value


class Tape:
    def __init__(self) -> None:
        self.open: list[NodeTick] = []
        self.latest: NodeTick | None = None
        self.axes: dict[str, dict[str, Axis]] = {}
        """By node, then by name."""
        self.module: tuple[str, tuple[str, ...]] = ("", ())
        """The path of the running module, and the classes along it."""
        self.on_variation: Callable[[], None] = lambda: None
        self.float32_numbers: set[Value] = set()
        """Those that stand for a Python float on one path, and for a float32 on another."""
        self._origins: dict[Any, Origin] = {}
        self._placed: Origin | None = None
        self._shapes = Shapes()

    @property
    def horizon(self) -> Phase:
        """The latest phase of a tick whose values are followed. To a running node, all that is older is just memory."""
        return Phase.OPEN if self.open else Phase.CLOSED

    def tick_of(self, value: Value | None = None) -> NodeTick | None:
        if value is not None and value.source is not None and value.source.phase <= self.horizon:
            return value.source
        return self.open[-1] if self.open else self.latest

    @contextlib.contextmanager
    def placed_at(self, origin: Origin) -> Iterator[None]:
        outer, self._placed = self._placed, origin
        try:
            yield
        finally:
            self._placed = outer

    def origin(self) -> Origin:
        if self._placed is not None:
            return self._placed
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not is_user_file(frame.f_code.co_filename):
            frame = frame.f_back
        line = frame and (frame.f_code.co_filename, frame.f_lineno)
        if (key := (line, self.module)) not in self._origins:
            self._origins[key] = Origin(line and location(*line), *self.module)
        return self._origins[key]

    def call(
        self,
        target: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        forms: list[Form],
        *,
        unpacks: bool = False,
        sized_by_data: bool = False,
    ) -> list[Value]:
        args, origin = tuple(args), self.origin()
        given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Value)]
        if sized_by_data or any(value.form.trials is not None for value in given):
            if self.open:
                self.on_variation()
            try:
                forms = self._shapes.infer(target, args, kwargs, forms, sized_by_data)
            except FrozenSize as frozen:
                if self.open and unpacks and any(value.form.by_data for value in given):
                    # Python can count the results, whether or not it uses them.
                    escape = Escape.here("size", "the number of its pieces", running_frames())
                    self.open[-1].escapes.append(replace(escape, is_inside=True))
                return [self.refused(form, *self._explain(*frozen.args), given) for form in forms]
        call = Call(target, args, kwargs, tuple(forms), unpacks, given, self.open[-1] if self.open else None)
        source = _latest(given)
        return [Result(form, origin, source, call=call, index=index) for index, form in enumerate(forms)]

    def op(self, target: str, *args: Any, like: Value, shape: Sequence[int] | None = None, **kwargs: Any) -> Value:
        """One result, with the dtype of `like` and by default its shape."""
        form = Form(like.form.dtype, like.form.shape if shape is None else tuple(shape))
        return self.call(f"aten.{target}", args, kwargs, [form])[0]

    def refused(self, form: Form, message: str, hint: str, given: Sequence[Value] = ()) -> Value:
        origin = self.origin()
        problem = next((each.problem for each in given if isinstance(each, Refused)), None)
        source = _latest(given) or self.tick_of()
        return Refused(form, origin, source, problem=problem or Diagnostic(message, origin.where, hint))

    def literal(self, data: torch.Tensor) -> Value:
        return Constant(Form.of(data), self.origin(), data=data)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        """As a tensor of this dtype, even if it is a size."""
        if value.form.number is not None:
            value = self.call("aten.scalar_tensor.default", [value], {"dtype": torch.int64}, [Form(torch.int64, ())])[0]
        if value.form.dtype == dtype:
            return value
        return self.call("aten.to.dtype", [value, dtype], {}, [Form(dtype, value.form.shape)])[0]

    def number(self, value: Value, plain: Any) -> Value:
        """A 0-d tensor as a Python number, for an argument that takes nothing else."""
        if value.form.number is not None:
            return value
        form = Form(value.form.dtype, (), DATA_SIZES, by_data=True, number=plain)
        call = Call("aten.item.default", (value,), {}, (form,), False, [value], self.open[-1] if self.open else None)
        return Result(form, self.origin(), value.source, call=call)

    def size(self, value: Value, axis: int) -> Size:
        if (trials := value.form.sizes_of(axis)) is None:
            return value.form.shape[axis]
        form = Form(torch.int64, (), trials, value.form.by_data, value.form.shape[axis])
        call = Call("aten.sym_size.int", (value, axis), {}, (form,), False, [value], self.tick_of(value))
        return Result(form, self.origin(), value.source, call=call)

    def sizes(self, value: Value) -> list[Size]:
        return [self.size(value, axis) for axis in range(len(value.form.shape))]

    def arithmetic(self, name: str, plain: int, *sizes: Size) -> Value:
        return self.call(f"operator.{name}", sizes, {}, [Form(torch.int64, (), number=plain)])[0]

    def count(self, sizes: Sequence[Size]) -> Size:
        total: Size = math.prod(size for size in sizes if isinstance(size, int))
        for size in sizes:
            if isinstance(size, Value):
                total = size if total == 1 else self.arithmetic("mul", traced(size) * traced(total), size, total)
        return total

    def reshape(self, value: Value, sizes: Sequence[Size]) -> Value:
        if value.form.trials is None and tuple(sizes) == value.form.shape:
            return value
        return self.op("reshape.default", value, list(sizes), like=value, shape=[*map(traced, sizes)])

    def flatten(self, value: Value) -> Value:
        if len(value.form.shape) == 1:
            return value
        return self.op("reshape.default", value, [-1], like=value, shape=[math.prod(value.form.shape)])

    def expand(self, value: Value, sizes: Sequence[Size]) -> Value:
        shape = tuple(map(traced, sizes))
        if shape == value.form.shape and value.form.trials is None and all(isinstance(size, int) for size in sizes):
            return value
        return self.op("expand.default", value, list(sizes), like=value, shape=shape)

    def full(self, sizes: Sequence[Size], fill: Any, dtype: torch.dtype) -> Value:
        if isinstance(fill, Value):
            return self.expand(self.cast(fill, dtype), sizes)
        fill = float(fill) if dtype.is_floating_point else int(bool(fill) if dtype == torch.bool else fill)
        form = Form(dtype, tuple(map(traced, sizes)))
        return self.call("aten.full.default", [list(sizes), fill], {"dtype": dtype}, [form])[0]

    def _explain(self, trial: int, how: str) -> tuple[str, str]:
        tick = self.tick_of()
        axes = self.axes.get(tick.node, {}) if tick else {}
        sizes = ", ".join(f"{name}={axis.sizes[trial]}" for name, axis in axes.items()) or "other data"
        hint = "take the size from a tensor's `shape`, or use -1, in place of a fixed number"
        if trial == SMALLEST and axes:
            hint += "; if the axis is never this small, raise its `min` in `dynamic_axes`"
        return f"this line freezes a size that varies: with {sizes}, {how}", hint


def traced(size: Size) -> int:
    return size if isinstance(size, int) else size.form.number or 0


def _latest(values: Sequence[Value]) -> NodeTick | None:
    latest = None
    for value in values:
        if (tick := value.source) is not None and tick is not latest and (latest is None or _later(tick, latest)):
            latest = tick
    return latest


def _later(tick: NodeTick, other: NodeTick) -> bool:
    return (tick.phase == Phase.OPEN, tick.serial) > (other.phase == Phase.OPEN, other.serial)
