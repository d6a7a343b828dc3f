"""Makes every node one that ONNX Runtime has a CPU kernel for.

It has few for float64 and for small integers, which is what NumPy code computes in. Such a node runs in a wider type
between two casts. float64 has none wider, so it uses a formula where we have one, and float32 with a warning elsewhere.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper
from onnx_ir import DataType

from leapp_build.backends.onnx.options import Options, release
from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, schema_at
from leapp_build.backends.onnx.passes.formulas import Formula
from leapp_build.backends.onnx.sessions import lowest_ir_version, open_session

_SMALL = (DataType.INT32, DataType.INT64, DataType.FLOAT)
_STAND_INS = {
    **dict.fromkeys((DataType.BOOL, DataType.INT8, DataType.INT16, DataType.UINT8, DataType.UINT16), _SMALL),
    **dict.fromkeys((DataType.INT32, DataType.UINT32, DataType.UINT64), (DataType.INT64, DataType.DOUBLE)),
    **dict.fromkeys((DataType.FLOAT16, DataType.BFLOAT16, DataType.DOUBLE), (DataType.FLOAT,)),
    DataType.INT64: (DataType.DOUBLE,),
}
_LOSSES = {(DataType.DOUBLE, DataType.FLOAT), (DataType.INT64, DataType.DOUBLE)}
_BASICS = "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual"
_RECENT_KERNELS = {
    "BFLOAT16": "LayerNormalization",
    "BOOL": "SplitToSequence Trilu",
    "DOUBLE": "Cos Elu HardSigmoid HardSwish Mish ReduceProd Selu Softplus Softsign ThresholdedRelu Unique",
    "INT8": f"{_BASICS} ArgMin DepthToSpace Max Min SpaceToDepth TopK Where",
    "INT16": f"{_BASICS} Neg TopK",
    "INT32": "Trilu",
    "INT64": "ArgMax ArgMin ReduceMean Relu",
    "UINT8": f"{_BASICS} ArgMin DepthToSpace Max Min SpaceToDepth TopK",
    "UINT16": _BASICS,
    "UINT32": f"{_BASICS} PRelu Where",
    "UINT64": _BASICS,
}
"""By type, the operators that have gained it since ONNX Runtime 1.15. A file for an older target does without them."""


Formals = Sequence[onnx.defs.OpSchema.FormalParameter]
Types = dict[str, DataType]
"""By the type variables of an operator's schema, such as `T`."""


def fit_kernels(model: ir.Model, options: Options) -> list[tuple[int | None, str]]:
    """Returns the source of each node that lost precision, and the reason."""
    cautious = options.runtime is not None and options.runtime < release(onnxruntime.__version__)
    narrowed = []
    for node in model.graph.all_nodes():
        schema = schema_at(node.op_type, options.opset_version)
        assert schema is not None
        _infer_types(node, schema)
        given = _bound(schema.inputs, node.inputs)
        if set(given.values()) <= {DataType.FLOAT} or not _can_probe(node):
            continue
        runs = (types for types in _choices(schema, given, cautious) if _loads(_probe(node, schema, types, options)))
        chosen, build = next(runs, given), Builder(node.meta.get(SOURCE))
        narrows = any(dtype == DataType.DOUBLE != chosen[variable] for variable, dtype in given.items())
        if narrows and node.op_type in _FORMULAS:
            f = Formula(node)
            f.build.replace(node, [_FORMULAS[node.op_type](f, node.inputs[0])])
        elif chosen != given:
            lost = [each for name, each in given.items() if (each, chosen[name]) in _LOSSES]
            narrowed += [(build.source, _loss(node.op_type, each)) for each in lost]
            _run_as(node, schema, given, chosen, build)
    return narrowed


def _loss(op_type: str, dtype: DataType) -> str:
    stand_in = "float32, which holds 7 digits" if dtype == DataType.DOUBLE else "float64, which holds 15 digits"
    return f"ONNX Runtime has no {dtype.numpy().name} `{op_type}`, so this runs in {stand_in}"


def infer_types(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if schema := schema_at(node.op_type, model.opset_imports[""]):
            _infer_types(node, schema)


def _infer_types(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    """ONNX's own inference gives up on a type that the operator does not allow, which is the case we mend."""
    if all(output.type is not None for output in node.outputs):
        return
    bound = _bound(schema.inputs, node.inputs)
    for variable, output in _paired(schema.outputs, node.outputs):
        only = _tensor_types(schema, variable)
        if output.type is None and node.op_type == "Cast":
            output.dtype = DataType(node.attributes["to"].as_int())
        elif output.type is None and (variable in bound or len(only) == 1):
            output.dtype = bound.get(variable) or only.pop()


def _paired(formals: Formals, values: Sequence[ir.Value | None]) -> Iterator[tuple[str, ir.Value]]:
    for index, value in enumerate(values):
        if value is not None:
            yield formals[min(index, len(formals) - 1)].type_str, value


def _bound(formals: Formals, values: Sequence[ir.Value | None]) -> Types:
    return {name: value.type.dtype for name, value in _paired(formals, values) if isinstance(value.type, ir.TensorType)}


def _tensor_types(schema: onnx.defs.OpSchema, variable: str) -> set[DataType]:
    names = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}.get(variable, [variable])
    inner = (name[7:-1].upper() for name in names if name.startswith("tensor("))
    return {DataType[name] for name in inner if name in DataType.__members__}


def _choices(schema: onnx.defs.OpSchema, given: Types, cautious: bool) -> Iterator[Types]:
    """The types that the node could run in, its own first."""
    missing = {DataType[name] for name, ops in _RECENT_KERNELS.items() if cautious and schema.name in ops.split()}
    if schema.name in ("LSTM", "GRU", "RNN"):  # Their float64 kernels load, and then refuse to run.
        missing.add(DataType.DOUBLE)

    def candidates(variable: str) -> list[DataType]:
        usable = _tensor_types(schema, variable) - missing
        return [each for each in (given[variable], *_STAND_INS.get(given[variable], ())) if each in usable]

    return (dict(zip(given, types, strict=True)) for types in itertools.product(*map(candidates, given)))


def _can_probe(node: ir.Node) -> bool:
    has_body = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
    on_tensors = all(value is None or isinstance(value.type, ir.TensorType) for value in node.inputs)
    return on_tensors and not has_body and node.op_type != "Cast"


def _probe(node: ir.Node, schema: onnx.defs.OpSchema, types: Types, options: Options) -> bytes:
    """A model of the node alone."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    alone = helper.make_node(node.op_type, names, [f"y{index}" for index in range(len(node.outputs))])
    alone.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    paired = zip(filter(None, names), _paired(schema.inputs, node.inputs), strict=True)
    inputs = [helper.make_tensor_value_info(name, types[variable], None) for name, (variable, _) in paired]
    graph = helper.make_graph([alone], "probe", inputs, [helper.make_empty_tensor_value_info("y0")])
    opset = options.opset_version
    model = helper.make_model(
        graph, ir_version=lowest_ir_version(opset), opset_imports=[helper.make_opsetid("", opset)]
    )
    return bytes(model.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _loads(model: bytes) -> bool:
    try:
        open_session(onnx.load_model_from_string(model))
    except Exception:  # ONNX Runtime's errors share no base class.
        return False
    return True


def _run_as(node: ir.Node, schema: onnx.defs.OpSchema, given: Types, chosen: Types, build: Builder) -> None:
    changed = {variable for variable in given if chosen[variable] != given[variable]}
    paired = _paired(schema.inputs, node.inputs)
    cast = iter([build.cast(value, chosen[name]) if name in changed else value for name, value in paired])
    inputs = [None if value is None else next(cast) for value in node.inputs]
    outputs = build.several(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    paired = _paired(schema.outputs, outputs)
    build.replace(node, [build.cast(value, given[name]) if name in changed else value for name, value in paired])


def _atan(f: Formula, x: ir.Value) -> ir.Value:
    """Corrects the float32 angle by its error, which is so small that it equals its own tangent."""
    x = f("Clip", x, -1e30, 1e30)
    guess = f.build.cast(f("Atan", f.build.cast(x, DataType.FLOAT)), DataType.DOUBLE)
    sin, cos = f("Sin", guess), f("Cos", guess)
    return f("Add", guess, f("Div", f("Sub", f("Mul", x, cos), sin), f("Add", cos, f("Mul", x, sin))))


_FORMULAS: dict[str, Callable[..., ir.Value]] = {
    "Cos": lambda f, x: f("Sub", 1, f("Mul", 2, f("Pow", f("Sin", f("Mul", x, 0.5)), 2))),
    "Tan": lambda f, x: f("Div", f("Sin", x), f("Cos", x)),
    "Atan": _atan,
    "Asin": lambda f, x: f("Atan", f("Div", x, f("Sqrt", f("Mul", f("Sub", 1, x), f("Add", 1, x))))),
    "Acos": lambda f, x: f("Mul", 2, f("Atan", f("Sqrt", f("Div", f("Sub", 1, x), f("Add", 1, x))))),
    "Softplus": lambda f, x: f("Add", f("Max", x, 0), f("Log", f("Add", 1, f("Exp", f("Neg", f("Abs", x)))))),
}
