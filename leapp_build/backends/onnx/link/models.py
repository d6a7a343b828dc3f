"""Joins the ONNX files of a pipeline's nodes into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from leapp_build.backends.onnx.link.ports import Linking
from leapp_build.backends.onnx.write.plan import Names
from leapp_build.errors import BundleError, Diagnostic
from leapp_build.ir.files import Model, Part
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.tensors import numpy_dtype

_INLINE_BYTES = 2**31 - 2**26
"""Protobuf's limit, less room for the graph."""


def link_models(saved: Pipeline, parts: Mapping[str, Part], linking: Linking, folder: Path) -> tuple[Pipeline, Model]:
    """Writes the model into `folder`, and gives the pipeline whose only node it is. `saved` has the spec's names."""
    if problems := list(_not_onnx(saved, parts)):
        raise BundleError(*problems)
    name = saved.name
    models = {node.name: _load(parts[node.name].folder / parts[node.name].model.files[0]) for node in saved.nodes}
    linked = _join(saved, models, linking)
    node = Node(name, tuple(linking.inputs.values()), tuple(linking.outputs.values()))
    edges = (Edge(Endpoint(name, source), Endpoint(name, target), True) for target, source in linking.feedback.items())
    results = (Endpoint(name, linking.outputs[each].name) for each in saved.outputs)
    inputs, outputs = ({port.name: port.name for port in side} for side in (node.inputs, node.outputs))
    files = _save(linked, folder / f"{name}.onnx")
    repeatable = all(part.model.repeatable for part in parts.values())
    model = Model("onnx", files, inputs, outputs, {"opset_version": linked.opset_imports[""]}, repeatable=repeatable)
    return Pipeline(name, (node,), tuple(edges), tuple(results), saved.configs), model


def _not_onnx(pipeline: Pipeline, parts: Mapping[str, Part]) -> Iterator[Diagnostic]:
    for node in pipeline.nodes:
        if (runtime := parts[node.name].model.runtime if node.name in parts else None) != "onnx":
            found = f"is a `{runtime}` model" if runtime else "has no model"
            problem = f"`{node.name}` cannot be linked into `{pipeline.name}`: it {found}, and only ONNX models link"
            yield Diagnostic(problem, hint="give it `backend: onnx`, or remove `link: true`")


def _join(saved: Pipeline, models: Mapping[str, ir.Model], linking: Linking) -> ir.Model:
    # Sorting leaves the newest version of each domain.
    opsets = dict(sorted([("", 1), *(each for model in models.values() for each in model.opset_imports.items())]))
    if problems := [*_unfit(saved, models), *_raise_opsets(models, opsets)]:
        raise BundleError(*problems)

    graph = ir.Graph([], [], nodes=[], opset_imports=opsets, name=saved.name)
    version = max(4, *(model.ir_version for model in models.values()))  # Until 4, a weight had to be an input too.
    linked = ir.Model(graph, ir_version=version, producer_name="leapp-build", metadata_props=_metadata(models))
    names = Names(port.name for port in (*linking.inputs.values(), *linking.outputs.values()))
    given = {target: _port_value(ir.Value(), port) for target, port in linking.inputs.items()}
    graph.inputs.extend(given.values())
    made: dict[Endpoint, ir.Value] = {}
    edges: dict[Endpoint, Edge] = {edge.target: edge for edge in saved.edges}
    for node in saved.nodes:
        model = models[node.name]
        _move_functions(model, linked)
        _make_private(model, node.name, names)
        targets = [Endpoint(node.name, port.name) for port in node.inputs]
        feeds = [given[each] if each in given else made[edges[each].source] for each in targets]
        sources = [Endpoint(node.name, port.name) for port in node.outputs]
        made |= dict(zip(sources, _move_graph(model.graph, feeds, graph), strict=True))
    for source, port in linking.outputs.items():
        # A value has one name, but this one may also be an input, a weight or another output.
        graph.append(identity := ir.node("Identity", [made[source]], name=names.claim(f"{port.name}/output")))
        graph.outputs.append(_port_value(identity.outputs[0], port))
    return linked


def _metadata(models: Mapping[str, ir.Model]) -> dict[str, str]:
    """Controllers read joint names and gains there. A key on which nodes disagree becomes `node/key`."""
    entries = [(node, key, value) for node, model in models.items() for key, value in model.metadata_props.items()]
    latest = {key: value for _, key, value in entries}
    disputed = {key for _, key, value in entries if value != latest[key]}
    return {f"{node}/{key}" if key in disputed else key: value for node, key, value in entries}


def _load(path: Path) -> ir.Model:
    model = passes.RemoveInitializersFromInputsPass()(ir.load(path, format="protobuf")).model
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    return passes.RemoveUnusedOpsetsPass()(model).model


def _unfit(saved: Pipeline, models: Mapping[str, ir.Model]) -> Iterator[Diagnostic]:
    for node in saved.nodes:
        if len(models[node.name].graph.inputs) != len(node.inputs):
            problem = f"`{node.name}` cannot be linked: its model takes inputs that are not its ports"
            yield Diagnostic(problem, hint="turn `weights_as_inputs` off")


def _raise_opsets(models: Mapping[str, ir.Model], opsets: Mapping[str, int]) -> Iterator[Diagnostic]:
    for name, model in models.items():
        reason = _convert(model, opsets[""]) if model.opset_imports.get("", opsets[""]) != opsets[""] else ""
        local = {function.domain for function in model.functions.values()}
        for domain, version in model.opset_imports.items():
            if version != opsets[domain] and domain not in local:
                newest = next(other for other in models if models[other].opset_imports.get(domain) == opsets[domain])
                yield Diagnostic(
                    f"`{name}` cannot be linked: its opset {version}{domain and f' of {domain}'} "
                    f"does not convert to the opset {opsets[domain]} of `{newest}`",
                    hint="give the nodes one `opset_version`",
                    details=reason,
                )


def _convert(model: ir.Model, opset: int) -> str:
    """Returns the converter's error, if any. It can also fail silently, so callers check the model's opset."""
    from onnxscript.version_converter import convert_version

    try:
        convert_version(model, opset, fallback=True)
    except Exception as error:
        return str(error)
    return ""


def _nodes(model: ir.Model) -> Iterator[ir.Node]:
    yield from ir.traversal.RecursiveGraphIterator(model.graph)
    for function in model.functions.values():
        yield from ir.traversal.RecursiveGraphIterator(function)


def _move_functions(model: ir.Model, linked: ir.Model) -> None:
    """Two nodes may give one name to different functions."""
    names = Names(name for _, name, _ in (*linked.functions, *model.functions))
    renamed = {key: names.claim(key[1]) for key in model.functions if key in linked.functions}
    for node in _nodes(model):
        node.op_type = renamed.get(node.op_identifier(), node.op_type)
    for key, function in model.functions.items():
        function.name = renamed.get(key, function.name)
        linked.functions[function.identifier()] = function


def _make_private(model: ir.Model, prefix: str, names: Names) -> None:
    """Prefixes every value and operation, and unnames dynamic sizes, so that no two nodes share a name."""
    for graph in list(model.graphs()):
        weights = list(graph.initializers.values())
        graph.initializers.clear()
        for value in dict.fromkeys([*graph.inputs, *weights, *(value for node in graph for value in node.outputs)]):
            if value.name:
                value.name = names.claim(f"{prefix}/{value.name}")
            if value.shape is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
        for weight in weights:
            graph.register_initializer(weight)
        for index, node in enumerate(graph):
            node.name = f"{prefix}/{index}/{node.op_type}"


def _move_graph(source: ir.Graph, feeds: list[ir.Value], target: ir.Graph) -> list[ir.Value]:
    """Moves all of `source` into `target`, with `feeds` as its inputs. Returns the values of its outputs."""
    fed = dict(zip(source.inputs, feeds, strict=True))
    results, weights, nodes = list(source.outputs), list(source.initializers.values()), list(source)
    source.outputs.clear()
    source.initializers.clear()
    source.remove(nodes)
    for old, new in fed.items():
        ir.convenience.replace_all_uses_with(old, new)
    for weight in weights:
        target.register_initializer(weight)
    target.extend(nodes)
    return [fed.get(result, result) for result in results]


def _port_value(value: ir.Value, port: Port) -> ir.Value:
    value.name = port.name
    value.dtype = ir.DataType.from_numpy(numpy_dtype(port.dtype))
    value.shape = ir.Shape([port.dynamic[at].name if at in port.dynamic else n for at, n in enumerate(port.shape)])
    return value


def _save(model: ir.Model, path: Path) -> tuple[str, ...]:
    """Weights go to a side file if a node had them in one, or if together they need one."""
    for node in _nodes(model):
        for name, attribute in list(node.attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy()))
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    apart = any(isinstance(weight, ir.ExternalTensor) for weight in weights)
    if not apart and sum(weight.nbytes for weight in weights if weight is not None) < _INLINE_BYTES:
        ir.save(model, path, format="protobuf")
        return (path.name,)
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.data")
    return tuple(name for name in (path.name, f"{path.name}.data") if (path.parent / name).exists())
