"""What addresses cannot tell at the boundary of a node: which name read an input, and what came from Python."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from leapp_build.errors import Location
from leapp_build.trace.recorder.canonical import CASTS
from leapp_build.trace.recorder.escapes import Exit
from leapp_build.trace.recorder.layout import storage_of
from leapp_build.trace.recorder.operators import Operator
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Value
from leapp_build.trees import leaves


class Between:
    """What has happened since the last node closed."""

    def __init__(self) -> None:
        self.exits: dict[Exit, Value] = {}
        self._from_python: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def notice(self, operator: Operator, named: dict[str, Any], result: Any) -> None:
        if self.exits and (operator.name == "lift_fresh" or any(map(self.may_carry, leaves(named)))):
            storages = [storage_of(each) for each in leaves(result) if isinstance(each, torch.Tensor)]
            self._from_python.update(each for each in storages if each is not None)

    def may_carry(self, tensor: Any) -> bool:
        """Whether it was made of Python's numbers after a node's value had become one."""
        return isinstance(tensor, torch.Tensor) and storage_of(tensor) in self._from_python

    def forgive(self, value: Value) -> None:
        """The user vouches for a copy of this value."""
        self.exits = {each: left for each, left in self.exits.items() if each.kind == "branch" or left is not value}


@dataclass(eq=False)
class Twin:
    """An input, which the node can read as what `input_tensors` returned or under an older name."""

    returned: torch.Tensor
    older: Sequence[torch.Tensor]
    is_used: bool = False
    bypasses: dict[Location | None, bool] = field(default_factory=dict)
    """The lines that use an older name, and whether each makes a copy, which leaves no operation in the graph."""


class Twins:
    def __init__(self) -> None:
        self._by_id: dict[int, Twin] = {}

    def add(self, twin: Twin) -> None:
        self._by_id |= {id(each): twin for each in (twin.returned, *twin.older)}

    def remove(self, twin: Twin) -> None:
        for each in (twin.returned, *twin.older):
            self._by_id.pop(id(each), None)

    def notice(self, operator: Operator, named: dict[str, Any], tape: Tape) -> None:
        for each in leaves(named) if self._by_id else ():
            if (twin := self._by_id.get(id(each))) is None:
                continue
            if each is twin.returned:
                twin.is_used = True
            elif not (operator.name.startswith("new_") or operator.name.endswith(("_like", "_as"))):
                where = tape.origin().where
                twin.bypasses[where] = twin.bypasses.get(where, False) or operator.name in CASTS
