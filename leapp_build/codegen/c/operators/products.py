"""Matrix products. In float32 they call the two kernels of products.c.j2, which convolutions and recurrences share."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply, convert
from leapp_build.codegen.c.operators.layout import padded
from leapp_build.codegen.c.operators.reductions import reduce
from leapp_build.codegen.c.operators.registry import operator, require
from leapp_build.codegen.c.tensor import Tensor, with_item
from leapp_build.codegen.c.writer import Writer

LANES = 16
"""Columns are padded to a multiple of the widest vector, so that one layout suits every processor."""
FEWEST_COLUMNS = 4
"""With fewer, most of the kernels' work and of the padded weights would be waste."""
_WIDEST_PANEL = 64
"""Eight vectors of AVX. Were it wider, the kernel would read each row in two passes, which is slower from the cache."""
_LARGEST_DETERMINANT = 6


def product(p: Writer, x: Tensor, w: Tensor, bias: Tensor | None = None, into: Tensor | None = None) -> Tensor:
    """Sums over the last axes of `x` and all but the last of `w`. `into` is a result of `new_product`."""
    rows, depth, columns = x.shape[: x.rank - w.rank + 1], w.shape[:-1], w.shape[-1]
    require(x.shape == (*rows, *depth) and x.dtype == w.dtype, "its inputs do not fit together")
    if x.dtype != "float32" or columns < FEWEST_COLUMNS or not x.size:
        terms = apply(p, "mul", x.reshaped([*x.shape, 1]), w)
        result = reduce(p, "add", terms, range(len(rows), x.rank)).reshaped([*rows, columns])
        result = result if bias is None else apply(p, "add", result, bias)
        return result if into is None else p.assign(into, result)

    result = into or new_product(p, x.dtype, [*rows, columns])
    order = [axis - len(rows) for axis in x.memory_order() if axis >= len(rows)]
    x, w = (
        p.store(x.transposed([*range(len(rows)), *(len(rows) + at for at in order)])),
        w.transposed([*order, w.rank - 1]),
    )
    count, length, padding = math.prod(rows), math.prod(depth), -columns % LANES
    starts = None if bias is None else _padded_rows(p, bias.broadcast([columns]), padding)
    if count == 1:
        operand = p.address(p.dense(x))
    else:
        row_places, term_places = _places(p, x, range(len(rows))), _places(p, x, range(len(rows), x.rank))
        operand = f"{p.address(x)}, {p.address(row_places)}, {count}, {p.address(term_places)}"
    known, kernel = w.known, "matvec" if count == 1 else "matmul"
    matrix = _padded_rows(p, p.reshape(w, [length, columns]), padding) if known is None else None
    for first, panels, width in _panels(columns + padding, _WIDEST_PANEL):
        if known is not None:
            # Each panel lies in memory in the order in which the kernel reads it.
            part = np.pad(known.reshape(length, columns), [(0, 0), (0, padding)])[:, first : first + panels * width]
            packed = p.unit.constant(part.reshape(length, panels, width).swapaxes(0, 1), w.views[0].buffer.name)
        else:
            assert matrix is not None
            packed = matrix.sliced(1, first, panels * width).reshaped([length, panels, width]).moved(1, 0)
        p.unit.widths[kernel].add(width)
        with p.loops([panels]) as at:
            column = f" + {first}" * bool(first) + f" + {width} * {at[0]}" * (panels > 1)
            target = p.address(result, written=True) + column + f", {columns + padding}" * (count > 1)
            weights = f"{p.address(packed[at])}, {width if matrix is None else columns + padding}"
            start = "NULL" if starts is None else p.address(starts) + column
            p.line(f"{kernel}_{width}({target}, {operand}, {length}, {weights}, {start});")
    return result


def new_product(p: Writer, dtype: str, shape: list[int]) -> Tensor:
    """With room after each row for the padding that the kernels write."""
    return p.new(dtype, [*shape[:-1], shape[-1] + -shape[-1] % LANES]).sliced(len(shape) - 1, 0, shape[-1])


def _padded_rows(p: Writer, x: Tensor, padding: int) -> Tensor:
    before, after = [0] * x.rank, [*[0] * (x.rank - 1), padding]
    if (known := x.known) is not None:
        return p.unit.constant(np.pad(known, list(zip(before, after, strict=True))), x.views[0].buffer.name)
    return p.dense(padded(p, x, before, after, 0))


def _places(p: Writer, x: Tensor, axes: range) -> Tensor:
    """How far each element along these axes lies from the first."""
    steps = [np.arange(x.shape[axis]) * x.views[0].strides[axis] for axis in axes]
    return p.unit.constant(functools.reduce(np.add.outer, steps, np.array(0)).astype("int32").reshape(-1), "places")


def _panels(columns: int, width: int) -> Iterator[tuple[int, int, int]]:
    """The first column, the number and the width of each run of panels. Widths are powers of two."""
    first = 0
    while first < columns:
        if count := (columns - first) // width:
            yield first, count, width
        first, width = first + count * width, width // 2


@operator("MatMul")
def matmul(p: Writer, a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return product(p, a, b.reshaped([b.size, 1])).reshaped(a.shape[:-1])
    if b.rank == 2:
        return product(p, a, b)
    if a.rank == 1:
        return matmul(p, a.reshaped([1, a.size]), b).reshaped([*b.shape[:-2], b.shape[-1]])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1:
        return product(p, a, b.reshaped(b.shape[-2:])).reshaped([*batch, a.shape[-2], b.shape[-1]])
    a, b = (p.store(each).broadcast([*batch, *each.shape[-2:]]) for each in (a, b))
    result = new_product(p, a.dtype, [*batch, a.shape[-2], b.shape[-1]])
    if result.size:
        with p.loops(batch) as at:
            product(p, a[at], b[at], into=result[at])
    return result


@operator("Gemm")
def gemm(
    p: Writer,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.is_float or alpha == beta == 1, "it scales integers")
    require(b.rank == 2, "its second input is no matrix")
    a, b = (each.moved(-1, -2) if flipped and each.rank > 1 else each for each, flipped in ((a, transA), (b, transB)))
    if c is not None and c.rank == 1 and alpha == beta == 1:
        return product(p, a, b, c)
    result = apply(p, "mul", product(p, a, b), alpha)
    return result if c is None or not beta else apply(p, "add", result, apply(p, "mul", c, beta))


@operator("Det")
def determinant(p: Writer, x: Tensor) -> Tensor:
    """By cofactors, which suits the small matrices of geometry."""
    require(0 < x.shape[-1] <= _LARGEST_DETERMINANT, f"its matrix has more than {_LARGEST_DETERMINANT} rows")
    # Products of floats are exact in float64, so that little is lost where they nearly cancel.
    entries = p.store(convert(p, x, "float64")).moved(-1, 0).moved(-1, 0)

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Tensor:
        row = len(columns) - 1
        if not row:
            return entries[[0, columns[0]]]
        total = p.number(0, "float64")
        for at, column in enumerate(columns):
            term = apply(p, "mul", entries[[row, column]], minor(with_item(columns, at)))
            total = apply(p, "sub" if (row + at) % 2 else "add", total, term)
        return p.store(total)

    return convert(p, minor(tuple(range(x.shape[-1]))), x.dtype)


@operator("Einsum")
def einsum(p: Writer, *inputs: Tensor, equation: str) -> Tensor:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = list(zip(given.split(","), inputs, strict=True))
    # Digits name the axes of an ellipsis.
    hidden = "0123456789"[: max(x.rank - len(term) + 3 if "..." in term else 0 for term, x in terms)]
    spelled = [(term.replace("...", hidden[len(hidden) - (x.rank - len(term) + 3) :]), x) for term, x in terms]
    letters = re.sub("[^A-Za-z]", "", given)
    kept = (
        wanted.replace("...", hidden)
        if arrow
        else hidden + "".join(sorted(c for c in letters if letters.count(c) == 1))
    )
    axes = list(dict.fromkeys(kept + hidden + letters))

    def aligned(term: str, x: Tensor) -> Tensor:
        sizes = dict(zip(term, x.shape, strict=True))
        return x.restrided(
            [sizes.get(axis, 1) for axis in axes],
            lambda old: [sum(stride for own, stride in zip(term, old, strict=True) if own == axis) for axis in axes],
        )

    whole = functools.reduce(functools.partial(apply, p, "mul"), (aligned(term, x) for term, x in spelled))
    return reduce(p, "add", whole, range(len(kept), len(axes))).reshaped(whole.shape[: len(kept)])
