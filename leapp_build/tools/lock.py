"""What robot code depends on: a pipeline's ports, their order and meaning, and its frequency. No NumPy, no torch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from leapp_build.errors import BundleError, Diagnostic, Location, LockError
from leapp_build.ir.pipeline import Endpoint, Pipeline, ports_of
from leapp_build.ir.port import Port
from leapp_build.ir.semantics import normalize_semantics, plain
from leapp_build.ir.yaml_text import yaml_text
from leapp_build.runtime.document import read_document

Interface = Mapping[str, Any]
"""Plain data, as in the lock: `frequency`, and under each of `inputs`, `state` and `outputs`, ports by `node/port`."""

LOCK_FILE = "leapp.lock"
_LOCK_VERSION = 1
_GROUPS = {"inputs": "input", "state": "state", "outputs": "output"}
_SAVED_NAME = "name in the bundle"
_SHOWN = 6


def interface_of(pipeline: Pipeline, backends: Mapping[str, str] | None = None) -> Interface:
    """Edges between nodes are the pipeline's own business, and are left out. `backends` is by node."""
    inputs, outputs = ports_of(pipeline, "input"), ports_of(pipeline, "output")
    fed_back = {edge.target: edge.feedback for edge in pipeline.edges}
    results = set(pipeline.outputs)

    def describe(ports: dict[Endpoint, Port], suffix: str = "_in") -> dict[str, Any]:
        described = {str(endpoint): _describe(port) for endpoint, port in ports.items()}
        for each in ports:
            # ONNX cannot give an input and an output one name, so a change of backend can rename a port.
            if each in inputs and each in outputs and (backends or {}).get(each.node, "").startswith("onnx"):
                described[str(each)][_SAVED_NAME] = each.port + suffix
        return described

    return {
        "frequency": plain(pipeline.configs.get("frequency")),
        "inputs": describe({each: port for each, port in inputs.items() if each not in fed_back}),
        "state": describe({each: port for each, port in inputs.items() if fed_back.get(each)}),
        "outputs": describe({each: port for each, port in outputs.items() if each in results}, "_out"),
    }


def _describe(port: Port) -> dict[str, Any]:
    shape: list[Any] = list(port.shape)
    for axis, dim in port.dynamic.items():
        shape[axis] = f"{dim.name}: {dim.min}..{'' if dim.max is None else dim.max}"
    return {"dtype": port.dtype, "shape": shape, **normalize_semantics(port.semantics)}


def interface_changes(old: Interface, new: Interface) -> list[str]:
    """One short line for each difference."""
    changes = list(_value_changes("frequency", old.get("frequency"), new.get("frequency")))
    for group, noun in _GROUPS.items():
        before, after = old.get(group) or {}, new.get(group) or {}
        changes += [f"{noun} {key} was removed" for key in before if key not in after]
        changes += [f"{noun} {key} was added" for key in after if key not in before]
        kept = [key for key in before if key in after]
        if moved := _reordering(kept, [key for key in after if key in before]):
            changes.append(f"order of {group}: {moved}")
        for key in kept:
            for field in {**before[key], **after[key]}:
                found = _value_changes(field, before[key].get(field), after[key].get(field))
                changes += [f"{noun} {key}: {change}" for change in found]
    return changes


def _value_changes(field: str, old: Any, new: Any) -> Iterator[str]:
    if field == "spatial":  # A null says what an absent key says.
        old, new = (_without_nulls(each) for each in (old, new))
    if old == new or _show(old) == _show(new):  # NaN differs from itself.
        return
    if field in ("element_names", "axes") and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for before, after in zip(old, new, strict=True):
            yield from _axis_changes(field, before, after)
    else:
        yield f"{field} was {_brief(old)}, and is {_brief(new)}"


def _without_nulls(value: Any) -> Any:
    return (
        ({key: item for key, item in value.items() if item is not None} or None) if isinstance(value, dict) else value
    )


def _axis_changes(field: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _axis_changes(f"{field}.{key}", old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        yield f"{field}: {_name_changes(list(map(_show, old)), list(map(_show, new)))}"
    else:
        yield f"{field} was {_brief(old)}, and is {_brief(new)}"


def _name_changes(old: list[str], new: list[str]) -> str:
    if sorted(old) == sorted(new):
        return _reordering(old, new)
    if len(old) == len(new):
        return _listed([f"[{i}] was {a}, and is {b}" for i, (a, b) in enumerate(zip(old, new, strict=True)) if a != b])
    changes = [f"{name} was removed" for name in old if name not in new]
    changes += [f"{name} was added" for name in new if name not in old]
    return _listed(changes) or f"there were {len(old)}, and are {len(new)}"


def _reordering(old: Sequence[str], new: Sequence[str]) -> str:
    moves = []
    for index, name in enumerate(old):
        if name != new[index]:
            place = new.index(name)
            if old[place] != new[index]:
                moves.append(f"{name} moved from {index} to {place}")
            elif index < place:
                moves.append(f"{name} and {old[place]} are swapped")
    return _listed(moves)


def _listed(items: Sequence[str]) -> str:
    return "; ".join([*items[:_SHOWN], *([f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else [])])


def _show(value: Any) -> str:
    return yaml_text(value, ascii_only=False)


def _brief(value: Any) -> str:
    text = "unset" if value is None else _show(value)
    return text if len(text) <= 100 else f"{text[:97]}..."


def read_lock(path: Path) -> dict[str, Interface]:
    """By pipeline."""
    document = read_document(path)
    where = Location(path.name)
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > _LOCK_VERSION:
        raise BundleError(f"this lock has version {version}, which is too new", where=where, hint="upgrade leapp-build")
    pipelines = document.get("pipelines") if version == _LOCK_VERSION else None
    if not isinstance(pipelines, dict) or not all(map(_is_interface, pipelines.values())):
        raise BundleError("this is not an interface lock", where=where, hint="run `leapp lock` to write it anew")
    return {str(name): interface for name, interface in pipelines.items()}


def _is_interface(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    groups = [entry.get(group) or {} for group in _GROUPS]
    return all(isinstance(group, dict) and all(isinstance(port, dict) for port in group.values()) for group in groups)


def _lock_text(interfaces: Mapping[str, Interface]) -> str:
    lines = [
        "# What robot code depends on. `leapp lock` writes this file, and `leapp build --locked` holds builds to it.",
        f"version: {_LOCK_VERSION}",
        "pipelines:" if interfaces else "pipelines: {}",
    ]
    for name, interface in sorted(interfaces.items()):
        lines += [f"  {_show(name)}:", f"    frequency: {_show(interface.get('frequency'))}"]
        for group in _GROUPS:
            lines.append(f"    {group}:" if interface.get(group) else f"    {group}: {{}}")
            for key, port in (interface.get(group) or {}).items():
                lines.append(f"      {_show(key)}:")
                lines += [f"        {_show(field)}: {_show(value)}" for field, value in port.items()]
    return "\n".join(lines) + "\n"


def update_lock(path: Path, interfaces: Mapping[str, Interface], keep_others: bool) -> list[str]:
    """Returns what changed. A damaged lock is replaced, unless other pipelines' entries would be lost."""
    try:
        old = read_lock(path) if path.exists() else {}
    except BundleError:
        if keep_others:
            raise
        old = {}
    new = {**(old if keep_others else {}), **interfaces}
    changes = [f"{name}: removed" for name in old if name not in new]
    for name, interface in interfaces.items():
        found = interface_changes(old[name], interface) if name in old else ["added"]
        changes += [f"{name}: {change}" for change in found]
    if changes or not old:
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_text(_lock_text(new), encoding="utf-8", newline="\n")
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise BundleError(f"cannot write {path}: {error.strerror}") from error
    return changes


def check_locked(
    lock_file: Path, pipeline: Pipeline, backends: Mapping[str, str] | None = None, family: str | None = None
) -> None:
    """Without `backends`, by node, a port that only a change of backend renames goes unnoticed.

    A combination that the lock lacks, such as that of a new checkpoint, is held to those of its matrix, `family`.
    """
    if not lock_file.exists():
        raise LockError(f"there is no {lock_file.name}", hint="run `leapp lock` and commit the file")
    where = Location(lock_file.name)
    try:
        locks = read_lock(lock_file)
    except BundleError as error:
        raise LockError(*error.diagnostics) from error
    names = [pipeline.name] if pipeline.name in locks else _relatives(pipeline.name, family, locks) if family else []
    if not names:
        raise LockError(f"`{pipeline.name}` is not locked", where=where, hint="run `leapp lock` to add it")
    if backends is None:
        for port in (port for name in names for group in _GROUPS for port in (locks[name].get(group) or {}).values()):
            port.pop(_SAVED_NAME, None)
    interface = interface_of(pipeline, backends)
    nearest = min(names, key=lambda name: len(interface_changes(locks[name], interface)))
    if changes := interface_changes(locks[nearest], interface):
        hint = "if that is intended, update the robot's code and run `leapp lock`"
        details = "\n".join(f"  {change}" for change in changes)
        what = "has changed" if nearest == pipeline.name else f"is not that of `{nearest}`"
        raise LockError(Diagnostic(f"the interface of `{pipeline.name}` {what}", where, hint, details=details))


def _relatives(name: str, family: str, locked: Iterable[str]) -> list[str]:
    """Those with most of its values: for `walk-g1-model_50`, `walk-g1-model_0` and not `walk-h1-model_0`."""

    def alike(other: str) -> int:
        return sum(ours == theirs for ours, theirs in zip(name.split("-"), other.split("-"), strict=False))

    members = [other for other in locked if other == family or other.startswith(f"{family}-")]
    most = max(map(alike, members), default=0)
    return [other for other in members if alike(other) == most]
