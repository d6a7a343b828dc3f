"""From a graph to an ONNX model that takes the inputs and then the weights, at the right opset and ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.conditionals import close_conditionals, open_conditionals
from leapp_build.backends.onnx.options import Options
from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, describe, mark_sources, source_in, source_name
from leapp_build.backends.onnx.passes.fusions import avoid_bad_fusions
from leapp_build.backends.onnx.passes.integers import make_integers_exact
from leapp_build.backends.onnx.passes.kernels import fit_kernels, infer_types
from leapp_build.backends.onnx.passes.nonfinite import keep_nonfinite
from leapp_build.backends.onnx.passes.opsets import convert_opset
from leapp_build.backends.onnx.passes.reshapes import merge_reshapes
from leapp_build.backends.onnx.repeats import distinct_operations, repeat_nodes
from leapp_build.backends.onnx.sessions import lowest_ir_version, open_session
from leapp_build.backends.onnx.translate.exporter import Exporter, Untranslatable
from leapp_build.backends.onnx.translate.simplify import simplify
from leapp_build.ir.builder import isolated
from leapp_build.ir.graph import Graph

_LARGEST_FOLDED = 1 << 14
_FEWEST_REPEATS = 100


Narrowed = list[tuple[int | None, str]]
"""The operations that run in a type of fewer digits than torch's, each with the reason."""
Converted = tuple[ir.Model, Narrowed]


def convert(graph: Graph, exporter: Exporter, options: Options) -> Converted:
    """A node's `SOURCE` is the index of the operation that it came from. Constants are nodes, not initializers."""
    given = {value.dtype for value in graph.given()}
    return _convert_nested(graph, lambda flat: _convert_flat(flat, exporter, options, given))


def _convert_nested(graph: Graph, convert_flat: Callable[[Graph], Converted]) -> Converted:
    if not any(graph.bodies()):
        return convert_flat(graph)
    opened, indices = open_conditionals(graph), range(len(graph.all_ops()))
    narrowed: Narrowed = []

    def convert_part(part: Graph, sources: Sequence[int]) -> ir.Model:
        try:
            model, found = _convert_nested(part, convert_flat)
        except Untranslatable as failure:
            failure.index = None if failure.index is None else sources[failure.index]
            raise
        narrowed.extend(_renumber_sources(model, found, sources))
        return model

    model = convert_part(opened.graph, opened.sources)
    bodies = [convert_part(body, indices[span]).graph for _, body, span in graph.bodies()]
    close_conditionals(model.graph, opened, bodies, len(graph.outputs))
    _check_loads(model)
    return model, narrowed


def _convert_flat(graph: Graph, exporter: Exporter, options: Options, given_dtypes: Set[str]) -> Converted:
    """An operator whose translation fails gets a second chance as its decomposition."""
    avoided: set[str] = set()
    latest: Untranslatable | None = None
    failures: dict[int | None, Untranslatable] = {}

    def translates(target: str) -> bool:
        return target not in avoided and exporter.translates(target, options.opset_version)

    while True:
        try:
            simple, sources = simplify(graph, translates, given_dtypes)
        except Untranslatable as failure:
            # If a decomposition is what failed, the operation to name is the one whose translation did.
            raise failures.get(failure.index) or latest or failure from failure.__cause__
        try:
            return _convert(simple, sources, exporter, options)
        except Untranslatable as failure:
            if failure.index is None:
                raise
            target, failure.index = simple.ops[failure.index].target, sources[failure.index]
            failures.setdefault(failure.index, failure)
            if target in avoided:
                raise failures[failure.index] from failure.__cause__
            avoided.add(target)
            latest = failure


def unsupported(job: ExportJob, exporter: Exporter) -> list[str]:
    graph, options = job.graph, Options.of(job)
    try:
        convert(graph, exporter, options)
    except Untranslatable as failure:
        found = set() if failure.index is None else {graph.all_ops()[failure.index].target}
    else:
        return []
    parts = ((part.ops, part.values()) for part in graph.graphs())
    lone = (isolated(op, values)[0] for ops, values in parts for op in ops if not op.body)
    for alone in {repr(each): each for each in lone}.values():
        try:
            convert(alone, exporter, options)
        except Untranslatable:
            found.add(alone.ops[0].target)
    return sorted(found)


def _convert(simple: Graph, sources: list[int], exporter: Exporter, options: Options) -> Converted:
    model, narrowed = _translate_repeats(simple, exporter, options) or _translate(simple, exporter, options)
    return model, _renumber_sources(model, narrowed, sources)


def _translate_repeats(simple: Graph, exporter: Exporter, options: Options) -> Converted | None:
    """None where too little repeats, or where an operation cannot be translated apart from its neighbours."""
    distinct = distinct_operations(simple)
    if len(simple.ops) - 2 * len(distinct.firsts) < _FEWEST_REPEATS:
        return None
    try:
        model, narrowed = _translate(distinct.graph, exporter, options)
    except Untranslatable:
        return None
    if any(True for _ in model.graph.subgraphs()):
        return None
    narrowed = _renumber_sources(model, narrowed, distinct.firsts)
    model = repeat_nodes(model, distinct, simple)
    if options.optimize:
        merge_reshapes(model.graph)
    _finish(model, simple, options)
    return model, narrowed


def _translate(simple: Graph, exporter: Exporter, options: Options) -> Converted:
    model = exporter.translate(simple, options.opset_version)
    graph = model.graph
    mark_sources(graph)
    _fold(model, options)
    convert_opset(model, options.opset_version)
    mark_sources(graph)
    infer_types(model)
    keep_nonfinite(model)
    make_integers_exact(model)
    if options.optimize:
        merge_reshapes(graph)
    avoid_bad_fusions(graph)
    narrowed = fit_kernels(model, options)
    _finish(model, simple, options)
    _check_loads(model)
    return model, narrowed


def _finish(model: ir.Model, simple: Graph, options: Options) -> None:
    graph, values = model.graph, simple.values()
    if options.optimize:
        passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    _separate_outputs(graph)
    for output, result in zip(graph.outputs, simple.results, strict=True):
        describe(output, values[result.index])


def _renumber_sources(model: ir.Model, narrowed: Narrowed, sources: Sequence[int]) -> Narrowed:
    def source(index: int | None) -> int | None:
        return None if index is None else sources[index]

    for node in model.graph.all_nodes():
        node.meta[SOURCE] = source(node.meta.get(SOURCE))
    return [(source(index), loss) for index, loss in narrowed]


def _fold(model: ir.Model, options: Options) -> None:
    """Sizes and axes are worked out whatever the options, because older opsets take them as attributes.

    The optimizer's rewrite rules are left out: they take `x + 1e-8` for `x`, and runtimes do the sound ones anyway.
    """

    def should_fold(node: ir.Node) -> bool | None:
        on_sizes = all(value is None or value.dtype == ir.DataType.INT64 for value in node.inputs)
        return None if options.folds or on_sizes else False

    for index, node in enumerate(model.graph.all_nodes()):
        for place, output in enumerate(node.outputs):
            if output.name != "" and node.meta.get(SOURCE) is not None:
                output.name = f"{source_name(node.meta[SOURCE])}{index}_{place}"
    _separate_outputs(model.graph)
    optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=_LARGEST_FOLDED,
        output_size_limit=_LARGEST_FOLDED,
        should_fold=should_fold,
    )
    passes.RemoveUnusedNodesPass()(model)
    for graph in (model.graph, *model.graph.subgraphs()):
        build = Builder(None)
        for value in list(graph.initializers.values()):
            assert value.const_value is not None
            value.replace_all_uses_with(build.constant(value.const_value.numpy()), replace_graph_outputs=True)
        graph.initializers.clear()
        if len(graph):
            graph.insert_before(graph[0], build.nodes)
        else:
            graph.extend(build.nodes)
    mark_sources(model.graph)


def _separate_outputs(graph: ir.Graph) -> None:
    """Give each output a value of its own, which can take the port's name."""
    seen = set()
    for index, value in enumerate(graph.outputs):
        producer = value.producer()
        if value in seen or producer is None or producer.op_type == "Constant":
            build = Builder(None)
            copy = graph.outputs[index] = build("Identity", value)
            copy.type, copy.shape = value.type, value.shape
            graph.extend(build.nodes)
        seen.add(value)


def _check_loads(model: ir.Model) -> None:
    """Loading here, without weights, finds a bad translation while the operation behind it is still known."""
    for index, node in enumerate(model.graph.all_nodes()):
        source = node.meta.get(SOURCE)
        prefix = "node" if source is None else source_name(source)
        node.name = f"{prefix}{index}"
        for place, output in enumerate(node.outputs):
            if output.name != "":
                output.name = f"{node.name}_{place}"
    model.ir_version = lowest_ir_version(model.opset_imports[""])
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    try:
        open_session(proto)
    except Exception as error:
        reason = str(error).rpartition(" : ")[2].strip()
        raise Untranslatable(
            source_in(str(error)), f"ONNX Runtime {onnxruntime.__version__} rejects it: {reason}"
        ) from error
