"""Writes the loops of one node.

The loops of one line of the user's code form a section, which becomes a C function with a `restrict` pointer for each
buffer that it touches, weights aside. The node's own function calls the sections, and holds the conditionals.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from leapp_build.codegen.c.tensor import Buffer, Index, Tensor, View, with_item
from leapp_build.codegen.c.unit import Helper, Unit, check_fits
from leapp_build.codegen.text import C_TYPES, literal, word
from leapp_build.ir.tensors import Array

Operand = Tensor | float
_LONGEST_FORMULA = 160
_SECTION_LINES, _SECTION_BUFFERS, _SECTION_ELEMENTS = 120, 16, 2048
"""A section ends past any of these. Its buffers cannot share memory, and compilers slow down on long functions."""


@dataclass(frozen=True)
class Label:
    name: str
    """For the function."""
    remark: str = ""
    """For the comment above it."""


@dataclass(eq=False)
class Section:
    label: Label
    name: str = ""
    lines: list[str] = field(default_factory=list)
    buffers: dict[Buffer, bool] = field(default_factory=dict)
    """Those that it touches, and whether it writes them."""
    can_fail: bool = False

    @property
    def signature(self) -> str:
        pointers = (each.pointer(written, "restrict ") for each, written in self.buffers.items())
        return f"static OUT_OF_LINE {'int' if self.can_fail else 'void'} {self.name}({', '.join(pointers) or 'void'})"


@dataclass(eq=False)
class Branch:
    condition: Tensor
    sides: tuple[list[Section | Branch], list[Section | Branch]]


class Writer:
    def __init__(self, unit: Unit, label: Label) -> None:
        self.unit = unit
        self.body: list[Section | Branch] = []
        self.hint = "t"
        """What to call the next buffers."""
        self._section = Section(label)
        self._depth = self._loops = 0

    def begin(self, label: Label) -> None:
        """Call it between operators."""
        section = self._section
        held = sum(each.size for each in section.buffers if each.home == "scratch")
        full = len(section.lines) > _SECTION_LINES or len(section.buffers) > _SECTION_BUFFERS
        if label != section.label or full or held > _SECTION_ELEMENTS:
            self.end_section()
            self._section.label = label

    def end_section(self) -> None:
        if self._section.lines:
            self._section.name = self.unit.names.claim(f"run_{word(self._section.label.name)}")
            self.body.append(self._section)
        self._section = Section(self._section.label)

    def branch(self, condition: Tensor) -> Branch:
        stored = self.store(condition.reshaped(()))
        self.end_section()
        self.body.append(branch := Branch(stored, ([], [])))
        return branch

    @contextlib.contextmanager
    def inside(self, side: list[Section | Branch]) -> Iterator[None]:
        outer, self.body = self.body, side
        yield
        self.end_section()
        self.body = outer

    def line(self, text: str) -> None:
        self._section.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[list[Index]]:
        """Gives an index for each axis. No size may be 0."""
        outer, indices = self._loops, list[Index]()
        with contextlib.ExitStack() as stack:
            for size in shape:
                name = "ijklmn"[self._loops] if self._loops < 6 else f"i{self._loops}"
                indices.append(0 if size == 1 else name)
                if size != 1:
                    stack.enter_context(self.block(f"for (int {name} = 0; {name} < {size}; {name}++)"))
                    self._loops += 1
            yield indices
        self._loops = outer

    def read(self, element: Tensor) -> str:
        """The C expression of a tensor without axes."""
        assert not element.shape
        texts = []
        for view in element.views:
            if view.buffer.data is None or view.terms:
                texts.append(f"{self._touch(view.buffer)}[{view.position()}]")
            else:
                texts.append(literal(view.buffer.data[view.offset], view.buffer.dtype))
        return element.formula.format(*texts)

    def place(self, element: Tensor) -> str:
        """Where to write a tensor without axes."""
        assert element.is_stored and not element.shape
        return f"{self._touch(element.views[0].buffer, written=True)}[{element.views[0].position()}]"

    def address(self, tensor: Tensor, written: bool = False) -> str:
        assert tensor.is_stored
        view = tensor.views[0]
        return f"{self._touch(view.buffer, written)} + {view.position()}".removesuffix(" + 0")

    def _touch(self, buffer: Buffer, written: bool = False) -> str:
        if buffer.home == "weights":
            self.unit.keep(buffer)
        else:
            self._section.buffers[buffer] = written or self._section.buffers.get(buffer, False)
        return buffer.name

    def number(self, value: float | Array, dtype: str) -> Tensor:
        return self.unit.constant(np.array(value, dtype))

    def new(self, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        """In scratch memory, with its axes laid out in `order`."""
        check_fits(dtype, math.prod(shape))
        buffer = Buffer(self.unit.variable(self.hint), dtype, math.prod(shape), "scratch")
        axes = list(range(len(shape)) if order is None else order)
        return Tensor.over(buffer, [shape[axis] for axis in axes]).transposed([*map(axes.index, range(len(axes)))])

    def assign(self, target: Tensor, source: Operand, order: Sequence[int] | None = None) -> Tensor:
        """`order` nests the loops. A target that is broadcast is written many times, which is how reductions work."""
        value = (source if isinstance(source, Tensor) else self.number(source, target.dtype)).broadcast(target.shape)
        assert value.dtype == target.dtype, f"{value.dtype} is written to {target.dtype}"
        if not target.size:
            return target
        axes = target.memory_order() if order is None else order
        left, right = _fewest_axes(target.transposed(axes), value.transposed(axes))
        with self.loops(left.shape) as at:
            place, text = self.place(left[at]), self.read(right[at])
            self.line(f"{place} = {text[1:-1] if right.formula[0] == '(' else text};")
        return target

    def copy(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        return self.assign(self.new(tensor.dtype, tensor.shape, order), tensor)

    def store(self, tensor: Tensor) -> Tensor:
        """Computes a formula, for values that will be read more than once."""
        return tensor if tensor.is_stored else self.copy(tensor, tensor.memory_order())

    def dense(self, tensor: Tensor) -> Tensor:
        """Stored row by row, with no gaps."""
        flat = tensor.viewed([tensor.size]) if tensor.is_stored else None
        if flat is not None and (flat.size < 2 or flat.views[0].strides == (1,)):
            return tensor
        known = tensor.known
        return self.copy(tensor) if known is None else self.unit.constant(known, tensor.views[0].buffer.name)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        viewed = tensor.viewed(shape)
        return self.dense(tensor).reshaped(shape) if viewed is None else viewed

    def combine(self, formula: Callable[..., str], dtype: str, *operands: Tensor) -> Tensor:
        """An elementwise formula over operands that broadcast."""
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        texts, views = list[str](), list[View]()
        for each in operands:
            if each.size < math.prod(shape) or len(each.formula) > _LONGEST_FORMULA:
                each = self.store(each)
            texts.append(each.formula.format(*(f"{{{len(views) + at}}}" for at in range(len(each.views)))))
            views += each.broadcast(shape).views
        return Tensor(dtype, shape, tuple(views), formula(*texts))

    def call(self, name: str, body: str, dtype: str, *operands: Tensor) -> Tensor:
        """Applies a helper function, which is `body` in terms of a, b and c."""
        dtypes = dict.fromkeys(each.dtype for each in operands)
        name = "_".join([name, *map(short_name, dtypes)])
        helper = Helper(C_TYPES[dtype], tuple(C_TYPES[each.dtype] for each in operands), body)
        known = self.unit.helpers.setdefault(name, helper)
        assert known == helper, f"{name} means two things"

        def applied(*texts: str) -> str:
            return f"{name}({', '.join(text[1:-1] if text[0] == '(' else text for text in texts)})"

        return self.combine(applied, dtype, *operands)

    def fail_if(self, condition: Tensor, code: str) -> None:
        """Ends the tick with a code of the header if any element holds."""
        if condition.size:
            (flat,) = _fewest_axes(condition)
            with self.loops(flat.shape) as at:
                self.line(f"if ({self.read(flat[at])}) return {self.unit.prefix.upper()}_{code};")
            self._section.can_fail = True


def short_name(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")


def _fewest_axes(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The same elements in the same order, with neighbouring axes merged where every view allows it."""
    shape = tuple(size for size in tensors[0].shape if size != 1)
    whole = replace(tensors[0], views=tuple(view for each in tensors for view in each.views))
    for axis in reversed(range(len(shape) - 1)):
        merged = with_item(with_item(shape, axis + 1), axis, shape[axis] * shape[axis + 1])
        if whole.viewed(merged) is not None:
            shape = merged
    return tuple(each.reshaped(shape) for each in tensors)
