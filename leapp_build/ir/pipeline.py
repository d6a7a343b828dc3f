"""Traced nodes and the edges between them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from leapp_build.errors import Diagnostic, Location, listed
from leapp_build.ir.noise import Draw
from leapp_build.ir.port import Port


@dataclass(frozen=True)
class Endpoint:
    node: str
    port: str

    def __str__(self) -> str:
        return f"{self.node}/{self.port}"


@dataclass(frozen=True)
class Edge:
    source: Endpoint
    target: Endpoint
    feedback: bool = False
    """Whether the value arrives on the next tick. State is a feedback edge from a node to itself."""


Side = Literal["compared", "not reached", "raises", "impossible"]
"""`compared` if validation has a sample of the Python on that side."""


@dataclass(frozen=True)
class Branch:
    """A place where the Python decides by a value that changes from tick to tick."""

    where: Location | None
    test: str
    if_true: Side
    if_false: Side


@dataclass(frozen=True)
class Attribute:
    """Where the Python keeps the value of a state port or a constant."""

    path: str
    where: Location | None = None
    table: Mapping[str, str] = field(default_factory=dict)
    """What each value of an integer stands for."""


@dataclass(frozen=True)
class Python:
    """What a trace found in a node's code, for the reports."""

    branches: tuple[Branch, ...] = ()
    state: Mapping[str, Attribute] = field(default_factory=dict)
    """By port."""
    constants: Mapping[str, Attribute] = field(default_factory=dict)
    """By the name of the weight."""


@dataclass(frozen=True)
class Node:
    """A node's interface. The ports are its graph's, in order, with semantics; unused inputs are gone."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    export_with: str | None = None
    backend_params: Mapping[str, Any] = field(default_factory=dict)
    """With `export_with`, what the annotations asked for."""
    notes: tuple[Diagnostic, ...] = ()
    """Warnings, and facts for the report such as state that was found or a branch that was assumed."""
    refusals: tuple[Diagnostic, ...] = ()
    """Why the node has no graph. They fail the build unless its backend is `none`."""
    pruned: tuple[str, ...] = ()
    """The inputs that no output depends on."""
    disabled: bool = False
    """Set by `dry_run` and `non_traced`: the node keeps its place in the spec and gets no model."""
    style: Literal["annotated", "declared", "prebuilt"] = "annotated"
    """`prebuilt` is a declared node with no Python. It decides what a prebuilt file is held to."""
    noise: Mapping[str, Draw] = field(default_factory=dict)
    """The draw that each noise input stands for."""
    takes_numpy: bool = False
    """Whether a declared node's code was given arrays, and not tensors."""
    python: Python = Python()


@dataclass(frozen=True)
class CheckpointFile:
    path: str
    """From the project's folder."""
    sha256: str
    node: str | None = None
    """None for annotated code, whose nodes are traced together."""


@dataclass(frozen=True)
class Statistics:
    """One normaliser in a file that a trace read. Another node's trace may be the one that uses it."""

    file: str
    names: tuple[str, ...]
    used: bool
    where: Location | None


@dataclass(frozen=True)
class Pipeline:
    name: str
    nodes: tuple[Node, ...]
    """Producers first."""
    edges: tuple[Edge, ...]
    outputs: tuple[Endpoint, ...]
    """What a tick returns. Its inputs are the input ports that no edge feeds."""
    configs: Mapping[str, Any] = field(default_factory=dict)
    """The spec's `pipeline.configs`, with `frequency`."""
    notes: tuple[Diagnostic, ...] = ()
    starts_late: bool = False
    """Whether the entry makes annotations before its own `start`, which do not count."""
    checkpoints: tuple[CheckpointFile, ...] = ()
    statistics: tuple[Statistics, ...] = ()

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def dropped_normalisers(self) -> list[Diagnostic]:
        used = {(each.file, each.names) for each in self.statistics if each.used}
        dropped: dict[str, dict[tuple[str, ...], Location | None]] = {}
        for each in self.statistics:
            if (each.file, each.names) not in used:
                dropped.setdefault(each.file, {}).setdefault(each.names, each.where)
        hint = "if the policy was trained on normalised values, make the normaliser a part of a node"
        problem = "{} holds what looks like a normaliser, which is never used: {}"
        return [
            Diagnostic(problem.format(file, listed(chain(*groups))), next(iter(groups.values())), hint, "warning")
            for file, groups in dropped.items()
        ]

    def upstream_of(self, name: str) -> set[str]:
        """The nodes whose outputs reach that one, on this tick or a later one, and itself."""
        return reachable([name], [(edge.target.node, edge.source.node) for edge in self.edges])


def reachable(starts: Iterable[str], arrows: Iterable[tuple[str, str]]) -> set[str]:
    following: dict[str, list[str]] = {}
    for tail, head in arrows:
        following.setdefault(tail, []).append(head)
    found, pending = set(starts), list(starts)
    while pending:
        new = set(following.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def ports_of(pipeline: Pipeline, side: Literal["input", "output"]) -> dict[Endpoint, Port]:
    return {
        Endpoint(node.name, port.name): port
        for node in pipeline.nodes
        for port in (node.inputs if side == "input" else node.outputs)
    }
