"""Builds a TorchScript graph, and hands it to torch's TorchScript ONNX exporter."""

from __future__ import annotations

import contextlib
import functools
import importlib
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from leapp_build.aten.tensors import dtype_name
from leapp_build.ir.graph import Ref, TorchName, Value

_BITWISE = {f"aten::bitwise_{name}": f"Bitwise{name.title()}" for name in ("and", "or", "xor", "not")}
"""The exporter has these for booleans only."""


@functools.cache
def _exporter() -> Any:
    try:
        utils = importlib.import_module("torch.onnx._internal.torchscript_exporter.utils")
    except ImportError:  # Before torch 2.9.
        return importlib.import_module("torch.onnx.utils")
    utils._trigger_symbolic_function_registration()
    return utils


def has_symbolic(operator: Any, opset: int) -> bool:
    name = operator._schema.name if isinstance(operator, torch._ops.OpOverload) else ""
    return name in _BITWISE or bool(_exporter().registration.registry.is_registered_op(name, opset))


@contextlib.contextmanager
def _configured(opset: int) -> Iterator[None]:
    utils = _exporter()
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, utils.GLOBALS, "export_onnx_opset_version", utils.GLOBALS.export_onnx_opset_version)
        utils.GLOBALS.export_onnx_opset_version = opset
        for name, op_type in _BITWISE.items():
            utils.register_custom_op_symbolic(name, lambda g, *inputs, kind=op_type: g.op(kind, *inputs), opset)
            stack.callback(utils.unregister_custom_op_symbolic, name, opset)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield


def _tensor_type(value: Value) -> Any:
    dtype, shape = getattr(torch, value.dtype), value.shape or ()
    sizes: list[Any] = [size if isinstance(size, int) else None for size in shape]
    kind: Any = torch._C.TensorType
    if None in sizes:
        return kind.get().with_dtype(dtype).with_sizes(sizes)
    return kind.create_from_tensor(torch.empty((), dtype=dtype).expand(sizes))


class ScriptGraph:
    """Its values are numbered as a `Graph`'s are, and all are tensors."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self.graph: Any = torch._C.Graph()
        self.values = [self.graph.addInput(f"input{i}").setType(_tensor_type(each)) for i, each in enumerate(inputs)]
        self.building = ""

    def constant(self, tensor: torch.Tensor) -> None:
        self.values.append(self.graph.insertConstant(tensor))

    def cast(self, ref: Ref, output: Value, name: str) -> None:
        self.call(torch.ops.aten.to.dtype, {"self": ref, "dtype": TorchName(output.dtype)}, [output], name)

    def call(self, operator: Any, arguments: Mapping[str, Any], outputs: Sequence[Value], name: str) -> None:
        """The names of its outputs start with `name`."""
        self.building, schema = name, operator._schema
        inputs = [self._argument(arguments.get(each.name, each.default_value), each.type) for each in schema.arguments]
        results = self._node(schema.name, inputs, [each.type for each in schema.returns])
        results[0].setDebugName(f"{name}whole")
        if isinstance(results[0].type(), torch.ListType):
            results = self._node("prim::ListUnpack", results, [torch.TensorType.get()] * len(outputs))
        for place, (result, output) in enumerate(zip(results, outputs, strict=True)):
            if not isinstance(result.type(), torch.TensorType):
                (result,) = self._node("prim::NumToTensor", [result], [torch.TensorType.get()])
            self.values.append(result.setType(_tensor_type(output)).setDebugName(f"{name}{place}"))

    def call_on_one_element(self, operator: Any, arguments: Mapping[str, Any], output: Value, name: str) -> None:
        """Like `call`, for values of no dimensions, which the operator sees with the shape `[1]`."""
        first, lifted = len(self.values), dict(arguments)
        for key, ref in arguments.items():
            if isinstance(ref, Ref):
                dtype = dtype_name(self.values[ref.index].type().dtype())  # type: ignore[arg-type]
                self.call(torch.ops.aten.unsqueeze.default, {"self": ref, "dim": 0}, [Value(dtype, (1,))], name)
                lifted[key] = Ref(len(self.values) - 1)
        self.call(operator, lifted, [Value(output.dtype, (1,))], name)
        self.call(torch.ops.aten.squeeze.dim, {"self": Ref(len(self.values) - 1), "dim": 0}, [output], name)
        del self.values[first:-1]

    def export(self, results: Sequence[Ref], opset: int) -> bytes:
        self.building = ""
        for result in results:
            self.graph.registerOutput(self.values[result.index])
        utils, kind = _exporter(), torch.onnx.OperatorExportTypes.ONNX
        names = [value.debugName() for value in self.graph.inputs()]
        with _configured(opset):
            graph = utils._optimize_graph(self.graph, kind, params_dict={}, dynamic_axes={}, input_names=names)
        content: bytes = graph._export_onnx({}, opset, {}, False, kind, True, False, {}, True, "", {})[0]
        return content

    def culprit(self, error: Exception) -> str:
        """The name of an output of the operation that raised `error`, if it can be told."""
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "_run_symbolic_function":
                return " ".join(output.debugName() for output in frame.f_locals["node"].outputs())
        return self.building

    def _node(self, kind: str, inputs: Sequence[Any], types: Sequence[Any]) -> list[Any]:
        node = self.graph.insertNode(self.graph.create(kind, inputs, len(types)))
        return [output.setType(each) for output, each in zip(node.outputs(), types, strict=True)]

    def _argument(self, argument: Any, kind: Any) -> Any:
        if isinstance(kind, torch.OptionalType):
            kind = kind.getElementType()
        if isinstance(kind, torch.ListType) and argument is not None:
            given = argument if isinstance(argument, (tuple, list)) else [argument]
            items = [self._argument(each, kind.getElementType()) for each in given]
            return self._node("prim::ListConstruct", items, [kind])[0]
        if isinstance(argument, Ref):
            value = self.values[argument.index]
            if isinstance(kind, torch.TensorType):
                return value
            conversion = {"int": "aten::Int", "float": "aten::Float", "bool": "aten::Bool"}
            return self._node(conversion.get(str(kind), "aten::ScalarImplicit"), [value], [kind])[0]
        if isinstance(argument, TorchName):
            argument = getattr(torch, argument.name)
        is_whole_float = isinstance(kind, torch.FloatType) and argument is not None
        return self.graph.insertConstant(float(argument) if is_whole_float else argument)
