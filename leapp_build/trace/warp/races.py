"""Finds an element that one thread writes and another touches. Without one, the order of the threads cannot matter."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Location
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.warp.references import Reference
from leapp_build.trace.warp.values import Untranslatable

_HINT = "give each thread its own element, write to a second array, or sum with `wp.atomic_add`"


@dataclass(frozen=True, eq=False)
class Access:
    reference: Reference
    threads: Any
    """Whether each thread may make it."""
    effect: Hashable
    """Accesses with the same effect, such as `read` or `add`, may come in any order. None is a plain write."""
    where: Location | None


def collides(access: Access) -> bool:
    return _clash([access]) is not None


def check(accesses: Sequence[Access]) -> None:
    with without_modes():
        spans = [Layout.of(each.reference.tensor)[:2] for each in accesses]
    written = {span for span, each in zip(spans, accesses, strict=True) if each.effect != "read"}
    for low, high in sorted(written):
        near = [each for (start, end), each in zip(spans, accesses, strict=True) if start < high and low < end]
        if _clash(near) and (pair := _clash([replace(each, reference=each.reference.settled()) for each in near])):
            raise race(*pair)


def race(write: Access, other: Access) -> Untranslatable:
    verb = "read" if other.effect == "read" else "write"
    line = f" on line {other.where.line}" if other.where and other.where != write.where else ""
    is_certain = write.reference.is_static and other.reference.is_static
    does = f"{verb}s" if is_certain else f"may {verb}, as an index varies from tick to tick"
    message = f"threads race: one writes an element of `{write.reference.name}` that another {does}{line}"
    return Untranslatable(message, _HINT, write.where)


def _clash(accesses: Sequence[Access]) -> tuple[Access, Access] | None:
    """A write, and an access by another thread that does not commute with it."""
    if accesses[0].threads.size == 1:
        return None
    effects: dict[Hashable, int] = {None: 0}
    columns = []
    for number, each in enumerate(accesses):
        rows = each.reference.addresses(each.threads.shape)[each.threads]
        effect = effects.setdefault(each.effect, len(effects))
        columns.append(np.stack(np.broadcast_arrays(rows, np.flatnonzero(each.threads)[:, None], effect, number)))
    table = np.concatenate([each.reshape(4, -1) for each in columns], axis=1)
    if not table.size:
        return None
    address, thread, effect_of, access = table[:, np.argsort(table[0], kind="stable")]
    starts = np.flatnonzero(np.diff(address, prepend=-1))

    def differs(column: Any) -> Any:
        return np.minimum.reduceat(column, starts) != np.maximum.reduceat(column, starts)

    if not (bad := differs(thread) & (differs(effect_of) | (effect_of[starts] == 0))).any():
        return None
    rows = np.flatnonzero(address == address[starts[bad.argmax()]])
    return next(
        (accesses[access[first]], accesses[access[second]])
        for first in rows
        for second in rows
        if accesses[access[first]].effect != "read"
        and thread[first] != thread[second]
        and (effect_of[first] != effect_of[second] or not effect_of[first])
    )
