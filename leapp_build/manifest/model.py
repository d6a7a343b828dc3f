"""leapp.yaml as typed objects, with variables filled in and each matrix expanded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.errors import Location
from leapp_build.ir.checks import CheckConfig, Selector
from leapp_build.ir.pipeline import Edge
from leapp_build.ir.port import Semantics
from leapp_build.ir.precision import Precision
from leapp_build.ir.recipe import DeclaredRecipe, EntryRecipe
from leapp_build.ir.recording import Recording
from leapp_build.ir.target import Target


@dataclass(frozen=True)
class Settings:
    """The keys that `defaults`, a pipeline and a node share, as one of them gives them."""

    backend: str | None = None
    """None is unset. `backend: null` reads as `none`."""
    backend_params: Mapping[str, Any] = field(default_factory=dict)
    validation: Mapping[str, Any] = field(default_factory=dict)
    """Of `rtol`, `atol`, `strict`, `probes`, `ticks` and `outputs` (tolerances by output), those that are given."""
    target: Target | None = None
    deps: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    gpus: float | None = None
    places: Mapping[str, Location] = field(default_factory=dict, compare=False)
    """By dotted key, such as `backend_params.opset_version`."""


@dataclass(frozen=True)
class NodeConfig:
    name: str
    settings: Settings = field(default_factory=Settings)
    recipe: DeclaredRecipe | None = None
    """None under a pipeline `entry`."""
    input_semantics: Mapping[str, Semantics] = field(default_factory=dict)
    output_semantics: Mapping[str, Semantics] = field(default_factory=dict)
    """Both kinds of semantics are by port, for every port that leapp.yaml names. State is in both."""
    where: Location | None = field(default=None, compare=False)
    places: Mapping[str, Location] = field(default_factory=dict, compare=False)
    """By dotted key, such as `inputs.obs`."""
    precision: Precision | None = None


@dataclass(frozen=True)
class PipelineConfig:
    name: str
    """The bundle's name. For one combination of a matrix, `family` with the combination's values."""
    family: str
    defaults: Settings = field(default_factory=Settings)
    settings: Settings = field(default_factory=Settings)
    recipe: EntryRecipe | None = None
    """None when the nodes are declared."""
    nodes: Mapping[str, NodeConfig] = field(default_factory=dict)
    """Producers first."""
    edges: tuple[Edge, ...] = ()
    """One for each `from` and `feedback` in leapp.yaml."""
    configs: Mapping[str, Any] = field(default_factory=dict)
    """The pipeline's `configs`, with its `frequency` among them."""
    link: bool = False
    where: Location | None = field(default=None, compare=False)
    unclaimed: Settings = field(default_factory=Settings)
    """The parameters and output tolerances of `defaults` that no declared node takes, so an `entry` has to."""
    only_entry: bool = False
    checks: Mapping[str, CheckConfig] = field(default_factory=dict)
    select: Selector | None = None
    recordings: tuple[Recording, ...] = ()
    seed: int = 0
    codegen: tuple[str, ...] = ()
    """The languages to generate."""

    @property
    def has_real_inputs(self) -> bool:
        recipes = (node.recipe for node in self.nodes.values() if node.recipe)
        return bool(self.recordings) or any(each.samples for recipe in recipes for each in recipe.inputs)


@dataclass(frozen=True)
class Manifest:
    path: Path
    """Absolute. Its folder is the project."""
    pipelines: Mapping[str, PipelineConfig]
    output: Path
    """Absolute."""
    python_path: tuple[str, ...] = ()
    cache: str | None = None
    """A URL, or an absolute folder."""
    cache_read_only: bool = False
    templates: Path | None = None
    """The project's folder of report templates, if it has one."""

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def bundles(self) -> list[str]:
        """The names of all that a build publishes: each pipeline, and the best of each matrix with `select`."""
        return [*self.pipelines, *{each.family: None for each in self.pipelines.values() if each.select}]
