"""Writes everything about a node's ONNX file that does not depend on the weights' values."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.convert import convert
from leapp_build.backends.onnx.options import Options
from leapp_build.backends.onnx.passes.editing import SOURCE
from leapp_build.backends.onnx.passes.folding import find_folds, fold_model, static_shape
from leapp_build.backends.onnx.passes.functions import outline, scopes_of
from leapp_build.backends.onnx.passes.loops import roll_loops
from leapp_build.backends.onnx.sessions import lowest_ir_version, open_session
from leapp_build.backends.onnx.translate.exporter import Exporter, Untranslatable
from leapp_build.backends.onnx.write.plan import (
    MODEL_FILE,
    Names,
    Plan,
    Remark,
    Stored,
    fold_file,
    port_names,
    source_note,
)
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.ir.verdict import Tolerance


def lower(job: ExportJob, exporter: Exporter, folder: Path) -> None:
    options = Options.of(job)
    scopes = scopes_of(job, options) if options.modules_as_functions or options.aten_as_function else None
    try:
        model, narrowed = convert(job.graph, exporter, options)
    except Untranslatable as failure:
        raise _explained(failure, job, options) from failure
    remarks = [
        Remark(loss, source, hint="use the `jit` or `pt2` backend if it needs more")
        for loss, source in {loss: source for source, loss in reversed(narrowed)}.items()
    ]
    if options.report:
        remarks.append(_report(model.graph, job.graph))
    if options.verify:
        remarks += _verify(model, job.graph)
    stored = _take_out_weights(model, job.graph, options, folder)
    if options.optimize and scopes is None:
        roll_loops(model)
    stored = _name_values(model.graph, job.graph, stored)
    proto = _serialized(model)
    if scopes is not None:
        nodes, ops = (
            [node for node in model.graph.all_nodes() if node.meta.get(SOURCE) is not None],
            job.graph.all_ops(),
        )
        conditionals = {str(node.name) for node in nodes if node.op_type == "If" and ops[node.meta[SOURCE]].body}
        outline(proto, {str(node.name): scopes[node.meta[SOURCE]] for node in nodes}, conditionals)
    _note_sources(proto.graph, {node.name: node.meta.get(SOURCE) for node in model.graph.all_nodes()})
    proto.ir_version = lowest_ir_version(options.opset_version, bool(proto.functions))
    (folder / MODEL_FILE).write_bytes(proto.SerializeToString())
    Plan(tuple(stored), tuple(remarks)).save(folder)


def _explained(failure: Untranslatable, job: ExportJob, options: Options) -> ExportError:
    index = failure.index
    subject = "the graph" if index is None else f"`{job.graph.all_ops()[index].target}`"
    return ExportError(
        f"{subject} cannot be exported to ONNX opset {options.opset_version}: {failure.reason}",
        where=job.where(index),
        hint=failure.hint or "write it with other operations, or give this node the `jit` or `pt2` backend",
    )


def _take_out_weights(model: ir.Model, source: Graph, options: Options, folder: Path) -> list[Stored]:
    """Replace the model's weight inputs with the tensors that the file will store, some of them folded."""
    graph = model.graph
    weights = {value: index for index, value in enumerate(graph.inputs[len(source.inputs) :])}
    folds = find_folds(graph, list(weights)) if options.folds and not options.weights_as_inputs else []
    stored: dict[ir.Value, Stored] = {}

    def entry(value: ir.Value, weight: ir.Value, **how: Any) -> Stored:
        assert value.dtype is not None
        index = weights[weight]
        return Stored(source.weights[index].name, value.dtype.numpy().name, static_shape(value), index, **how)

    for number, fold in enumerate(folds):
        transposes = fold.only_transposes()
        if not transposes:
            proto = fold_model(fold, {weight: str(weights[weight]) for weight in fold.weights}, model)
            (folder / fold_file(number)).write_bytes(proto.SerializeToString())
        for place, (result, weight) in enumerate(fold.results.items()):
            value = ir.Value(type=result.type, shape=result.shape)
            result.replace_all_uses_with(value)
            stored[value] = entry(
                value, weight, transposed=transposes, fold=None if transposes else number, place=place
            )
    RemoveUnusedNodesPass()(model)
    stored |= {weight: entry(weight, weight) for weight in weights if weight.uses()}
    for _ in weights:
        graph.inputs.pop()
    graph.inputs.extend(sorted(stored, key=lambda value: stored[value].weight))
    return [stored[value] for value in graph.inputs[len(source.inputs) :]]


def _name_values(graph: ir.Graph, source: Graph, stored: list[Stored]) -> list[Stored]:
    """Give every value a unique name. Where names clash, ports keep theirs first, then weights."""
    count, names = len(source.inputs), Names()
    ends = zip([*graph.inputs[:count], *graph.outputs], [*source.inputs, *source.outputs], strict=True)
    for (value, port), name in zip(ends, [name for side in port_names(source) for name in side.values()], strict=True):
        value.name = names.claim(name)
        sizes = enumerate(value.shape or ())
        value.shape = ir.Shape([port.dynamic[axis].name if axis in port.dynamic else size for axis, size in sizes])
    stored = [dataclasses.replace(each, name=names.claim(each.name)) for each in stored]
    for value, each in zip(graph.inputs[count:], stored, strict=True):
        value.name = each.name
    outputs = set(graph.outputs)
    for index, node in enumerate(graph.all_nodes()):
        node.name = f"{node.op_type}_{index}"
        bodies = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
        for value in [*node.outputs, *(value for body in bodies for value in body.inputs)]:
            if value.name != "" and value not in outputs:
                value.name = names.claim(f"v{index}")
    return stored


def _serialized(model: ir.Model) -> onnx.ModelProto:
    """Without the inner values' shapes, and without the exporter's notes, which hold paths and stack traces."""
    for graph in (model.graph, *model.graph.subgraphs()):
        graph.name = "main_graph" if graph is model.graph else "body"
        for value in (output for node in graph for output in node.outputs if not output.is_graph_output()):
            value.type = value.shape = None
        for holder in (graph, *graph, *graph.inputs, *(output for node in graph for output in node.outputs)):
            holder.metadata_props.clear()
            holder.doc_string = None
    model.producer_name, model.producer_version = "leapp-build", None
    return ir.to_proto(model)


def _note_sources(graph: onnx.GraphProto, sources: Mapping[str | None, int | None]) -> None:
    """Generated code names its loops after the user's lines, which the file itself must not hold."""
    for node in graph.node:
        if (source := sources.get(node.name.removesuffix("_call"))) is not None:
            node.doc_string = source_note(source)
        for each in node.attribute:
            _note_sources(each.g, sources)


def _report(graph: ir.Graph, source: Graph) -> Remark:
    ops = source.all_ops()
    became: dict[str, Counter[str]] = {op.target: Counter() for op in ops}
    for node in graph.all_nodes():
        if node.op_type != "Constant" and node.meta.get(SOURCE) is not None:
            became[ops[node.meta[SOURCE]].target][node.op_type] += 1
    calls = Counter(op.target for op in ops)
    lines = [
        f"{calls[target]} {target} -> {', '.join(f'{n} {op_type}' for op_type, n in nodes.items()) or 'nothing'}"
        for target, nodes in became.items()
    ]
    return Remark("what the exporter made of each operator", level="note", details="\n".join(lines))


def _verify(model: ir.Model, graph: Graph) -> Iterator[Remark]:
    random, tolerance = np.random.default_rng(0), Tolerance()

    def made_up(dtype: str, shape: tuple[int, ...]) -> Array:
        # Positive, as a variance must be; small, so that sums stay tame; and zero as an index.
        scale = np.prod(shape[1:]) if "float" in dtype else np.inf
        return np.asarray(random.uniform(0.5, 1, shape) / max(scale, 1)).astype(numpy_dtype(dtype))

    inputs = [made_up(port.dtype, port.shape) for port in graph.inputs]
    weights = {weight.name: made_up(weight.dtype, weight.shape) for weight in graph.weights}
    try:
        expected = run_graph(graph, {k: to_tensor(v) for k, v in weights.items()}, [*map(to_tensor, inputs)])
        feeds = dict(zip((value.name for value in model.graph.inputs), [*inputs, *weights.values()], strict=True))
        found = open_session(ir.to_proto(model)).run(None, feeds)
    except Exception as error:
        yield Remark(f"`verify` could not run the graph on made-up weights: {error}", level="note")
        return
    for port, got, wanted in zip(graph.outputs, found, map(to_array, expected), strict=True):
        if got.shape != wanted.shape or not np.allclose(got, wanted, tolerance.rtol, tolerance.atol, equal_nan=True):
            yield Remark(f"`verify`: on made-up weights, `{port.name}` differs between torch and ONNX Runtime")
