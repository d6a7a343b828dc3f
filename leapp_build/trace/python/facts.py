"""What the runs of a tick have shown so far. Each new fact voids the runs that assumed otherwise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from leapp_build.errors import Diagnostic
from leapp_build.ir.tensors import Array
from leapp_build.trace.python import limits
from leapp_build.trace.python.leaves import Kind, Leaf
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.readings import Field, Reading
from leapp_build.trace.python.stops import BadOutput, Refusal
from leapp_build.trace.python.unknown import TracedText, Unknown, refusal_of

NUMERIC = object()
"""The choice that stands for any number or tensor."""


@dataclass
class Facts:
    slots: dict[Address, None] = field(default_factory=dict)
    """Those that a tick changes."""
    varying: set[tuple[Address, Kind]] = field(default_factory=set)
    """The leaves that do not always hold the same."""
    floats: set[Address] = field(default_factory=set)
    """Numbers that are an int at one time and a float at another."""
    float32: set[Address] = field(default_factory=set)
    """Numbers that are a float32 at one time and Python's at another."""
    listed: set[Address] = field(default_factory=set)
    """Integers whose value Python needs to know, so that each value is a mode of its own."""
    listed_flags: set[Address] = field(default_factory=set)
    """The same for flags, where one keeps a container from growing."""
    memory: dict[int, tuple[torch.Tensor, Array]] = field(default_factory=dict)
    """The tensors that a tick writes into, with the addresses that it writes."""
    renewed: set[int | Address] = field(default_factory=set)
    """The objects and slots that the code around the node makes anew for each tick."""
    shared: set[Address] = field(default_factory=set)
    written: set[Address] = field(default_factory=set)
    """Leaves whose memory another slot holds too, and leaves that are written into. One that is both is no copy."""
    unknown: dict[Address, Unknown] = field(default_factory=dict)
    logs: set[Address] = field(default_factory=set)
    """Containers that change their length. Each is first taken for a log, and so for unknown."""
    as_logs: set[Diagnostic] = field(default_factory=set)
    """What an output that depended on one of those would be refused with."""
    local_logs: set[Diagnostic] = field(default_factory=set)
    """The same for lists that a function fills under an `if`, whether or not they are still taken for logs."""
    keyed_logs: set[Diagnostic] = field(default_factory=set)
    guessed_at: set[Diagnostic] = field(default_factory=set)
    """Those of sets and dicts, and those of the values whose truth was guessed."""
    fields: dict[Diagnostic, Field] = field(default_factory=dict)
    """Those of compiled objects, by what an output that depended on each would be refused with."""
    readings: list[Reading] = field(default_factory=list)
    first_excess: Diagnostic | None = None
    """The limit that the state passed before its counters were listed."""
    need_integers: set[Any] = field(default_factory=set)
    """The lines at which Python must know a traced integer."""
    ranges: dict[Address, tuple[float, float]] | None = None
    """What each counter stays within. They are looked for only once Python needs to know one."""
    tails: dict[Address, bool] = field(default_factory=dict)
    """The lists that have grown long, and whether the program may still read only their ends."""
    tail_length: int = 1
    merge_points: set[Any] = field(default_factory=set)
    """The sites within which a path has forked."""
    aliased: set[int] = field(default_factory=set)
    """Containers that one slot held at first, and that a second comes to hold."""
    keep_aliases: set[Any] = field(default_factory=set)
    """The sites and lines whose copies of tensors turned out to be written into."""
    keep_types: set[Any] = field(default_factory=set)
    """The sites, lines and slots whose numbers stay apart by type, since the program asks for it."""
    asks_for_identity: bool = False
    """Whether the program asks which tuple or which infinity it holds, so that these are more than their values."""
    fragile_loops: set[tuple[str, int]] = field(default_factory=set)
    """The files and lines of loops whose container is changed, so that only a new iterator can run a path again."""
    not_run_again: set[Any] = field(default_factory=set)
    """The sites that change a buffer which an earlier statement made, and which cannot be put back."""
    not_in_steps: set[Any] = field(default_factory=set)
    """The sites that keep an iterator from one step to the next, which cannot be put back."""
    needs_sizes: bool = False
    fixes_sizes: bool = False
    """Whether Python needs the size of what a mask selects, and whether each size is then a path of its own."""
    leaves_first_mode: bool | None = None
    """Whether no tick but the first is in the first mode, whose numbers are then known. None until that is tried."""
    keeps_texts: bool = False
    """Whether a slot that holds a text of a traced value is known to hold one, though not which."""
    merges_choices: bool = False
    runs_in_steps: bool = False
    choices: list[Any] = field(default_factory=lambda: [NUMERIC])
    """The Enums, texts and None that have been merged. The graph holds the place of each in this list."""
    options: dict[Address, list[int]] = field(default_factory=dict)
    """Those that each slot of the state may hold."""
    optional: dict[Address, Leaf] = field(default_factory=dict)
    """The slots that hold a number or a tensor at other times, with an example of it."""
    keeps_copies: bool = False
    """Whether any such copy lasts into the next tick."""

    def read_further(self, needed: float) -> None:
        if needed <= limits.MOST_ITEMS:
            self.tail_length = int(needed)
        else:
            self.tails = dict.fromkeys(self.tails, False)

    def read_field(self, problem: Diagnostic) -> bool:
        """If the problem is that a compiled object's number is read, it is taken for a constant."""
        found = self.fields[problem].first_readable() if problem in self.fields else None
        if found is None or found.path in found.taken:
            return False
        self.readings.append(found.taken.setdefault(found.path, Reading(found, found.read(), problem.where)))
        return True

    def look_closer(self, refusal: Refusal) -> bool:
        """Turn on a way of running that may get past the refusal, and that is too costly to start with."""
        if isinstance(refusal.problem, TracedText) and not self.keeps_texts:
            self.keeps_texts = True
            self.unknown = {
                at: each for at, each in self.unknown.items() if not isinstance(refusal_of(each).problem, TracedText)
            }
        elif self.needs_sizes and not self.fixes_sizes:
            self.fixes_sizes = True
        elif (not refusal.certain or isinstance(refusal, BadOutput)) and self.leaves_first_mode is None:
            self.leaves_first_mode = True
        else:
            return False
        return True

    def read_guessed_logs(self) -> bool:
        """Each test of a supposed log goes both ways, where those of the real container may not fork at all."""
        return any([self.read_log(problem) for problem in self.guessed_at - self.local_logs])  # noqa: C419

    def read_doubtful_logs(self) -> bool:
        """Any problem may be due to an Unknown that stands for a local list, or to a side that only a guess took."""
        if has_read := any([self.read_log(problem) for problem in self.local_logs | self.guessed_at]):  # noqa: C419
            self.listed, self.listed_flags = set(), set()
        return has_read

    def read_log(self, problem: Diagnostic) -> bool:
        """If the problem is that a supposed log is read, it is a log no more."""
        unknowns = {address: refusal_of(unknown).problem for address, unknown in self.unknown.items()}
        if problem not in self.as_logs:
            return False
        self.unknown = {address: self.unknown[address] for address, own in unknowns.items() if own != problem}
        self.as_logs.remove(problem)
        return True
