"""Puts a tensor together from elements of other values: by slices and one `cat` where that is short, else by index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from leapp_build.ir.tensors import Array
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Shape, Value

_SPARE_RUNS = 4


def assemble(tape: Tape, pieces: Sequence[Value], owners: Array, positions: Array, shape: Shape) -> Value:
    """Flat element `i` of the result is flat element `positions[i]` of `pieces[owners[i]]`."""
    counts = np.array([math.prod(piece.form.shape) for piece in pieces])
    rows = _rows(counts, owners, positions, shape)
    lead = [rows] if rows > 1 else []
    owners, positions, widths = owners[: len(owners) // rows], positions[: len(owners) // rows], counts // rows
    flat = [tape.reshape(piece, [*lead, int(width)]) for piece, width in zip(pieces, widths, strict=True)]

    def join(parts: list[Value]) -> Value:
        width = sum(part.form.shape[-1] for part in parts)
        return tape.op("cat.default", parts, len(lead), like=parts[0], shape=[*lead, width]) if parts[1:] else parts[0]

    def cut(piece: Value, start: int, length: int) -> Value:
        if length == piece.form.shape[-1]:
            return piece
        return tape.op("slice.Tensor", piece, len(lead), start, start + length, like=piece, shape=[*lead, length])

    starts = np.flatnonzero(np.r_[True, (np.diff(owners) != 0) | (np.diff(positions) != 1)])
    if len(starts) <= 2 * len(pieces) + _SPARE_RUNS:
        runs = zip(starts, np.diff(np.r_[starts, len(owners)]), strict=True)
        whole = join([cut(flat[owners[start]], int(positions[start]), int(length)) for start, length in runs])
    else:
        index = tape.literal(torch.tensor((np.cumsum(widths) - widths)[owners] + positions))
        whole = tape.op("index_select.default", join(flat), len(lead), index, like=flat[0], shape=[*lead, len(owners)])
    return tape.reshape(whole, shape)


def _rows(counts: Array, owners: Array, positions: Array, shape: Shape) -> int:
    """The most rows, such as a batch's, that each take the same columns from their own row of each piece."""
    for axis in reversed(range(1, len(shape))):
        rows = math.prod(shape[:axis])
        if rows == 1 or (counts % rows).any():
            continue
        by_row = owners.reshape(rows, -1)
        widths = (counts // rows)[by_row[0]]
        columns = positions.reshape(rows, -1) - np.arange(rows)[:, None] * widths
        if (by_row == by_row[0]).all() and (columns == columns[0]).all() and (columns[0] < widths).all():
            return rows
    return 1
