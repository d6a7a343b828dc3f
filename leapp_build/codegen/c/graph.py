"""Walks an ONNX model, and has each operator write its loops. Shapes follow from the inputs, as all are fixed."""

from __future__ import annotations

import contextlib
import inspect
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from leapp_build.codegen.c.folding import fold
from leapp_build.codegen.c.labels import Labels
from leapp_build.codegen.c.operators import COVERED, EXPANDED, NEWEST_OPSET
from leapp_build.codegen.c.operators.layout import concatenate
from leapp_build.codegen.c.operators.registry import OPERATORS, fixed
from leapp_build.codegen.c.tensor import Tensor, Unsupported
from leapp_build.codegen.c.writer import Label, Writer

Values = MutableMapping[str, Tensor]
_STANDARD = ("", "ai.onnx")
_DEEPEST = 64
_LONGEST = 10_000


class OperatorError(Exception):
    def __init__(self, node: onnx.NodeProto, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class GraphWriter:
    def __init__(self, writer: Writer, model: onnx.ModelProto, labels: Labels) -> None:
        self.writer, self.labels = writer, labels
        self._opset = _opset_of(model.opset_import, 1)
        self._functions = {(each.domain, each.name): each for each in model.functions}
        self._depth = 0

    def graph(self, graph: onnx.GraphProto, outer: Values, targets: Sequence[Tensor | None] = ()) -> list[Tensor]:
        """The outputs. Those that have a target are written there."""
        values = ChainMap({}, outer)
        names = [each.name for each in graph.output]
        nodes = _needed(graph.node, names)
        readers = dict.fromkeys(names, onnx.NodeProto()) | {name: node for node in nodes for name in _reads(node)}
        for each in (each for each in graph.initializer if each.name in readers and each.name not in outer):
            with _blaming(readers[each.name]):
                values[each.name] = self.writer.unit.constant(onnx.numpy_helper.to_array(each), each.name)
        places = {name: target for name, target in zip(names, targets, strict=False) if target is not None}
        self._run(nodes, names, values, places)
        for name, target in zip(names, targets, strict=False):
            if target is not None and values[name] is not target:
                self._deliver(target, values[name], name)
        return [values[name] for name in names]

    def _run(
        self,
        nodes: Sequence[onnx.NodeProto],
        results: Sequence[str],
        values: Values,
        places: Mapping[str, Tensor],
        within: Label | None = None,
    ) -> None:
        """`within` is the label of the operator whose definition these nodes are."""
        labels = [within] * len(nodes) if within else self.labels.of(nodes)
        uses = Counter([*results, *(name for node in nodes for name in _reads(node))])
        readers = {name: label for node, label in zip(nodes, labels, strict=True) for name in _reads(node)}
        for node, label in zip(nodes, labels, strict=True):
            self.writer.begin(label)
            self.writer.hint = node.op_type
            with _blaming(node):
                made = self._operator(node, values, label)
                if len(made) < len(node.output) and any(node.output[len(made) :]):
                    raise Unsupported(f"only its first {len(made)} outputs are covered")
                for name, tensor in zip(node.output, made, strict=False):
                    if name in places:
                        tensor = self._deliver(places[name], tensor, name)
                    elif uses[name] > 1 or readers.get(name, label) != label:
                        # Fused into its reader, it would be computed twice or under another line's name.
                        tensor = self.writer.store(tensor)
                    values[name] = tensor

    def _deliver(self, target: Tensor, tensor: Tensor, name: str) -> Tensor:
        if (tensor.dtype, tensor.shape) != (target.dtype, target.shape):
            sides = (f"{each.dtype} {list(each.shape)}" for each in (tensor, target))
            raise Unsupported(f"`{name}` is {' and should be '.join(sides)}")
        return self.writer.assign(target, tensor)

    def _operator(self, node: onnx.NodeProto, values: Values, label: Label) -> Sequence[Tensor]:
        inputs = [values[name] if name else None for name in node.input]
        if function := self._functions.get((node.domain, node.op_type)):
            return self._expand(function, node, inputs, label, function.attribute_proto)
        if node.domain not in _STANDARD or node.op_type not in COVERED:
            raise Unsupported("the generator does not cover this operator")
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        if schema.since_version > NEWEST_OPSET:
            raise Unsupported(f"its definition of opset {schema.since_version} is newer than the generator")
        if (folded := fold(node, schema.since_version, inputs)) is not None:
            return [
                self.writer.unit.constant(each, inputs[0].views[0].buffer.name if inputs[0] else "table")
                for each in folded
            ]
        attributes = {each.name: _plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}
        if node.op_type == "If":
            return self._conditional(values[node.input[0]], values, **attributes)
        if node.op_type == "Loop":
            return self._loop(inputs, values, **attributes)
        if node.op_type in EXPANDED:
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
            return self._expand(_definition(schema, node, inputs), node, inputs, label, defaults)

        handler = OPERATORS[node.op_type]
        parameters = inspect.signature(handler).parameters
        if unknown := sorted(attributes.keys() - parameters.keys()):
            raise Unsupported(f"the generator does not cover its attribute `{unknown[0]}`")
        context = {"opset": schema.since_version, "outputs": list(node.output)}
        made = handler(
            self.writer, *inputs, **attributes, **{key: context[key] for key in context if key in parameters}
        )
        return [made] if isinstance(made, Tensor) else made

    def _conditional(
        self, condition: Tensor, values: Values, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
    ) -> Sequence[Tensor]:
        if (known := condition.known) is not None:
            return self.graph(then_branch if known.item() else else_branch, values)
        writer = self.writer
        branch = writer.branch(condition)
        with writer.inside(branch.sides[0]):
            results = [writer.copy(each) for each in self.graph(then_branch, values)]
        with writer.inside(branch.sides[1]):
            self.graph(else_branch, values, results)
        return results

    def _loop(self, inputs: Sequence[Tensor | None], values: Values, body: onnx.GraphProto) -> Sequence[Tensor]:
        """Written out step by step, as the export had it before it rolled them up."""
        (count, going, *carried), writer = inputs, self.writer
        if count is None or (steps := int(fixed(count, "number of steps").item())) > _LONGEST:
            raise Unsupported(f"the generator covers only a fixed number of steps, up to {_LONGEST:,}")
        state, rows = [each for each in carried if each is not None], []
        for step in range(steps):
            if going is not None and not fixed(going, "condition"):
                break
            given = [writer.number(step, "int64"), writer.number(1, "bool"), *map(writer.store, state)]
            names = (each.name for each in body.input)
            going, *made = self.graph(body, ChainMap(dict(zip(names, given, strict=True)), values))
            state = made[: len(state)]
            rows.append([each.reshaped([1, *each.shape]) for each in made[len(state) :]])
        return [*state, *(concatenate(writer, *each, axis=0) for each in zip(*rows, strict=True))]

    def _expand(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        label: Label,
        defaults: Sequence[onnx.AttributeProto],
    ) -> Sequence[Tensor]:
        """Writes a function's body in the place of its call."""
        if self._depth == _DEEPEST:
            raise Unsupported("its definition calls itself")
        given = zip(function.input, inputs, strict=False)
        values = {name: self.writer.store(tensor) for name, tensor in given if tensor is not None}
        wanted = [name if used else "" for name, used in zip(function.output, node.output, strict=False)]
        attributes = {each.name: each for each in (*defaults, *node.attribute)}
        absent = set(function.input) - values.keys()
        body = [_bound(each, attributes, absent) for each in function.node]
        outer, self._opset = self._opset, _opset_of(function.opset_import, self._opset)
        self._depth += 1
        try:
            self._run(_needed(body, wanted), wanted, values, {}, label)
        except OperatorError as error:
            raise Unsupported(f"in its `{error.node.op_type}`, {error}") from error
        self._opset, self._depth = outer, self._depth - 1
        return [values[name] if name else self.writer.number(0, "bool") for name in wanted]


@contextlib.contextmanager
def _blaming(node: onnx.NodeProto) -> Iterator[None]:
    """A model from another tool may be malformed in any way, and NumPy or a signature is then the first to object."""
    try:
        yield
    except (Unsupported, ValueError, TypeError, LookupError, ZeroDivisionError, onnx.defs.SchemaError) as error:
        raise OperatorError(node, str(error)) from error


def _opset_of(imports: Sequence[onnx.OperatorSetIdProto], otherwise: int) -> int:
    return next((each.version for each in imports if each.domain in _STANDARD), otherwise)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """With the names that its branches read."""
    yield from filter(None, node.input)
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        yield from (each.name for each in graph.output)
        yield from (name for inner in graph.node for name in _reads(inner))


def _needed(nodes: Sequence[onnx.NodeProto], results: Sequence[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(filter(None, results)), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(_reads(node))
    return kept[::-1]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _definition(schema: Any, node: onnx.NodeProto, inputs: Sequence[Tensor | None]) -> onnx.FunctionProto:
    """The operator in terms of others, as the ONNX standard gives it."""
    function = onnx.FunctionProto()
    if schema.has_context_dependent_function:
        types = [(onnx.TypeProto() if each is None else _type_of(each)).SerializeToString() for each in inputs]
        version = schema.context_dependent_function_opset_versions[0]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    else:
        body = schema.get_function_with_opset_version(schema.function_opset_versions[0])
    function.ParseFromString(body)
    return function


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape
    )


def _bound(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> onnx.NodeProto:
    """A function's node, with the attributes of one call and without the inputs that this call leaves out."""
    inputs = ["" if name in absent else name for name in node.input]
    bound = onnx.helper.make_node(node.op_type, inputs, node.output, node.name, domain=node.domain)
    for each in node.attribute:
        if (given := attributes.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = each.name
            for inner in bound.attribute[-1].g.node if each.HasField("g") else ():
                inner.CopyFrom(_bound(inner, attributes, absent))
    return bound
