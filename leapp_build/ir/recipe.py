"""Everything that a trace may read from leapp.yaml, and nothing else: a recipe's digest is part of the trace's key.

Paths are relative to the project's folder, which is the working directory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leapp_build.errors import Location
from leapp_build.ir.pipeline import Edge, Pipeline
from leapp_build.ir.port import Dim, DynamicAxes, Semantics
from leapp_build.ir.recording import Reading, Recording


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    """Unset means that of the upstream port or the samples file, else float32."""
    range: tuple[float, float] | None = None
    samples: str | None = None
    fed_back: bool = False
    """Whether a `feedback` edge feeds it, starting from `initial`."""
    initial: Any = None
    """None for zeros, a number, nested lists, or the path of an array."""
    where: Location | None = field(default=None, compare=False)
    argument: str | None = None
    """The parameter that takes it, and its place inside: `batch.obs`, `memory.0`."""
    reading: Reading = field(default_factory=Reading)
    labels: Semantics = field(default_factory=dict)
    """Like `reading`, for `samples`: the names of the elements, and the kind, by which its columns are found."""


@dataclass(frozen=True)
class State:
    name: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    initial: Any = None
    attribute: str | None = None
    where: Location | None = field(default=None, compare=False)
    argument: str | None = None


@dataclass(frozen=True)
class Output:
    name: str
    select: str | int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    """The shape and dtype are checked where they are given."""
    where: Location | None = field(default=None, compare=False)
    static: bool = False


@dataclass(frozen=True)
class Checkpoint:
    path: str
    key: str | None = None
    prefix: str | None = None
    weights_only: bool = True
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class NodeOptions:
    """What leapp.yaml says about tracing one node, in either style."""

    dynamic_axes: DynamicAxes = field(default_factory=dict)
    assume: tuple[str, ...] = ()
    probes: int | None = None
    ticks: int | None = None
    """For `probes` and `ticks`, None leaves the number to the tracer."""
    input_axes: Mapping[int, Dim] = field(default_factory=dict)
    """Dynamic on every input of an annotated node that has such an axis."""
    model_path: str | None = None
    """A prebuilt file that stands for the node's code, and takes its unused inputs too."""


@dataclass(frozen=True)
class DeclaredRecipe:
    name: str
    inputs: tuple[Input, ...] = ()
    state: tuple[State, ...] = ()
    outputs: tuple[Output, ...] = ()
    entry: str | None = None
    module: str | None = None
    prebuilt: str | None = None
    """The `model_path` of a node that has neither `entry` nor `module`."""
    args: Any = None
    """A mapping of keywords or a list, for `module`; likewise `call_args`, for the call."""
    weights: Checkpoint | None = None
    call: str | None = None
    call_args: Any = None
    options: NodeOptions = field(default_factory=NodeOptions)
    seed: int = 0
    where: Location | None = field(default=None, compare=False)
    every: int = 1
    """The node runs on one tick of so many."""
    reorder: Mapping[int, list[int]] | None = None
    """For a node that only permutes its input: the order of each axis, counted from the last."""


@dataclass(frozen=True)
class EntryRecipe:
    """An annotated pipeline. `shared` applies to the nodes that `nodes` does not name."""

    entry: str
    args: Any = None
    nodes: Mapping[str, NodeOptions] = field(default_factory=dict)
    shared: NodeOptions = field(default_factory=NodeOptions)
    seed: int = 0
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Supply:
    """What it takes to give a whole pipeline its inputs."""

    pipeline: Pipeline
    recipes: Mapping[str, DeclaredRecipe]
    edges: tuple[Edge, ...]
    """Those of leapp.yaml, which also feed the inputs that the graphs ignore."""
    recordings: tuple[Recording, ...]
    seed: int
