"""The dynamic axes of a node's ports: those that are declared, that arrive over an edge, and that are computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from leapp_build.errors import TraceError
from leapp_build.ir import formulas
from leapp_build.ir.port import Dim, Root, Size
from leapp_build.trace.frames import user_location
from leapp_build.trace.recorder.derived import derive
from leapp_build.trace.recorder.extract import dim_of
from leapp_build.trace.recorder.shapes import TRIALS, Axis
from leapp_build.trace.recorder.values import Form, Value

_BOUNDS = ("min", "max", "multiple_of")


@dataclass
class SizeNames:
    """What the nodes of one pipeline mean by each name."""

    declared: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """By name and bound: its value, and the port that gave it."""
    computed: dict[str, str] = field(default_factory=dict)
    """The node whose output has a size of this name."""

    def declare(self, dim: Dim, port: str) -> None:
        """A port may leave a bound to another node, but not contradict it."""
        for bound in _BOUNDS:
            if (given := getattr(dim, bound)) != getattr(Dim(dim.name), bound):
                first, owner = self.declared.setdefault((dim.name, bound), (given, port))
                if first != given:
                    raise _conflict(dim.name, f"`{bound}` is {first} in `{owner}` and {given} in `{port}`")


@dataclass
class NodeAxes:
    node: str
    asked: dict[str, dict[int, Dim]]
    """By port."""
    names: SizeNames = field(default_factory=SizeNames)
    known: dict[str, Axis] = field(default_factory=dict)
    """Those of the inputs, by name."""
    inputs: dict[str, dict[int, Dim]] = field(default_factory=dict)
    _outputs: dict[tuple[str, int], Dim] = field(default_factory=dict)

    def ask(self, port: str, dynamic: Mapping[int, Dim]) -> None:
        """leapp.yaml's axes stand over the code's."""
        self.asked[port] = {**dynamic, **self.asked.get(port, {})}
        for dim in self.asked[port].values():
            self.names.declare(dim, f"{self.node}/{port}")

    def input_form(self, port: str, form: Form, arriving: Mapping[int, Dim]) -> Form:
        """`arriving` are the dynamic axes of the output that feeds the input."""
        label, rank = f"`{self.node}/{port}`", len(form.shape)
        for axis in self.asked.get(port, {}):
            if not -rank <= axis < rank:
                raise TraceError(
                    f"{label} has no axis {axis}", where=user_location(), hint=f"its shape is {list(form.shape)}"
                )
        if port not in self.inputs:
            asked = self.asked_of(port, rank)
            dims = sorted({**arriving, **asked}.items())
            self.inputs[port] = {at: self._add(port, dim, form.shape[at], at in asked) for at, dim in dims}
        trials = [list(form.shape) for _ in range(TRIALS)]
        dynamic = {axis: dim for axis, dim in self.inputs[port].items() if axis < rank}
        for axis, dim in dynamic.items():
            if rule := dim.broken_rule(form.shape[axis]):
                message = f"{label} has size {form.shape[axis]} on `{dim.name}`, outside its bounds"
                raise TraceError(message, where=user_location(), hint=f"trace a size that is {rule}")
            for trial, size in zip(trials, self.known[dim.name].sizes, strict=True):
                trial[axis] = size
        return form._replace(trials=tuple(map(tuple, trials))) if dynamic else form

    def of_output(self, port: str, value: Value, inputs: Mapping[str, Value]) -> dict[int, Dim]:
        form = value.form
        for axis in range(len(form.shape)):
            if form.sizes_of(axis) and (port, axis) not in self._outputs:
                self._outputs[port, axis] = dim_of(form, axis, self.known) or self._computed(port, value, axis, inputs)
        return {axis: self._outputs[port, axis] for axis in range(len(form.shape)) if form.sizes_of(axis)}

    def asked_of(self, port: str, rank: int) -> dict[int, Dim]:
        return {axis % rank: dim for axis, dim in self.asked.get(port, {}).items() if -rank <= axis < rank}

    def _add(self, port: str, dim: Dim, traced: int, asked: bool) -> Dim:
        dim = formulas.tightened(dim)
        if dim.formula and not self._add_roots(dim, traced):
            dim = replace(dim, formula=(), roots=())
        if (other := self.known.get(dim.name)) and (other.dim, other.traced) != (dim, traced):
            if not asked or dim.formula or other.dim.formula:
                dim = replace(dim, name=f"{port}_{dim.name}")  # Two producers use the name for different sizes.
            elif bound := next((each for each in _BOUNDS if getattr(dim, each) != getattr(other.dim, each)), None):
                first, now = (getattr(each, bound) or "not set" for each in (other.dim, dim))
                raise _conflict(dim.name, f"`{bound}` is {now} in `{self.node}/{port}`, and was {first} before")
        if dim.formula:
            trials = ({name: each.sizes[trial] for name, each in self.known.items()} for trial in range(TRIALS))
            self.known.setdefault(dim.name, Axis(dim, traced, tuple(formulas.evaluate(dim.formula, t) for t in trials)))
        else:
            self.known.setdefault(dim.name, Axis.of(dim, traced, len(self.known)))
        return dim

    def _add_roots(self, dim: Dim, traced: int) -> bool:
        """Whether the formula holds for what this node means by the names in it."""
        sizes = {
            root.name: self.known[root.name].traced if root.name in self.known else root.traced for root in dim.roots
        }
        if formulas.evaluate(dim.formula, sizes) != traced:
            return False
        for root in dim.roots:
            self.known.setdefault(root.name, Axis.of(Dim(*_fields(root)), root.traced, len(self.known)))
        return True

    def _computed(self, port: str, value: Value, axis: int, inputs: Mapping[str, Value]) -> Dim:
        name = f"{port}_{axis}"
        if self.names.computed.setdefault(name, self.node) != self.node or name in self.known:
            name = f"{self.node}_{name}"
        dim = self.asked_of(port, len(value.form.shape)).get(axis)
        dim = dim if dim and dim.name not in self.known else Dim(name, 0)
        if value.form.by_data:
            return dim
        formula = derive(value, axis, {each: self.inputs.get(key, {}) for key, each in inputs.items()}, self.known)
        roots = (self.known[each] for each in formulas.names_in(formula))
        return replace(dim, formula=formula, roots=tuple(Root(*_fields(each.dim), each.traced) for each in roots))


def _fields(size: Size) -> tuple[str, int, int | None, int]:
    return size.name, size.min, size.max, size.multiple_of


def _conflict(name: str, how: str) -> TraceError:
    hint = "axes of one name share one size: give them the same bounds, or other names"
    return TraceError(f"conflicting bounds for the size `{name}`: {how}", where=user_location(), hint=hint)
