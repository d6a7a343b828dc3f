"""How two bundles differ: in interface, graph, weights and outputs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from leapp_build.bundle.reference import inputs_for_ticks
from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import CheckpointFile, Edge, Endpoint
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance
from leapp_build.runtime.plan import Plan, initial_values
from leapp_build.runtime.sizes import InputError
from leapp_build.runtime.spec import Spec, read_spec
from leapp_build.tools.lock import interface_changes, interface_of
from leapp_build.tools.model_contents import READERS, Contents, read_contents
from leapp_build.validate.compare import compare

_CHUNK = 2**20


@dataclass(frozen=True)
class TensorChange:
    node: str
    name: str
    change: str
    """`added`, `removed`, `reshaped` (or given another dtype) or `changed`."""
    max_difference: float | None = None


@dataclass(frozen=True)
class OutputChange:
    output: str
    max_difference: float
    max_magnitude: float
    """Of the old values, for scale."""


@dataclass
class Comparison:
    interface: list[str]
    graph: list[str]
    weights: list[TensorChange] = field(default_factory=list)
    """Initial values too."""
    outputs: list[OutputChange] = field(default_factory=list)
    """Every output that both bundles have, moved or not."""
    ticks: int = 0
    notes: list[str] = field(default_factory=list)
    """What could not be compared, and why."""
    checkpoints: dict[str, tuple[CheckpointFile, ...]] = field(default_factory=dict)
    """What the `old` and the `new` bundle came from. Another file with the same weights is no difference."""

    @property
    def differs(self) -> bool:
        return bool(self.interface or self.graph or self.weights or any(each.max_difference for each in self.outputs))


def compare_bundles(old_path: Path, new_path: Path) -> Comparison:
    old, new = read_spec(old_path), read_spec(new_path)
    interface = interface_changes(interface_of(old.pipeline), interface_of(new.pipeline))
    found = Comparison(interface, list(_wiring_changes(old, new)))
    found.checkpoints = {"old": old.pipeline.checkpoints, "new": new.pipeline.checkpoints}
    files = [*old.run_files, *new.run_files]
    if missing := [file.path for file in files if not os.path.exists(file.path)]:
        found.notes.append(f"only the specs were compared, as {missing[0]} is missing")
        found.graph += [f"{name}: the model's checksum changed" for name in _changed_models(old, new, unsure=False)]
        return found
    for file in files:
        file.check()
    for name in _changed_models(old, new, unsure=True):
        _compare_models(name, old, new, found)
    found.weights += _initial_changes(initial_values(old), initial_values(new))
    try:
        _compare_outputs(old, new, found)
    except (BundleError, InputError) as error:
        found.notes.append(f"the outputs were not compared: {error.diagnostics[0].message}")
    return found


def _wiring_changes(old: Spec, new: Spec) -> Iterator[str]:
    def spell(edge: Edge) -> str:
        return f"{'feedback' if edge.feedback else 'edge'} {edge.source} -> {edge.target}"

    before, after = (
        dict.fromkeys([*(f"node {name}" for name in spec.models), *map(spell, spec.pipeline.edges)])
        for spec in (old, new)
    )
    yield from (f"{each} was removed" for each in before if each not in after)
    yield from (f"{each} was added" for each in after if each not in before)
    for name, model in old.models.items():
        for key in ("backend", "opset_version") if name in new.models else ():
            if (was := model.parameters.get(key)) != (now := new.models[name].parameters.get(key)):
                yield f"{name}: {key} was {was or 'unset'}, and is {now or 'unset'}"


def _changed_models(old: Spec, new: Spec, unsure: bool) -> Iterator[str]:
    """With `unsure`, also those whose checksums may not tell: NVIDIA's LEAPP gives none for a side file."""
    for name, model in old.models.items():
        if name in new.models:
            before, after = ([file.sha256 for file in each.files] for each in (model, new.models[name]))
            uncovered = any(not file.sha256 or Path(f"{file.path}.data").exists() for file in model.files[-1:])
            if before != after or (unsure and uncovered):
                yield name


def _compare_models(name: str, old: Spec, new: Spec, found: Comparison) -> None:
    models = old.models[name], new.models[name]
    if models[0].runtime != models[1].runtime or models[0].runtime not in READERS:
        found.notes.append(f"the operations and weights of {name} were not compared, because of its backends")
        return
    before, after = (read_contents(str(model.runtime), model.files[0].path) for model in models)
    if before.ops != after.ops:
        found.graph.append(f"{name}: {_op_changes(before, after)}")
    for key in {**before.weights, **after.weights}:
        if key not in before.weights or key not in after.weights:
            found.weights.append(TensorChange(name, key, "added" if key in after.weights else "removed"))
        else:
            found.weights += _tensor_change(name, key, before.weights[key](), after.weights[key]())


def _op_changes(before: Contents, after: Contents) -> str:
    old, new = (Counter(operator for operator, _, _ in each.ops if operator) for each in (before, after))
    counts = [f"{new[op] - old[op]:+d} {op}" for op in sorted(old | new) if new[op] != old[op]]
    if not counts:
        return "the same operators, with other operands or attributes"
    return f"{old.total()} operations became {new.total()} ({', '.join(counts)})"


def _tensor_change(node: str, name: str, old: Array, new: Array) -> Iterator[TensorChange]:
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        yield TensorChange(node, name, "reshaped")
    elif difference := _max_difference(old, new):
        yield TensorChange(node, name, "changed", difference)


def _max_difference(old: Array, new: Array) -> float:
    """In pieces, as the comparison widens to float64. Equal bytes do not differ, even if they are NaN."""
    if old.shape != new.shape:
        return compare(new, old, Tolerance()).error
    old, new = old.reshape(-1), new.reshape(-1)
    pieces = ((old[start : start + _CHUNK], new[start : start + _CHUNK]) for start in range(0, old.size, _CHUNK))
    return max((compare(b, a, Tolerance()).error for a, b in pieces if a.tobytes() != b.tobytes()), default=0.0)


def _initial_changes(old: Mapping[Endpoint, Array], new: Mapping[Endpoint, Array]) -> Iterator[TensorChange]:
    for target in old:
        if target in new:
            yield from _tensor_change(target.node, f"initial value of {target.port}", old[target], new[target])


def _compare_outputs(old: Spec, new: Spec, found: Comparison) -> None:
    """Both run here on the same inputs, so the machines that built them do not show."""
    inputs = inputs_for_ticks(old)
    if lacking := [each for each in new.inputs if each not in old.inputs]:
        raise InputError(f"the old bundle's ticks have no value for {lacking[0]}")
    before, after = (list(Plan(spec).replay(inputs)) for spec in (old, new))
    if old.reference_ticks is None:
        found.notes.append("the old bundle has no reference ticks, so the outputs were compared on random inputs")
    found.ticks = len(inputs)
    for key in before[0]:
        if key in after[0]:
            moved = max(_max_difference(a[key], b[key]) for a, b in zip(before, after, strict=True))
            scale = max(float(np.abs(tick[key].astype(np.float64)).max(initial=0)) for tick in before)
            found.outputs.append(OutputChange(key, moved, scale))
