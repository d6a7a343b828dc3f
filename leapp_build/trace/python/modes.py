"""What describes the state between two ticks.

A *mode* is one structure that the changed slots can have: which Enum, which text, unset or not, how long. A *register*
is a number or a tensor in them that varies.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from leapp_build.trace.python.choices import OneOf
from leapp_build.trace.python.conditions import Condition
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.leaves import Kind, Leaf
from leapp_build.trace.python.outline import Address, Position
from leapp_build.trace.recorder.values import Input, Value


def column_of(address: Address) -> tuple[Address, int | None]:
    """The items of a list share one register, in which each has a row."""
    for depth, key in enumerate(address):
        if type(key) is Position:
            return (*address[:depth], ..., *address[depth + 1 :]), int(key)
    return address, None


@dataclass(eq=False)
class Register:
    address: Address
    kind: Kind
    value: Input
    rows: int | None = None


@dataclass(eq=False)
class Mode:
    snapshot: Snapshot
    parts: dict[Address, Any]
    """A Leaf for each register and each constant tensor, and the structure for all else."""
    choices: dict[Address, OneOf]
    next_hook: int
    """The number that torch gives the next hook, which must not depend on how many runs came before."""


@dataclass(eq=False)
class Transition:
    """One path through a tick."""

    mode: int
    condition: Condition
    following: int
    results: dict[str, Value]
    leaves: dict[Address, Leaf]
    memory: dict[int, Value]
