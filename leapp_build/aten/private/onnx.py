"""The parts of torch's dynamo ONNX exporter that we drive directly, and its decompositions."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from leapp_build.aten.private.dispatch import schema
from leapp_build.aten.private.export import writes_in_place
from leapp_build.ir.graph import VARYING, Value

if TYPE_CHECKING:
    import onnx_ir as ir

LIBRARY_OPSET = 18


def explain(error: BaseException) -> str:
    """One line from the cause of an exporter's error."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, GuardOnDataDependentSymNode):
        return "its translation needs a fixed size where this one varies"
    return str(error).strip().partition("\n")[0].partition(" Please ")[0][:300] or type(error).__name__


def decomposition(operator: Any) -> Callable[..., Any] | None:
    """torch's own definition of an operator in terms of others."""
    from torch._decomp import decomposition_table

    if schema(operator) is None:
        return None
    if operator is torch.ops.aten._native_batch_norm_legit_no_training.default:
        # torch's own goes through an operator that claims to overwrite the running statistics.
        general = decomposition_table[torch.ops.aten._native_batch_norm_legit.default]
        return lambda *args: general(*args[:5], False, *args[5:])
    if operator._can_decompose():
        return operator  # type: ignore[no-any-return]
    return decomposition_table.get(operator) or getattr(operator, "impl_aten", None)


def trace_fake(
    function: Callable[..., Any], inputs: Sequence[Value]
) -> tuple[fx.GraphModule, Callable[[Any], int | str]]:
    """Trace `function` without data. Also returns what turns one of the trace's sizes into a `Value`'s.

    Varying sizes get no example value, so that a decomposition cannot specialize on one.
    """
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv, _constrain_range_for_size

    varies = any(value.shape is None or any(isinstance(size, str) for size in value.shape) for value in inputs)
    shapes = ShapeEnv()
    named: dict[str, torch.SymInt] = {}

    def size(given: int | str) -> int | torch.SymInt:
        if isinstance(given, int):
            return given
        if given == VARYING or given not in named:
            named[given] = shapes.create_unbacked_symint()
            _constrain_range_for_size(named[given], min=0 if given == VARYING else 1)
        return named[given]

    def example(value: Value) -> Any:
        if value.shape is None:
            return shapes.create_unbacked_symfloat() if "float" in value.dtype else shapes.create_unbacked_symint()
        return torch.empty([size(each) for each in value.shape], dtype=getattr(torch, value.dtype))

    def size_of(found: Any) -> int | str:
        if isinstance(found, int) or found.node.expr.is_number:
            return int(found)
        return next((name for name, each in named.items() if each.node.expr == found.node.expr), VARYING)

    with FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True) as mode, shapes.ignore_fresh_unbacked_symbols():
        examples = [example(value) for value in inputs]
    if varies and torch.__version__ < "2.13":  # It would fake them again, which needs the values of their sizes.
        for each in filter(torch.is_tensor, examples):
            mode.fake_tensor_converter.set_tensor_memo(each, each)
    trace = functools.partial(make_fx, tracing_mode="symbolic" if varies else "fake", _allow_non_fake_inputs=True)
    with torch.no_grad():
        module = trace(function)(*examples)
        if any(writes_in_place(node.target) for node in module.graph.nodes):
            module = trace(torch.func.functionalize(module))(*examples)
    module.graph.eliminate_dead_code()
    return module, size_of


@functools.cache
def _library() -> dict[tuple[str, bool], list[tuple[int, Callable[..., Any]]]]:
    """By operator name and complexness, the translations with the opset that each needs, best first.

    torch's `ONNXRegistry` holds the same, but parses the source of every function to get there.
    """
    importlib.import_module("onnxscript.function_libs.torch_lib.ops")
    from onnxscript.function_libs.torch_lib.registration import default_registry

    found: dict[tuple[str, bool], list[tuple[int, Callable[..., Any]]]] = {}
    try:
        from torch.onnx._internal.exporter._torchlib._torchlib_registry import get_torchlib_ops
    except ImportError:  # Before torch 2.7, onnxscript held them all.
        pass
    else:
        for each in sorted(get_torchlib_ops(), key=lambda each: -getattr(each, "opset_introduced", 0)):
            if schema(each.fx_target) is not None:
                entry = (getattr(each, "opset_introduced", 0), each.onnx_function)
                found.setdefault((each.fx_target.name(), each.is_complex), []).append(entry)  # type: ignore[union-attr]
    for name, functions in default_registry.items():
        for is_complex, overloads in ((False, functions.overloads), (True, functions.complex)):
            found.setdefault((name.removesuffix(".default"), is_complex), []).extend((0, each) for each in overloads)
    return found


def library_function(operator: Any, opset: int, is_complex: bool = False) -> Callable[..., Any] | None:
    choices = _library().get((operator.name(), is_complex), []) if schema(operator) is not None else []
    return next((function for needs, function in choices if needs <= max(opset, LIBRARY_OPSET)), None)


def symbolic_tensor(name: str | None = None) -> ir.Value:
    """A value with the Python operators that library functions use on their arguments."""
    import onnxscript
    from torch.onnx._internal.exporter._tensors import SymbolicTensor

    return SymbolicTensor(onnxscript.opset18, name=name)


@functools.cache
def _recorder_class() -> Any:
    from torch.onnx._internal.exporter import _building

    if hasattr(_building, "_determine_output_number"):
        return _building.OpRecorder

    class Counting(_building.OpRecorder):
        """An older recorder gives a node as many outputs as its schema lists."""

        def _call_op(self, signature: Any, inputs: Any, attributes: Any) -> Any:  # type: ignore[override]
            super()._call_op(signature, inputs, attributes)  # type: ignore[call-arg]
            node = self.nodes[-1]
            if node.op_type == "BatchNormalization" and not node.attributes.get_int("training_mode"):
                node.resize_outputs(1)
            elif node.op_type == "Split" and (count := node.attributes.get_int("num_outputs")):
                node.resize_outputs(count)
            return node.outputs

    return Counting


def record(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], opset: int
) -> tuple[Any, list[ir.Node], list[ir.Function]]:
    """Call a library function. Returns its result, the nodes that it made and the functions that those call."""
    import onnx_ir as ir
    import onnxscript

    recorder = _recorder_class()(onnxscript.values.Opset("", max(opset, LIBRARY_OPSET)), {})
    with onnxscript.evaluator.default_as(recorder):
        result = function(*args, **kwargs)
    functions = [
        ir.serde.deserialize_function(
            each.to_function_proto() if hasattr(each, "to_function_proto") else ir.to_proto(each)
        )
        for each in recorder.functions.values()
    ]
    return result, recorder.nodes, functions
