"""Moves a model to exactly the opset that was asked for.

The libraries' converters go up well. Going down they give up on common operators, or keep the old opset silently.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import version_converter

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, constant_of, schema_at, source_in
from leapp_build.backends.onnx.translate.exporter import Untranslatable

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_NEWER_MODES = {("reduction", "max"): 18, ("reduction", "min"): 18, ("mode", "wrap"): 19}
_END = np.iinfo(np.int64).max


def convert_opset(model: ir.Model, opset: int) -> None:
    written = model.opset_imports[""]
    if opset > written:
        try:
            version_converter.convert_version(model, opset)
        except (ValueError, RuntimeError) as error:
            raise Untranslatable(source_in(str(error)), str(error), "lower `opset_version`") from error
    for node in model.graph.all_nodes():
        if node.domain:
            raise Untranslatable(node.meta.get(SOURCE), f"it needs `{node.domain}.{node.op_type}`, which is not ONNX's")
        since, rule = _OLDER_FORMS.get(node.op_type, (0, None))
        build = Builder(node.meta.get(SOURCE))
        if rule and opset < since <= written and (outputs := rule(node, build)):
            build.replace(node, outputs)
        else:
            _fit(node, opset, max(written, opset))
    model.opset_imports.clear()
    model.opset_imports[""] = opset


def _fit(node: ir.Node, opset: int, written: int) -> None:
    """Drop the attributes that only restate a newer default, and refuse what is left over."""
    node.version = None
    schema, newer = schema_at(node.op_type, opset), schema_at(node.op_type, written)
    if schema and newer:
        for name in [name for name in node.attributes if name not in schema.attributes and name in newer.attributes]:
            default = newer.attributes[name].default_value
            if default.type and ir.serde.deserialize_attribute(default).value == node.attributes[name].value:
                del node.attributes[name]
    while node.inputs and node.inputs[-1] is None:
        node.resize_inputs(len(node.inputs) - 1)
    if not _exists(node, opset):
        first = next((later for later in range(opset, onnx.defs.onnx_opset_version()) if _exists(node, later)), None)
        reason = f"it needs a form of ONNX's `{node.op_type}` that opset {opset} lacks"
        raise Untranslatable(node.meta.get(SOURCE), reason, f"set `opset_version` to {first} or more" if first else "")


def _exists(node: ir.Node, opset: int) -> bool:
    schema = schema_at(node.op_type, opset)
    if schema is None or len(node.inputs) > schema.max_input:
        return False
    modes = [(name, each.value) for name, each in node.attributes.items() if each.type == ir.AttributeType.STRING]
    known = not node.attributes or node.attributes.keys() <= schema.attributes.keys()
    return known and all(_NEWER_MODES.get(mode, 0) <= opset for mode in modes)


Outputs = list[ir.Value] | None
"""What replaces a node's outputs, or None where the node stays."""


def _reduce(node: ir.Node, build: Builder) -> Outputs:
    given = node.inputs[1] if len(node.inputs) > 1 else None
    axes = np.zeros(0) if given is None else constant_of(given)
    if axes is None or (given is None and "noop_with_empty_axes" not in node.attributes):
        return None
    if not axes.size and node.attributes.get_int("noop_with_empty_axes"):
        return [build("Identity", node.inputs[0])] if node.op_type[6:] in ("Max", "Mean", "Min", "Prod") else None
    chosen = {"axes": axes.reshape(-1).tolist()} if axes.size else {}
    return [build(node.op_type, node.inputs[0], keepdims=node.attributes.get_int("keepdims", 1), **chosen)]


def _split(node: ir.Node, build: Builder) -> Outputs:
    if "num_outputs" not in node.attributes:
        return None
    whole, axis, count = node.inputs[0], node.attributes.get_int("axis", 0), len(node.outputs)
    size = whole.shape[axis] if whole is not None and whole.shape is not None else None
    if not isinstance(size, int):
        return build.several("Split", [whole], {"axis": axis}, count)
    step = -(-size // count)
    sizes = build.integers([step] * (count - 1) + [size - step * (count - 1)])
    return build.several("Split", [whole, sizes], {"axis": axis}, count)


def _reshape(node: ir.Node, build: Builder) -> Outputs:
    shape = constant_of(node.inputs[1])
    dtype = node.inputs[0].dtype if node.inputs[0] else None
    if node.attributes.get_int("allowzero") and shape is not None and not shape.all() and dtype:
        return [build.constant(np.zeros(shape.tolist(), dtype.numpy()))]
    node.attributes.pop("allowzero", None)
    return None


def _shape(node: ir.Node, build: Builder) -> Outputs:
    if not node.attributes:
        return None
    start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", _END)
    return [build("Slice", build("Shape", node.inputs[0]), build.integers([start]), build.integers([end]))]


def _cast_like(node: ir.Node, build: Builder) -> Outputs:
    value, like = node.inputs
    return [build.cast(value, like.dtype)] if value is not None and like is not None and like.dtype else None


def _average_pool(node: ir.Node, build: Builder) -> Outputs:
    if set(node.attributes.get_ints("dilations", [1])) == {1}:
        node.attributes.pop("dilations", None)
    return None


def _layer_normalization(node: ir.Node, build: Builder) -> Outputs:
    given, scale, bias = (*node.inputs, None)[:3]
    assert given is not None and given.dtype is not None
    axis = node.attributes.get_int("axis", -1)
    if axis >= 0 and given.shape is None:
        return None
    axes = list(range(axis if axis < 0 else axis - len(given.shape or ()), 0))
    working = ir.DataType.DOUBLE if given.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    x = given if given.dtype == working else build.cast(given, working)
    mean = build("ReduceMean", x, axes=axes)
    centred = build("Sub", x, mean)
    variance = build("ReduceMean", build("Mul", centred, centred), axes=axes)
    epsilon = build.constant(np.array(node.attributes.get_float("epsilon", 1e-5), working.numpy()))
    deviation = build("Sqrt", build("Add", variance, epsilon))
    normal = build("Div", centred, deviation)
    result = build("Mul", normal if x is given else build.cast(normal, given.dtype), scale)
    result = result if bias is None else build("Add", result, bias)
    return [result, mean, build("Reciprocal", deviation)][: len(node.outputs)]


def _hard_swish(node: ir.Node, build: Builder) -> Outputs:
    return [build("Mul", node.inputs[0], build("HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5))]


def _mish(node: ir.Node, build: Builder) -> Outputs:
    return [build("Mul", node.inputs[0], build("Tanh", build("Softplus", node.inputs[0])))]


def _trilu(node: ir.Node, build: Builder) -> Outputs:
    x, offset = (*node.inputs, None)[:2]
    assert x is not None and x.dtype is not None
    shape, zero, one = build("Shape", x), build.integers(0), build.integers(1)
    rows, columns = (build("Range", zero, build("Gather", shape, build.integers(axis)), one) for axis in (-2, -1))
    diagonal = build("Sub", columns, build("Unsqueeze", rows, build.integers([1])))
    comparison = "GreaterOrEqual" if node.attributes.get_int("upper", 1) else "LessOrEqual"
    kept = build(comparison, diagonal, zero if offset is None else offset)
    return [build("Where", kept, x, build.constant(np.zeros((), x.dtype.numpy())))]


_OLDER_FORMS: dict[str, tuple[int, Callable[[ir.Node, Builder], Outputs]]] = {
    **{f"Reduce{kind}": (18, _reduce) for kind in _REDUCTIONS},
    "AveragePool": (19, _average_pool),
    "CastLike": (15, _cast_like),
    "HardSwish": (14, _hard_swish),
    "LayerNormalization": (17, _layer_normalization),
    "Mish": (18, _mish),
    "Reshape": (14, _reshape),
    "Shape": (15, _shape),
    "Split": (18, _split),
    "Trilu": (14, _trilu),
}
"""By operator: the opset that brought its present form, and how to do without that."""
