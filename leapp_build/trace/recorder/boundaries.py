"""Two mistakes at the edge of a node that following memory alone would miss.

A value can pass from one node to the next as Python numbers, and so land in memory that looks unrelated. And an input
can share memory with a tensor that the code holds under another name, so that a read of either looks the same.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from leapp_build.errors import Location
from leapp_build.trace.recorder.canonical import CASTS
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.layout import storage_of
from leapp_build.trace.recorder.operators import Operator
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Value
from leapp_build.trees import leaves


class BetweenNodes:
    """What has happened since the last node closed."""

    def __init__(self) -> None:
        self.escapes: dict[Escape, Value] = {}
        self._from_python: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def notice(self, operator: Operator, named: dict[str, Any], result: Any) -> None:
        if self.escapes and (operator.name == "lift_fresh" or any(map(self.may_carry, leaves(named)))):
            storages = [storage_of(each) for each in leaves(result) if isinstance(each, torch.Tensor)]
            self._from_python.update(each for each in storages if each is not None)

    def may_carry(self, tensor: Any) -> bool:
        """Whether it was built from Python numbers after a node's output became numbers, and so may hold that."""
        return isinstance(tensor, torch.Tensor) and storage_of(tensor) in self._from_python

    def accept_copy(self, value: Value) -> None:
        """`mirror_leapp_tags` named a copy of this value, so its way through Python is accounted for."""
        self.escapes = {each: left for each, left in self.escapes.items() if each.kind == "branch" or left is not value}


@dataclass(eq=False)
class InputAlias:
    """An input, which the node can read as what `input_tensors` returned or under an older name."""

    returned: torch.Tensor
    older: Sequence[torch.Tensor]
    is_used: bool = False
    bypasses: dict[Location | None, bool] = field(default_factory=dict)
    """The lines that use an older name, and whether each makes a copy, which leaves no operation in the graph."""


class InputAliases:
    def __init__(self) -> None:
        self._by_id: dict[int, InputAlias] = {}

    def add(self, alias: InputAlias) -> None:
        self._by_id |= {id(each): alias for each in (alias.returned, *alias.older)}

    def remove(self, alias: InputAlias) -> None:
        for each in (alias.returned, *alias.older):
            self._by_id.pop(id(each), None)

    def notice(self, operator: Operator, named: dict[str, Any], tape: Tape) -> None:
        for each in leaves(named) if self._by_id else ():
            if (alias := self._by_id.get(id(each))) is None:
                continue
            if each is alias.returned:
                alias.is_used = True
            elif not (operator.name.startswith("new_") or operator.name.endswith(("_like", "_as"))):
                where = tape.origin().where
                alias.bypasses[where] = alias.bypasses.get(where, False) or operator.name in CASTS
