"""The files that pass between stages. A stage only reads the paths that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.errors import Diagnostic
from leapp_build.ir.pipeline import Node
from leapp_build.ir.precision import Conversion

PIPELINE_FILE = "pipeline.json"
PROBED_FILE = "probed"


@dataclass(frozen=True)
class TraceFiles:
    graph: Path
    """Does not exist for a node without a graph."""
    origins: Path
    weights: Path
    samples: Path
    initial: Path

    @staticmethod
    def under(folder: Path, index: int) -> TraceFiles:
        """Those of a pipeline's node number `index`. Node names are users' text and stay out of these paths."""
        names = ("graph.json", "origins.json", "weights.safetensors", "samples.safetensors", "initial.safetensors")
        return TraceFiles(*(folder / f"{index}.{name}" for name in names))


@dataclass(frozen=True)
class AuditEntry:
    """How one stored tensor relates to the user's weights."""

    name: str
    status: str
    """`matched`, `transposed`, `folded`, `constant` or `unknown`."""
    shape: tuple[int, ...]
    original_shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Model:
    """What a backend wrote for one node."""

    runtime: str | None
    """The spec's `backend`: `onnx`, `jit`, `pt2` or a plug-in's. None for a placeholder without a file."""
    files: tuple[str, ...]
    """Relative to the model's folder: the model, then its side files."""
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """Both give each traced port's name in the file and the spec, in the file's order."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the spec's `parameters`, such as `opset_version`."""
    external: str | None = None
    """For a prebuilt model that is not copied into the bundle: the spec's `model_path`."""
    audit: tuple[AuditEntry, ...] = ()
    notes: tuple[Diagnostic, ...] = ()
    repeatable: bool = True
    """False for a prebuilt model that draws random numbers itself."""
    conversion: Conversion | None = None


@dataclass(frozen=True)
class Part:
    """One exported node, as validation and bundling see it."""

    node: Node
    trace: TraceFiles
    model: Model
    folder: Path
    """Holds `model.files`."""
