"""Makes every node one that ONNX Runtime has a CPU kernel for.

It has few for float64 and for small integers, which is what NumPy code computes in. Such a node runs in a wider type
between two casts. float64 has none wider, so it uses a formula where we have one, and float32 with a warning elsewhere.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir import DataType
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from leapp_build.backends.onnx.editing import SOURCE, Builder
from leapp_build.backends.onnx.opsets import schema_at
from leapp_build.backends.onnx.options import Options, release
from leapp_build.backends.onnx.program import Untranslatable

_SMALL = (DataType.INT32, DataType.INT64, DataType.FLOAT)
_STAND_INS = {
    **dict.fromkeys((DataType.BOOL, DataType.INT8, DataType.INT16, DataType.UINT8, DataType.UINT16), _SMALL),
    **dict.fromkeys((DataType.INT32, DataType.UINT32, DataType.UINT64), (DataType.INT64, DataType.DOUBLE)),
    **dict.fromkeys((DataType.FLOAT16, DataType.BFLOAT16, DataType.DOUBLE), (DataType.FLOAT,)),
    DataType.INT64: (DataType.DOUBLE,),
}
_RECENT_KERNELS: dict[str, str] = {}
"""The types that each operator has gained since ONNX Runtime 1.15. A file for an older target does without them."""


def fit_kernels(model: ir.Model, options: Options) -> list[tuple[int | None, str]]:
    """Returns the source and operator of each node that lost precision."""
    cautious = options.runtime is not None and options.runtime < release(onnxruntime.__version__)
    narrowed = []
    for node in model.graph.all_nodes():
        schema = schema_at(node.op_type, options.opset_version)
        assert schema is not None
        infer_types(node, schema)
        if node.op_type in ("Constant", "Cast"):
            continue
        build = Builder(node.meta.get(SOURCE))
        for variable, dtype in _bound(schema.inputs, node.inputs).items():
            usable = _usable_types(node.op_type, options.opset_version, variable, cautious)
            # ONNX Runtime casts float16 by itself on a CPU, and a GPU has the kernels.
            if usable is None or dtype in usable or (dtype == DataType.FLOAT16 and DataType.FLOAT in usable):
                continue
            if dtype == DataType.DOUBLE and node.op_type in _FORMULAS:
                build.replace(node, [_FORMULAS[node.op_type](_Doubles(build), node.inputs[0])])
                break
            stand_in = next((each for each in _STAND_INS.get(dtype, ()) if each in usable), None)
            if stand_in is None:
                raise Untranslatable(build.source, f"ONNX Runtime has no `{node.op_type}` for {dtype.numpy().name}")
            if dtype == DataType.DOUBLE:
                narrowed.append((build.source, node.op_type))
            _run_as(node, schema, variable, dtype, stand_in, build)
            break
    return narrowed


def infer_types(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    """ONNX's own inference gives up on a type that the operator does not allow, which is the case we mend."""
    if all(output.type is not None for output in node.outputs):
        return
    bound = _bound(schema.inputs, node.inputs)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    for variable, output in _paired(schema.outputs, node.outputs):
        only = _tensor_types(allowed.get(variable, [variable]))
        if output.type is None and node.op_type == "Cast":
            output.dtype = DataType(node.attributes["to"].as_int())
        elif output.type is None and (variable in bound or len(only) == 1):
            output.dtype = bound.get(variable) or only.pop()


def _paired(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], values: Sequence[ir.Value | None]
) -> Iterator[tuple[str, ir.Value]]:
    for index, value in enumerate(values):
        if value is not None:
            yield formals[min(index, len(formals) - 1)].type_str, value


def _bound(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], values: Sequence[ir.Value | None]
) -> dict[str, DataType]:
    return {name: value.type.dtype for name, value in _paired(formals, values) if isinstance(value.type, ir.TensorType)}


def _tensor_types(names: Sequence[str]) -> set[DataType]:
    inner = (name[7:-1].upper() for name in names if name.startswith("tensor("))
    return {DataType[name] for name in inner if name in DataType.__members__}


@functools.cache
def _kernels() -> dict[str, list[tuple[range, dict[str, list[str]]]]]:
    found: dict[str, list[tuple[range, dict[str, list[str]]]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            first, last = kernel.version_range
            found.setdefault(kernel.op_name, []).append((range(first, last + 1), kernel.type_constraints))
    return found


@functools.cache
def _usable_types(op_type: str, opset: int, variable: str, cautious: bool) -> set[DataType] | None:
    schema = schema_at(op_type, opset)
    assert schema is not None
    allowed = next(
        (each.allowed_type_strs for each in schema.type_constraints if each.type_param_str == variable), None
    )
    if allowed is None:
        return None
    kernels = [types for opsets, types in _kernels().get(op_type, []) if schema.since_version in opsets]
    if not kernels:  # The runtime expands the operator's definition, whose parts are sure to exist for float32 only.
        return _tensor_types(allowed) - {DataType.DOUBLE, DataType.BFLOAT16}
    usable = _tensor_types(allowed) & _tensor_types(
        [name for types in kernels for name in types.get(variable, allowed)]
    )
    return usable - {DataType[name] for name in _RECENT_KERNELS.get(op_type, "").split() if cautious}


def _run_as(
    node: ir.Node, schema: onnx.defs.OpSchema, variable: str, dtype: DataType, stand_in: DataType, build: Builder
) -> None:
    casts = {
        value: build.cast(value, stand_in) for name, value in _paired(schema.inputs, node.inputs) if name == variable
    }
    inputs = [None if value is None else casts.get(value, value) for value in node.inputs]
    outputs = build.several(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    paired = _paired(schema.outputs, outputs)
    build.replace(node, [build.cast(value, dtype) if name == variable else value for name, value in paired])


class _Doubles:
    """A builder that takes Python numbers as float64 operands."""

    def __init__(self, build: Builder) -> None:
        self.build = build

    def __call__(self, op_type: str, *operands: ir.Value | float | None) -> ir.Value:
        numbers = (int, float)
        return self.build(
            op_type, *(self.build.constant(np.array(x, np.float64)) if isinstance(x, numbers) else x for x in operands)
        )


def _atan(f: _Doubles, x: ir.Value) -> ir.Value:
    """The float32 answer, plus the tangent of the tiny angle that it is off by."""
    x = f("Clip", x, -1e30, 1e30)
    guess = f.build.cast(f("Atan", f.build.cast(x, DataType.FLOAT)), DataType.DOUBLE)
    sin, cos = f("Sin", guess), f("Cos", guess)
    return f("Add", guess, f("Div", f("Sub", f("Mul", x, cos), sin), f("Add", cos, f("Mul", x, sin))))


def _asinh(f: _Doubles, x: ir.Value) -> ir.Value:
    return f("Mul", f("Sign", x), f("Log", f("Add", f("Abs", x), f("Sqrt", f("Add", f("Mul", x, x), 1)))))


_FORMULAS: dict[str, Callable[..., ir.Value]] = {
    "Cos": lambda f, x: f("Sub", 1, f("Mul", 2, f("Pow", f("Sin", f("Mul", x, 0.5)), 2))),
    "Tan": lambda f, x: f("Div", f("Sin", x), f("Cos", x)),
    "Atan": _atan,
    "Asin": lambda f, x: f("Atan", f("Div", x, f("Sqrt", f("Mul", f("Sub", 1, x), f("Add", 1, x))))),
    "Acos": lambda f, x: f("Mul", 2, f("Atan", f("Sqrt", f("Div", f("Sub", 1, x), f("Add", 1, x))))),
    "Cosh": lambda f, x: f("Add", *(f("Exp", f("Sub", each, math.log(2))) for each in (x, f("Neg", x)))),
    "Sinh": lambda f, x: f("Mul", f("Tanh", x), f("Cosh", x)),
    "Asinh": _asinh,
    "Acosh": lambda f, x: f("Log", f("Add", x, f("Mul", f("Sqrt", f("Sub", x, 1)), f("Sqrt", f("Add", x, 1))))),
    "Atanh": lambda f, x: f("Mul", 0.5, f("Log", f("Div", f("Add", 1, x), f("Sub", 1, x)))),
    "Softplus": lambda f, x: f("Add", f("Max", x, 0), f("Log", f("Add", 1, f("Exp", f("Neg", f("Abs", x)))))),
}
