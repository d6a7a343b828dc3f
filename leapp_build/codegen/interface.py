"""What a robot's program sees of a bundle: its ports as the members of structs, under names that C accepts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from leapp_build.backends.onnx.link.ports import plan_linking
from leapp_build.backends.onnx.write.plan import Names
from leapp_build.codegen.text import C_TYPES, file_stem, member_name, word
from leapp_build.errors import Diagnostic, ExportError
from leapp_build.ir.noise import noise_kind
from leapp_build.ir.pipeline import Endpoint, Node
from leapp_build.ir.port import Port, shape_text
from leapp_build.ir.semantics import axis_labels
from leapp_build.ir.tensors import Array
from leapp_build.runtime.checksums import file_digests
from leapp_build.runtime.plan import initial_values
from leapp_build.runtime.spec import Spec


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    key: str
    """`node/port`."""
    port: Port
    holder: str
    """What comes before its name in a tick's code, such as `inputs->`."""
    source: Field | None = None
    """For an output or a state: the node's output that it is copied from when the tick ends."""

    @property
    def place(self) -> str:
        return self.holder + self.name

    @property
    def type(self) -> str:
        return C_TYPES[self.port.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.port.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.port.dtype

    @property
    def distribution(self) -> str:
        return str(noise_kind(self.port)).removeprefix("noise/")

    @property
    def remark(self) -> str:
        return f"{self.key} {shape_text(self.port)} {self.port.semantics.get('kind', '')}"


@dataclass(frozen=True)
class Call:
    node: Node
    inputs: Sequence[Field]
    outputs: Sequence[Field]

    @property
    def fields(self) -> list[Field]:
        return [*self.inputs, *self.outputs]


@dataclass(frozen=True)
class Table:
    name: str
    port: str
    axis: int
    items: Sequence[str]


class Interface:
    """The ports have the names that they would have in the linked bundle."""

    def __init__(self, spec: Spec, name: str | None = None) -> None:
        if problems := list(_unfit(spec)):
            raise ExportError(*problems)
        pipeline, linking = spec.pipeline, plan_linking(spec.pipeline)
        self.spec, self.name = spec, word(name or pipeline.name)
        self.stem = file_stem(self.name)
        self.sha256 = file_digests(spec.path, "sha256")[0]
        given = pipeline.configs.get("frequency")
        self.frequency = given if type(given) in (int, float) and 0 < given < math.inf else None  # type: ignore[operator]
        self.initial: Mapping[str, Array] = {str(each): array for each, array in initial_values(spec).items()}

        types = [f"{self.name}_{each}" for each in ("inputs", "outputs", "noise", "state")]
        inner, outer = Names([*types, "draws"]), Names([*types, "scratch", "random"])
        made = {
            at: Field(inner.claim(member_name(f"{at.node} {at.port}")), str(at), port, "state->scratch.")
            for at, port in spec.ports("output").items()
        }

        def field(at: Endpoint, port: Port, holder: str, source: Endpoint | None = None) -> Field:
            return Field(outer.claim(member_name(port.name)), str(at), port, holder, made[source] if source else None)

        def given_ones(holder: str, wanted: Callable[[Port], object]) -> dict[Endpoint, Field]:
            return {at: field(at, linking.inputs[at], holder) for at in spec.inputs if wanted(linking.inputs[at])}

        inputs, noise = given_ones("inputs->", lambda port: not noise_kind(port)), given_ones("noise->", noise_kind)
        self.outputs = [field(at, linking.outputs[at], "outputs->", at) for at in pipeline.outputs]
        feedback = {edge.target: edge.source for edge in pipeline.edges if edge.feedback}
        state = {at: field(at, linking.inputs[at], "state->", source) for at, source in feedback.items()}
        self.inputs, self.noise, self.state, self.made = (list(each.values()) for each in (inputs, noise, state, made))

        read = {edge.target: made[edge.source] for edge in pipeline.edges} | inputs | noise | state
        self.calls = [
            Call(
                node,
                [read[Endpoint(node.name, port.name)] for port in node.inputs],
                [made[Endpoint(node.name, port.name)] for port in node.outputs],
            )
            for node in pipeline.nodes
        ]

    @property
    def fields(self) -> list[Field]:
        return [*self.inputs, *self.noise, *self.outputs, *self.state, *self.made]

    @property
    def tables(self) -> list[Table]:
        """Of element names."""
        names, tables = Names(["map_names"]), []
        for field in (*self.inputs, *self.outputs):
            for axis, items in (labels := axis_labels(field.port)).items():
                name = field.name.rstrip("_") + (f"_axis{axis}" if len(labels) > 1 else "")
                tables.append(Table(names.claim(f"{name}_names"), field.name, axis, items))
        return tables


def _unfit(spec: Spec) -> Iterator[Diagnostic]:
    for node in spec.pipeline.nodes:
        if (runtime := spec.models[node.name].runtime) != "onnx":
            found = f"is a `{runtime}` model" if runtime else "has no model"
            yield Diagnostic(f"`{node.name}` {found}, and code is generated from ONNX", hint="give it `backend: onnx`")
        for port in (*node.inputs, *node.outputs):
            if port.dynamic:
                problem = f"`{node.name}/{port.name}` has a size that varies, and in generated code every size is fixed"
                yield Diagnostic(problem, hint="remove its dynamic axes, and pad it to the largest size")
            elif port.dtype not in C_TYPES:
                problem = f"`{node.name}/{port.name}` is {port.dtype}, which C does not have"
                yield Diagnostic(problem, hint="make the port float32")
