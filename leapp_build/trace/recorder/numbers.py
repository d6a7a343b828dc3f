"""Python numbers that stay in the graph: what `.item()` gives, and sizes that vary.

They are not subclasses of `int` or `float`, which C code would read without our knowing.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.frames import is_user_file, stack
from leapp_build.trace.recorder.canonical import value_of
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.shapes import SMALLEST, TRIALS
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Form, Symbol, Value
from leapp_build.trees import map_leaves

PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_ON_SIZES = ("add", "sub", "mul", "floordiv", "mod")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_TARGETS = {name: f"{name}.Tensor" for name in ("add", "sub", "mul", *_COMPARISONS)}
_TARGETS |= {"truediv": "div.Tensor", "mod": "remainder.Tensor", "floordiv": "div.Tensor_mode"}
_TARGETS |= {"pow": "pow.Tensor_Tensor", "and": "bitwise_and.Tensor", "or": "bitwise_or.Tensor"}
_TARGETS |= {"xor": "bitwise_xor.Tensor", "lshift": "bitwise_left_shift.Tensor", "rshift": "bitwise_right_shift.Tensor"}


class TracedNumber:
    __array_priority__ = 100.0

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol
        self.asked: list[tuple[tuple[int, int], list[Escape], list[Escape]]] = []
        """For each call of `__index__`: the instruction, its tick's escapes, and those that the call added."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.symbol.plain)

    @property
    def tensor(self) -> torch.Tensor:
        with without_modes():
            tensor = torch.tensor(self.symbol.plain, dtype=PYTHON_DTYPES[type(self.symbol.plain)])
            if (recorder := Recorder.current()) and recorder.tape.open:
                recorder.memory.write(tensor, recorder.tape.cast(value_of(recorder.tape, self.symbol), tensor.dtype))
        return tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(TracedNumber, lambda each: each.leave("a torch function"), (args, kwargs or {}))
        return function(*args, **kwargs)

    def leave(self, how: str) -> Any:
        if not ((recorder := Recorder.current()) and recorder.tape.open):
            return self.symbol.plain
        with without_modes():
            value = value_of(recorder.tape, self.symbol)
            return recorder.known(value, self.symbol.plain, "escape" if value.form.number is None else "size", how)

    def __index__(self) -> int:
        plain = operator.index(self.symbol.plain)
        if (recorder := Recorder.current()) and recorder.tape.open:
            escapes = recorder.tape.open[-1].escapes
            before = len(escapes)
            plain = int(self.leave("its use as a Python integer"))
            self.asked.append((_instruction(), escapes, escapes[before:]))
        return plain

    def reached_torch(self) -> None:
        """torch's parser tries `__index__` on an argument just before it hands the call over. That froze nothing."""
        while self.asked and self.asked[-1][0] == _instruction():
            _, escapes, added = self.asked.pop()
            for each in added:
                del escapes[next(index for index in reversed(range(len(escapes))) if escapes[index] is each)]
        self.asked.clear()

    def __bool__(self) -> bool:
        if type(plain := self.symbol.plain) is not bool:
            return bool(_binary("ne", self, 0))
        if not ((recorder := Recorder.current()) and recorder.tape.open):
            return plain
        with without_modes():
            return recorder.branch(value_of(recorder.tape, self.symbol), plain)

    def __float__(self) -> float:
        return float(self.leave("`float()` or `math`"))

    def __int__(self) -> int:
        return int(self.leave("`int()`"))

    def __hash__(self) -> int:
        return hash(self.leave("its use as a key"))

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._shown(), spec)

    def _shown(self) -> Any:
        if recorder := Recorder.current():
            recorder.shown()
        return self.symbol.plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.symbol.plain), (self.leave("pickling"),)

    def __deepcopy__(self, memo: Any) -> TracedNumber:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.symbol.plain, name):
            raise AttributeError(name)
        return getattr(self.leave(f"`.{name}`"), name)

    def __neg__(self) -> Any:
        return self._of_its_type(_binary("mul", self, -1))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self._of_its_type(self._unary("abs", abs))

    def __floor__(self) -> Any:
        return self._unary("floor", math.floor)

    def __ceil__(self) -> Any:
        return self._unary("ceil", math.ceil)

    def __trunc__(self) -> Any:
        return self._unary("trunc", math.trunc)

    def __invert__(self) -> Any:
        return _binary("sub", -1, self)

    def __divmod__(self, other: Any) -> Any:
        return _binary("floordiv", self, other), _binary("mod", self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _binary("floordiv", other, self), _binary("mod", other, self)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            return round(self.leave("`round` with digits"), digits)
        return self._unary("round", round)

    def _of_its_type(self, result: Any) -> Any:
        recorder = Recorder.current() if type(result) is TracedNumber else None
        if recorder and self.symbol.value in recorder.tape.float32_numbers:
            recorder.tape.float32_numbers.add(result.symbol.value)
        return result

    def _unary(self, name: str, compute: Callable[[Any], Any]) -> Any:
        if not ((recorder := Recorder.current()) and recorder.tape.open):
            return compute(self.symbol.plain)
        if name != "abs" and type(self.symbol.plain) is not float:
            return _binary("add", self, 0)
        if name != "abs":
            recorder.may_fault(ValueError, OverflowError)
        tape, plain = recorder.tape, recorder.attempt(lambda each: compute(plain_of(each)), self)
        with without_modes():
            value = tape.cast(
                value_of(tape, self.symbol), torch.float64 if name != "abs" else PYTHON_DTYPES[type(plain)]
            )
            return number(
                recorder, plain, tape.cast(tape.op(f"{name}.default", value, like=value), PYTHON_DTYPES[type(plain)])
            )


class TracedSize(tuple[Any, ...]):
    """A `torch.Size` with traced numbers in it."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return TracedSize(found) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> TracedSize:
        return TracedSize((*self, *other))

    def __radd__(self, other: Any) -> TracedSize:
        return TracedSize((*other, *self))

    def numel(self) -> Any:
        return math.prod(self)


def number(recorder: Recorder, plain: Any, value: Value | int) -> Any:
    if isinstance(value, int) or type(plain) not in PYTHON_DTYPES:
        return plain
    symbol = Symbol(plain, value)
    if type(plain) is int:
        recorder.tape.on_variation()
    recorder.tape.open[-1].keepers[symbol] = None
    return TracedNumber(symbol)


def _instruction() -> tuple[int, int]:
    frame = next(stack())
    return id(frame), frame.f_lasti


def plain_of(value: Any) -> Any:
    return value.symbol.plain if type(value) is TracedNumber else value


def _binary(name: str, left: Any, right: Any) -> Any:
    compute: Callable[[Any, Any], Any] = getattr(operator, f"__{name}__")
    other = right if type(left) is TracedNumber else left
    if isinstance(other, list | tuple | str):
        return compute(*map_leaves(TracedNumber, lambda each: each.leave("repeating a sequence"), (left, right)))
    is_numpys = type(other).__module__ == "numpy"
    if hasattr(type(other), "__array_ufunc__") or (is_numpys and not _is_like_pythons(other)):
        return _with_array(compute, left, right)
    if type(other) is not TracedNumber and not isinstance(other, numbers.Real):
        return NotImplemented
    if not ((recorder := Recorder.current()) and recorder.tape.open):
        return compute(plain_of(left), plain_of(right))
    if name == "pow" or (name in ("truediv", "floordiv", "mod") and type(right) is TracedNumber):
        recorder.may_fault(OverflowError, ZeroDivisionError)
    if name == "pow" and _is_traced_integer(right) and isinstance(left, int):
        if right < 0:  # Only then does Python give a float.
            return _binary(name, left * 1.0, right)
        right = abs(right)  # The data on this path need not be its own.
    plain = recorder.attempt(lambda sides: _real(compute(*map(plain_of, sides)), recorder), (left, right))
    if type(plain).__module__ == "numpy":
        plain = plain.item()
    if type(plain) not in PYTHON_DTYPES:
        return compute(*map_leaves(TracedNumber, lambda each: each.leave("a complex number"), (left, right)))
    tape = recorder.tape
    with without_modes():
        sides = [value_of(tape, each.symbol) if type(each) is TracedNumber else each for each in (left, right)]
        if all(side.form.number is not None if isinstance(side, Value) else type(side) is int for side in sides):
            if name in _ON_SIZES:
                return number(recorder, plain, tape.arithmetic(name, plain, *sides))
            if name in _COMPARISONS and _is_settled(compute, plain, sides):
                return plain
        floats = any(isinstance(each, float) or not isinstance(each, numbers.Integral) for each in (left, right))
        dtype = (torch.float64 if floats else torch.int64) if name in _COMPARISONS else PYTHON_DTYPES[type(plain)]
        operands = [tape.full([], side, dtype) for side in sides]
        if name in _COMPARISONS and not is_numpys and not tape.float32_numbers.isdisjoint(operands):
            operands = _as_compared(tape, operands[0], operands[1], None if type(other) is TracedNumber else other)
        options = {"rounding_mode": "floor"} if name == "floordiv" else {}
        (value,) = tape.call(f"aten.{_TARGETS[name]}", operands, options, [Form(PYTHON_DTYPES[type(plain)], ())])
        return number(recorder, plain, value)


def _is_like_pythons(scalar: Any) -> bool:
    return isinstance(scalar, numbers.Real) and getattr(scalar, "itemsize", 8) == 8


def _as_compared(tape: Tape, left: Value, right: Value, constant: Any) -> list[Value]:
    """A float32 equals each Python number that rounds to it, as one that was clipped to 0.7 equals 0.7."""
    if constant is not None and torch.tensor(float(constant), dtype=torch.float32).item() == constant:
        return [left, right]

    def compared(own: Value, other: Value) -> Value:
        if own not in tape.float32_numbers:
            return own
        rounded = tape.cast(tape.cast(other, torch.float32), torch.float64)
        (is_equal,) = tape.call("aten.eq.Tensor", [own, rounded], {}, [Form(torch.bool, ())])
        return tape.op("where.self", is_equal, other, own, like=own)

    return [left := compared(left, right), compared(right, left)]


def _is_traced_integer(value: Any) -> bool:
    """Other than a size."""
    if type(value) is not TracedNumber or type(value.symbol.plain) is not int:
        return False
    return value.symbol.value is None or value.symbol.value.form.number is None


def _real(result: Any, recorder: Recorder) -> Any:
    """On a path that the tick did not take, a root may meet a negative number that the path's test rules out."""
    if recorder.paths is not None and (type(result) is complex or (type(result) is int and result.bit_length() > 63)):
        raise ArithmeticError
    return result


def _with_array(compute: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    import numpy as np

    names = {"__sub__": "subtract", "__mul__": "multiply", "__truediv__": "divide", "__floordiv__": "floor_divide"}
    names |= {"__pow__": "power", "__lt__": "less", "__le__": "less_equal", "__gt__": "greater", "__eq__": "equal"}
    names |= {"__ge__": "greater_equal", "__ne__": "not_equal", "__add__": "add", "__mod__": "remainder"}
    names |= {"__lshift__": "left_shift", "__rshift__": "right_shift"}
    key = f"__{compute.__name__.strip('_')}__"
    return getattr(np, names.get(key, f"bitwise_{key.strip('_')}"))(left, right)


def _is_settled(compare: Callable[[Any, Any], Any], plain: bool, sides: list[Any]) -> bool:
    """Whether a comparison of sizes comes out the same at every size."""
    forms = [side.form for side in sides if isinstance(side, Value)]
    if any(form.by_data or form.trials is None for form in forms):
        return False
    trials = [side.form.trials if isinstance(side, Value) else (side,) * TRIALS for side in sides]
    differing = {
        trial for trial, pair in enumerate(zip(*trials, strict=True)) if None not in pair and compare(*pair) != plain
    }
    if is_user_file(next(stack()).f_code.co_filename):
        # Only small sizes were tried, so `n < 1000` can hold at all of them and still fail on the robot.
        beyond = any(
            type(side) is int and side >= max(filter(None, forms[0].trials or ()), default=0) for side in sides
        )
        return not differing and not beyond
    return differing <= {SMALLEST}  # Libraries have short cuts for one element; validation runs that size too.


def _in_place(number: TracedNumber, other: Any) -> Any:
    if (recorder := Recorder.current()) and recorder.paths is not None:
        recorder.paths.before_in_place(number)
    return NotImplemented


def _define(name: str) -> None:
    setattr(TracedNumber, f"__{name}__", lambda self, other: _binary(name, self, other))
    if name not in _COMPARISONS:
        setattr(TracedNumber, f"__r{name}__", lambda self, other: _binary(name, other, self))
        setattr(TracedNumber, f"__i{name}__", _in_place)


for _name in _TARGETS:
    _define(_name)
