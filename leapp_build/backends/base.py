"""What a backend is. Third parties subclass `Backend` and register it in the `leapp_build.backends` entry-point group.

A backend's module must import quickly and without torch, because an unchanged build loads it too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.errors import ExportError, Location
from leapp_build.ir.files import Model
from leapp_build.ir.target import Target

if TYPE_CHECKING:
    from leapp_build.ir.graph import Graph, Origin
    from leapp_build.ir.tensors import Array


@dataclass(frozen=True)
class ExportJob:
    graph: Graph
    """For the `none` backend, a graph with ports and no operations."""
    params: Mapping[str, Any] = field(default_factory=dict)
    target: Target = field(default_factory=Target)
    origins: tuple[Origin, ...] = ()
    """For messages. The files must not depend on lines, nor on module paths unless `reads_module_paths` is true."""

    def __post_init__(self) -> None:
        from leapp_build.ir.checker import check_graph

        if fault := next(check_graph(self.graph, self.origins), None):
            raise ExportError(fault)

    def where(self, op: int | None) -> Location | None:
        """The user's line for the operation with that index."""
        return self.origins[op].where if op is not None and op < len(self.origins) else None

    def model(self, runtime: str | None, *files: str, **parameters: Any) -> Model:
        """Describes files whose ports have the graph's names and order."""
        inputs, outputs = ({port.name: port.name for port in side} for side in (self.graph.inputs, self.graph.outputs))
        return Model(runtime, files, inputs, outputs, parameters)


class Backend(ABC):
    """Exports in two steps. New weights repeat only `bind`, and give the bytes that a clean build would."""

    name: ClassVar[str]
    """The canonical name; entry points may add aliases."""
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The JSON Schema of each of its `backend_params`."""
    packages: ClassVar[tuple[str, ...]] = ("torch",)
    """The distributions whose versions shape its files."""
    refits: ClassVar[bool] = False
    """Whether `lower` runs the exporter, so that `bind` runs none."""
    binds_with_torch: ClassVar[bool] = True
    """Whether `bind` and `load` import torch."""

    def reads_module_paths(self, params: Mapping[str, Any]) -> bool:
        return False

    def unsupported(self, graph: Graph, params: Mapping[str, Any]) -> Sequence[str]:
        """The targets of the graph's operations that `lower` would refuse, each once."""
        return ()

    def warm_up(self) -> None:  # noqa: B027
        """Import and prepare what `lower` needs, once, in the process that its workers are forked from."""

    def warm_up_binding(self) -> None:  # noqa: B027
        """The same for `bind` and `load`."""

    def lower(self, job: ExportJob, folder: Path) -> None:  # noqa: B027
        """Write into `folder` what depends on the graph alone. It never sees the weights' values."""

    @abstractmethod
    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        """Write the model of the node `name` into `folder`, from the weights and what `lower` left in `lowered`."""

    def load(self, model: Model, folder: Path, threads: int = 1) -> Callable[[Sequence[Array]], Sequence[Array]]:
        """Load the saved model afresh, as a function from inputs to outputs in the file's order."""
        from leapp_build.runtime.models import load_model

        return load_model(str(model.runtime), folder / model.files[0], threads=threads)
