"""Translates a graph with torch's TorchScript exporter.

The TorchScript graph is written out with the types that a trace would give it. Tracing would need the weights' values,
and would freeze dynamic sizes.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir
import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private import onnx as private
from leapp_build.aten.private.onnx_torchscript import ScriptGraph, has_symbolic
from leapp_build.backends.onnx.passes.editing import Builder, data_type, describe, mark_sources, source_in, source_name
from leapp_build.backends.onnx.translate.exporter import CAST, CONSTANT, Untranslatable
from leapp_build.backends.onnx.translate.promotion import named_arguments, number_arguments
from leapp_build.ir.graph import Graph, Op, Value

_OLDEST_OPSET, _NEWEST_OPSET = 17, 20
"""Below 17 our own conversion reaches more operators than the exporter does."""
_ALSO_POINTWISE = ("rsub", "floor_divide", "masked_fill", "isclose")
_RENAMED = {"aten.sym_size.int": "aten.size.int"}


def translates(target: str, opset: int) -> bool:
    operator = resolve_target(_RENAMED.get(target, target))
    return has_symbolic(operator, _nearest(opset))


def translate(graph: Graph, opset: int) -> ir.Model:
    script, values = ScriptGraph(graph.given()), graph.values()
    try:
        for index, op in enumerate(graph.ops):
            name = source_name(index)
            if op.target == CONSTANT:
                script.constant(op.args[0])
            elif op.target == CAST:
                script.cast(op.args[0], op.outputs[0], name)
            elif _on_lone_doubles(op, values):
                script.call_on_one_element(resolve_target(op.target), named_arguments(op), op.outputs[0], name)
            else:
                script.call(resolve_target(_RENAMED.get(op.target, op.target)), named_arguments(op), op.outputs, name)
        content = script.export(graph.results, _nearest(opset))
    except Exception as error:
        raise Untranslatable(source_in(script.culprit(error)), private.explain(error)) from error
    model = ir.from_proto(onnx.load_model_from_string(content))
    for node in model.graph.all_nodes():
        for output in node.outputs:
            output.shape = output.type = None  # The exporter's guesses are not always right.
    for value, described in zip(model.graph.inputs, graph.given(), strict=True):
        describe(value, described)
    mark_sources(model.graph)
    # The exporter's type analysis sometimes leaves a 0-d result in float32.
    build = Builder(None)
    for place, result in enumerate(graph.results):
        model.graph.outputs[place] = build.cast(model.graph.outputs[place], data_type(values[result.index].dtype))
    model.graph.extend(build.nodes)
    return model


def _on_lone_doubles(op: Op, values: Sequence[Value]) -> bool:
    """The exporter takes a float64 of no dimensions for a Python number, and would compute with it in float32."""
    touched = [*(values[ref.index] for ref in op.refs()), *op.outputs]
    if op.unpacks or any(value.shape for value in touched) or all(value.dtype != "float64" for value in touched):
        return False
    tagged = torch.Tag.pointwise in resolve_target(op.target).tags  # type: ignore[attr-defined]
    return (tagged or op.target.split(".")[1] in _ALSO_POINTWISE) and not number_arguments(op)


def _nearest(opset: int) -> int:
    return min(max(opset, _OLDEST_OPSET), _NEWEST_OPSET)
