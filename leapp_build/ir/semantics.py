"""What a port means, in the form that the spec writes. The API, leapp.yaml, the writer and the reader share it."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from leapp_build.errors import UsageError
from leapp_build.ir.port import Port, Semantics

Side = Literal["input", "output"]

TEMPORAL_AXIS = "__temporal_axis__"
PORT_KEYS = ("name", "dtype", "shape", "type")
"""The keys of a port in the spec that are not semantics."""
_KNOWN_KEYS = ("kind", "element_names", "temporal_period_ms", "axes", "is_setpoint", "spatial")


def plain(value: Any) -> Any:
    """The value as JSON-like data: enums, tuples, paths, arrays and tensors become what they hold."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None:
        return None
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        return {str(key) if isinstance(key, tuple) else plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    problem = f"a value of type {type(value).__name__} cannot be written to a spec"
    raise UsageError(problem, hint="use text, numbers, booleans, lists and mappings")


def normalize_semantics(semantics: Semantics) -> dict[str, Any]:
    """Plain data with the known keys first, `extra` flattened in and `element_names` as one entry per axis."""
    given: dict[str, Any] = plain(semantics)
    if isinstance(given.get("extra", {}) or {}, dict):
        given.update(given.pop("extra", None) or {})
    known = {key: value for key in _KNOWN_KEYS if (value := given.pop(key, None)) is not None}
    if "element_names" in known:
        known["element_names"] = _per_axis(known["element_names"])
    return known | given


def _per_axis(names: Any) -> Any:
    """Beside a list or a null, a bare string names a whole axis, such as `batch`, and stays as it is."""
    if isinstance(names, str):
        names = [names]
    if isinstance(names, list) and all(isinstance(name, (str, int, float)) and name != TEMPORAL_AXIS for name in names):
        return [names]
    return names


def axis_labels(port: Port) -> dict[int, list[str]]:
    """The names along each axis that has some. `element_names` is aligned to the last axes."""
    axes, entries = port.semantics.get("axes"), _per_axis(port.semantics.get("element_names"))
    if not isinstance(entries, list):
        entries = [axis.get("names") if isinstance(axis, Mapping) else None for axis in _as_list(axes)]
    first = max(len(port.shape), 1) - len(entries)
    return {axis: list(map(str, names)) for axis, names in enumerate(entries, first) if _as_list(names)}


def names_by_axis(semantics: Semantics) -> dict[int, list[str]]:
    """Like `axis_labels` where the rank is not known yet, so the axes count back from -1."""
    return {axis - 1: names for axis, names in axis_labels(Port("", "", (), semantics=semantics)).items()}


def check_semantics(port: Port, side: Side) -> list[str]:
    """What is wrong, as sentences that leave out the port's name. Errors to a writer, warnings to a reader."""
    semantics = port.semantics
    problems = [
        f"`{key}` describes the tensor itself and cannot be set as an extra key"
        for key in PORT_KEYS
        if key in semantics
    ]
    if not isinstance(semantics.get("kind", ""), str):
        problems.append("`kind` must be text")
    if "element_names" in semantics and "axes" in semantics:
        problems.append("`axes` and `element_names` exclude each other")
    elif "element_names" in semantics:
        problems += _check_element_names(port)
    elif "axes" in semantics:
        problems += _check_axes(port)
    if not isinstance(semantics.get("is_setpoint", False), bool):
        problems.append("`is_setpoint` must be true or false")
    elif side == "output" and semantics.get("is_setpoint"):
        problems.append("an output cannot be a setpoint")
    if "spatial" in semantics:
        problems += _check_spatial(semantics["spatial"])
    return problems


def _check_element_names(port: Port) -> Iterator[str]:
    entries = _per_axis(port.semantics["element_names"])
    if not isinstance(entries, list) or not all(e is None or isinstance(e, (list, str)) for e in entries):
        yield "`element_names` must be a list of names, or hold one such list or null per axis"
    elif len(entries) > max(len(port.shape), 1):
        yield f"`element_names` describes {len(entries)} axes, but the shape is {list(port.shape)}"
    else:
        yield from _check_labels(port, "element_names")
        if entries.count(TEMPORAL_AXIS) > 1:
            yield "`element_names` has more than one temporal axis"
        elif TEMPORAL_AXIS in entries and not _is_positive(port.semantics.get("temporal_period_ms")):
            yield "a temporal axis needs a positive `temporal_period_ms`"


def _check_axes(port: Port) -> Iterator[str]:
    axes = port.semantics["axes"]
    if not isinstance(axes, list) or not all(axis is None or isinstance(axis, Mapping) for axis in axes):
        yield "`axes` must hold one mapping or null per axis"
    elif len(axes) != len(port.shape):
        yield f"`axes` describes {len(axes)} axes, but the shape is {list(port.shape)}"
    elif any(axis and not isinstance(axis.get("names") or [], list) for axis in axes):
        yield "the `names` of an axis must be a list"
    else:
        yield from _check_labels(port, "axes")
        times = [axis for axis in axes if axis and axis.get("kind") == "time"]
        if len(times) > 1:
            yield "`axes` has more than one time axis"
        elif times and not _is_positive(times[0].get("period_ms")):
            yield "a time axis needs a positive `period_ms`"


def _check_labels(port: Port, key: str) -> Iterator[str]:
    for axis, names in axis_labels(port).items():
        size = port.shape[axis] if port.shape else 1
        if axis in port.dynamic:
            yield f"`{key}` names the elements of axis {axis}, whose size varies"
        elif len(names) != size:
            counted = "1 name" if len(names) == 1 else f"{len(names)} names"
            problem = f"`{key}` has {counted} for axis {axis} of shape {list(port.shape)}, whose size is {size}"
            fits_elsewhere = key == "element_names" and len(names) in port.shape
            yield problem + ("; entries count from the last axis, so add null for later axes" if fits_elsewhere else "")


def _check_spatial(spatial: Any) -> Iterator[str]:
    if not isinstance(spatial, Mapping):
        yield "`spatial` must be a mapping with `reference` or `expressed_in`"
        return
    frame = spatial.get("expressed_in")
    named = isinstance(frame, Mapping) and list(frame) == ["frame"]
    if not named and frame not in (None, {"selector": "self"}, {"selector": "reference"}):
        yield "`expressed_in` must be `{frame: NAME}`, `{selector: self}` or `{selector: reference}`"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_positive(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value < math.inf
