"""Translates a graph with the operator library and recorder of torch's dynamo exporter.

Its earlier stages, which capture a functional graph and find its shapes, would only repeat the trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass

from leapp_build.aten.interpreter import interpret, resolve_target
from leapp_build.aten.private import onnx as private
from leapp_build.aten.tensors import to_array
from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, data_type, describe
from leapp_build.backends.onnx.translate.exporter import CAST, CONSTANT, Untranslatable
from leapp_build.ir.graph import Graph, Op, Ref, TorchName, Value


def translates(target: str, opset: int) -> bool:
    found = (private.library_function(resolve_target(target), opset, is_complex) for is_complex in (False, True))
    return any(found)


def translate(graph: Graph, opset: int) -> ir.Model:
    inputs = [describe(private.symbolic_tensor(f"input{i}"), v) for i, v in enumerate(graph.given())]
    model = ir.Model(ir.Graph(inputs, [], nodes=[], opset_imports={"": private.LIBRARY_OPSET}), ir_version=10)
    described = graph.values()

    def add_nodes(index: int, op: Op, values: list[ir.Value]) -> list[ir.Value]:
        build = Builder(index, private.symbolic_tensor)
        try:
            outputs = _translate(op, values, described, build, model, opset)
            typed = [_typed(build, output, value) for output, value in zip(outputs, op.outputs, strict=True)]
        except Exception as error:
            raise Untranslatable(index, private.explain(error)) from error
        for node in build.nodes:
            node.meta[SOURCE] = index
        model.graph.extend(build.nodes)
        return typed

    values = interpret(graph, inputs, add_nodes)
    model.graph.outputs.extend(values[result.index] for result in graph.results)
    if model.functions:
        InlinePass()(model)
    return model


def _translate(
    op: Op, values: Sequence[ir.Value], described: Sequence[Value], build: Builder, model: ir.Model, opset: int
) -> Sequence[ir.Value]:
    def convert(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return [convert(item) for item in argument]
        if isinstance(argument, TorchName):
            is_dtype = isinstance(getattr(torch, argument.name), torch.dtype)
            return data_type(argument.name) if is_dtype else f"torch.{argument.name}"
        return values[argument.index] if isinstance(argument, Ref) else argument

    if op.target == CONSTANT:
        return [build.constant(to_array(op.args[0]))]
    if op.target == CAST:
        return [values[op.args[0].index]]
    if op.target == "aten.div.Tensor_mode" and "int" in op.outputs[0].dtype:
        # Only truncation gets here. It is what `Div` does, and the library would go through float32.
        return [build("Div", *convert(op.args))]
    is_complex = any(described[ref.index].dtype.startswith("complex") for ref in op.refs())
    function = private.library_function(resolve_target(op.target), opset, is_complex)
    if function is None:
        raise NotImplementedError("the exporter has no translation for complex operands")
    kwargs = {name: convert(argument) for name, argument in op.kwargs.items() if (name, argument) != ("dtype", None)}
    result, nodes, functions = private.record(function, convert(op.args), kwargs, opset)
    build.nodes += nodes
    for each in functions:
        for output in each.outputs:
            output.shape = None  # The library's annotations claim that they are scalars.
        model.functions.setdefault(each.identifier(), each)
        model.opset_imports.setdefault(each.domain, 1)
    if isinstance(result, Sequence):
        return result
    if op.unpacks:
        return [build("SequenceAt", result, build.integers(item)) for item in range(len(op.outputs))]
    return [result]


def _typed(build: Builder, output: ir.Value, value: Value) -> ir.Value:
    """The library does not always give torch's dtype. Where it does, the cast is removed later."""
    if output.dtype == data_type(value.dtype) and output.shape is not None and output.shape.is_static():
        return output
    return describe(build("Cast", output, to=data_type(value.dtype)), value)
