"""What a port and a pipeline mean, as annotated code says it."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from leapp_build.api.tensors import as_port, is_tensor
from leapp_build.ir.port import Dim
from leapp_build.ir.semantics import TEMPORAL_AXIS, normalize_semantics, plain

_UNBOUNDED = 2**31 - 1


class AxisKind(str, enum.Enum):
    SYSTEM = "system"
    ELEMENT = "element"
    COMPONENT = "component"
    TIME = "time"


class ExpressionFrame(enum.Enum):
    """The frame that a spatial value is expressed in, where that is not a named one."""

    SELF = "self"
    REFERENCE = "reference"


@dataclass(frozen=True)
class TemporalAxis:
    """In `element_names`: an axis of samples that are `period_ms` apart."""

    period_ms: float

    def __post_init__(self) -> None:
        if not self.period_ms > 0:
            raise ValueError(f"the `period_ms` of a TemporalAxis must be positive, not {self.period_ms}")


@dataclass(frozen=True)
class Variable:
    """A size that varies at run time. Axes that share a name share a size."""

    name: str
    min: int = 1
    max: int = _UNBOUNDED
    multiple_of: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise ValueError(f"a Variable needs a name such as `batch`, not {self.name!r}")
        if not 0 <= self.min <= self.max or self.multiple_of < 1:
            raise ValueError(f"the Variable `{self.name}` needs 0 <= min <= max and a positive `multiple_of`")


@dataclass(frozen=True)
class Axis:
    """One dimension of a port."""

    kind: AxisKind | str | None = None
    names: Sequence[str] | None = None
    period_ms: float | None = None
    variable: Variable | bool | None = False

    def __post_init__(self) -> None:
        if self.period_ms is not None and self.kind != AxisKind.TIME:
            raise ValueError("only an Axis of the kind `time` takes a `period_ms`")

    def to_dict(self) -> dict[str, Any]:
        given: dict[str, Any] = {"kind": self.kind, "names": self.names, "period_ms": self.period_ms}
        if isinstance(self.variable, Variable) and self.variable.multiple_of > 1:
            given["variable"] = {"multiple_of": self.variable.multiple_of}
        return {key: plain(value) for key, value in given.items() if value is not None}


def _frame_keys(kind: enum.Enum | str | None) -> tuple[str, ...]:
    """The keys of `spatial` that a `Kind` has. One that is null stands for the world's frame."""
    group, _, quantity = str(kind.value if isinstance(kind, enum.Enum) else "").partition("/")
    if group != "frame":
        return ()
    if quantity in ("pose", "position", "orientation"):
        return ("reference",)
    return ("expressed_in",) if quantity in ("wrench", "force_application_position") else ("reference", "expressed_in")


@dataclass
class TensorSemantics:
    """A port's name, its tensor (`ref`) and its meaning. The keys of `extra` go into the spec beside the others."""

    name: str | None = None
    ref: Any = None
    kind: enum.Enum | str | None = None
    element_names: Any = None
    temporal_period_ms: float | None = field(default=None, init=False)
    extra: Mapping[str, Any] | None = None
    _: KW_ONLY
    axes: Sequence[Axis | None] | None = None
    is_setpoint: bool | None = None
    reference: str | None = None
    expressed_in: ExpressionFrame | str | None = None

    def __post_init__(self) -> None:
        if self.ref is not None and not is_tensor(self.ref):
            given = type(self.ref).__name__
            raise TypeError(f"the `ref` of TensorSemantics `{self.name}` must be a tensor or an array, not {given}")
        if self.axes is not None and self.element_names is not None:
            raise ValueError(f"TensorSemantics `{self.name}` takes `axes` or `element_names`, not both")
        if any(not isinstance(axis, Axis | None) for axis in self.axes or ()):
            raise TypeError(f"the `axes` of TensorSemantics `{self.name}` must hold an Axis or None per dimension")
        # The bundle's writer checks the number of all other axes, and never sees these.
        if self.axes and not any(self.axes) and self.ref is not None:
            shape = list(getattr(as_port(self.ref), "shape", self.axes))
            if len(shape) != len(self.axes):
                raise ValueError(f"TensorSemantics `{self.name}` has {len(self.axes)} `axes` for the shape {shape}")
        if self.element_names is not None:
            self.element_names = self._per_axis(self.element_names)

    def _per_axis(self, names: Any) -> Any:
        entries = [names] if isinstance(names, TemporalAxis) else names
        if isinstance(entries, (list, tuple)):
            periods = [entry.period_ms for entry in entries if isinstance(entry, TemporalAxis)]
            if len(periods) > 1:
                raise ValueError(f"TensorSemantics `{self.name}` has more than one TemporalAxis")
            self.temporal_period_ms = periods[0] if periods else self.temporal_period_ms
            entries = [TEMPORAL_AXIS if isinstance(entry, TemporalAxis) else entry for entry in entries]
        return normalize_semantics({"element_names": entries})["element_names"]

    def update(self, values: Mapping[str, Any]) -> None:
        """Set fields by name. Any other key goes to `extra`."""
        fields = {each.name for each in dataclasses.fields(self)}
        for key, value in values.items():
            if key in fields:
                setattr(self, key, value)
            else:
                self.extra = {**(self.extra or {}), key: value}
        self.__post_init__()

    def to_dict(self) -> dict[str, Any]:
        """The keys that the port has in the spec, besides its name, dtype and shape."""
        axes = [None if axis is None else axis.to_dict() or None for axis in self.axes or ()]
        spatial: dict[str, Any] = dict.fromkeys(_frame_keys(self.kind))
        if self.reference is not None:
            spatial["reference"] = self.reference
        if self.expressed_in is not None:
            key = "selector" if isinstance(self.expressed_in, ExpressionFrame) else "frame"
            spatial["expressed_in"] = {key: self.expressed_in}
        return normalize_semantics(
            {
                "kind": self.kind,
                "element_names": None if self.element_names is None else self._per_axis(self.element_names),
                "temporal_period_ms": self.temporal_period_ms,
                "axes": axes if any(axes) else None,
                "is_setpoint": self.is_setpoint,
                "spatial": spatial or None,
                "extra": self.extra,
            }
        )

    def dynamic_axes(self, port: str) -> dict[int, Dim]:
        dims = {}
        for index, axis in enumerate(self.axes or ()):
            if axis and isinstance(size := axis.variable, Variable):
                dims[index] = Dim(size.name, size.min, None if size.max >= _UNBOUNDED else size.max, size.multiple_of)
            elif axis and axis.variable:
                dims[index] = Dim("".join(each if each.isalnum() else "_" for each in f"{port}_{index}"))
        return dims


@dataclass
class GraphConfigs:
    """The spec's `pipeline.configs`: the control rate in Hz, and any keys of your own."""

    frequency: float | None = None
    extra: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.frequency is not None and not self.frequency > 0:
            raise ValueError(f"the `frequency` of GraphConfigs must be positive, not {self.frequency}")

    def to_dict(self) -> dict[str, Any]:
        frequency = {} if self.frequency is None else {"frequency": self.frequency}
        return dict(plain({**frequency, **(self.extra or {})}))
