"""What `leapp inspect` finds, as plain data with no weight values. Its JSON is public."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from leapp_build.errors import Diagnostic
from leapp_build.ir.graph import Graph, Origin, Ref, TorchName
from leapp_build.ir.pipeline import Attribute, Branch, Endpoint, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.semantics import plain
from leapp_build.runtime.spec import Spec
from leapp_build.tools.inspect import mermaid as inspection_mermaid
from leapp_build.tools.inspect import text as inspection_text

Data = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Inspection:
    """One node, or a pipeline or bundle, whose `data` has `nodes`."""

    data: Data

    def to_json(self) -> str:
        return json.dumps(_finite(self.data), indent=2)

    def to_mermaid(self) -> str:
        return (inspection_mermaid.pipeline if "nodes" in self.data else inspection_mermaid.node)(self.data)

    def __str__(self) -> str:
        return (inspection_text.pipeline if "nodes" in self.data else inspection_text.node)(self.data)

    __repr__ = __str__


def describe_node(node: Node, backend: str | None) -> Data:
    return {
        "name": node.name,
        "backend": backend,
        "inputs": [_port(port) for port in node.inputs],
        "outputs": [_port(port) for port in node.outputs],
        "unused_inputs": list(node.pruned),
        "state": [_attribute(*each) for each in node.python.state.items()],
        "constants": [_attribute(*each) for each in node.python.constants.items()],
        "branches": [_branch(each) for each in node.python.branches],
        "notes": [_note(note) for note in (*node.refusals, *node.notes)],
    }


def describe_graph(graph: Graph, origins: Sequence[Origin], unsupported: Sequence[str]) -> Data:
    """Inputs and weights go by their names, and what operations give by `%` and a number."""
    names = [port.name for port in graph.inputs]
    ports = set(names)
    names += [f"{weight.name} (weight)" if weight.name in ports else weight.name for weight in graph.weights]
    operations: list[Data] = []
    results = _add_operations(operations, graph, origins or [Origin()] * len(graph.all_ops()), names, count(), [])
    weights = [
        {"name": name, "dtype": weight.dtype, "shape": list(weight.shape), "constant": not weight.named}
        for name, weight in zip(names[len(graph.inputs) :], graph.weights, strict=False)
    ]
    return {
        "parameters": sum(math.prod(weight.shape) for weight in graph.weights if weight.named),
        "weight_bytes": sum(math.prod(weight.shape) * _item_bytes(weight.dtype) for weight in graph.weights),
        "weights": weights,
        "operations": operations,
        "results": {port.name: name for port, name in zip(graph.outputs, results, strict=True)},
        "unsupported": list(unsupported),
    }


def _add_operations(
    found: list[Data],
    graph: Graph,
    origins: Sequence[Origin],
    given: list[str],
    numbers: Iterator[int],
    when: list[str],
) -> list[str]:
    """Returns the names of the results. A conditional comes after its body, as a choice between two lists of values."""
    names, spans = [*given], {index: span for index, _, span in graph.bodies()}
    for index, (op, origin) in enumerate(zip(graph.ops, origins, strict=False)):
        inputs, args = [names[ref.index] for ref in op.refs()], _argument(op.args, names)
        if op.body:
            (predicate,), operands, otherwise = ([names[r.index] for r in each] for each in (op.args[:1], *op.args[1:]))
            taken = _add_operations(found, op.body, origins[spans[index]], operands, numbers, [*when, predicate])
            inputs, args[1] = [predicate, *taken, *otherwise], [{"value": name} for name in taken]
        outputs = []
        for value in op.outputs:
            names.append(f"%{next(numbers)}")
            shape = None if value.shape is None else list(value.shape)
            outputs.append({"name": names[-1], "dtype": value.dtype, "shape": shape})
        found.append(
            {
                "operator": op.target,
                "inputs": inputs,
                "args": args,
                "kwargs": {name: _argument(argument, names) for name, argument in op.kwargs.items()},
                "outputs": outputs,
                "when": when,
                "module": origin.module,
                "class": origin.classes[-1] if origin.classes else None,
                "source": origin.where and f"{origin.where.file}:{origin.where.line}",
                "code": origin.where and origin.where.text.strip(),
            }
        )
    return [names[ref.index] for ref in graph.results]


def describe_pipeline(pipeline: Pipeline, nodes: Sequence[Data]) -> Data:
    fed = {edge.target for edge in pipeline.edges}
    targets = [Endpoint(node.name, port.name) for node in pipeline.nodes for port in node.inputs]
    return {
        "name": pipeline.name,
        "nodes": list(nodes),
        "edges": [
            {"from": str(each.source), "to": str(each.target), "feedback": each.feedback} for each in pipeline.edges
        ],
        "inputs": [str(each) for each in targets if each not in fed],
        "outputs": [str(each) for each in pipeline.outputs],
        "checkpoints": [vars(each) for each in pipeline.checkpoints],
        "configs": plain(pipeline.configs),
        "notes": [_note(note) for note in pipeline.notes],
    }


def describe_bundle(spec: Spec) -> Data:
    """From the spec alone: the models need not be there."""
    nodes = []
    for node in spec.pipeline.nodes:
        model = spec.models[node.name]
        sizes = [file.path.stat().st_size for file in model.files if file.path.is_file()]
        described = {**plain(model.parameters), "bytes": sum(sizes) if len(sizes) == len(model.files) else None}
        nodes.append(describe_node(node, model.runtime) | {"model": described if model.files else None})
    return describe_pipeline(spec.pipeline, nodes) | {"system": plain(spec.document.get("system information") or {})}


def _port(port: Port) -> Data:
    dynamic = [{"axis": axis, "name": dim.name, "min": dim.min, "max": dim.max} for axis, dim in port.dynamic.items()]
    described = {"name": port.name, "dtype": port.dtype, "shape": list(port.shape), "dynamic_axes": dynamic}
    return described | {"semantics": plain(port.semantics)}


def _attribute(name: str, attribute: Attribute) -> Data:
    source = attribute.where and str(attribute.where)
    return {"name": name, "attribute": attribute.path, "source": source, "values": dict(attribute.table)}


def _branch(branch: Branch) -> Data:
    source = branch.where and str(branch.where)
    return {"source": source, "test": branch.test, "if_true": branch.if_true, "if_false": branch.if_false}


def _note(note: Diagnostic) -> Data:
    return {"level": note.level, "message": note.message, "source": note.where and str(note.where), "hint": note.hint}


def _argument(argument: Any, names: Sequence[str]) -> Any:
    if isinstance(argument, Ref):
        return {"value": names[argument.index]}
    if isinstance(argument, tuple):
        return [_argument(item, names) for item in argument]
    return argument.name if isinstance(argument, TorchName) else argument


def _item_bytes(dtype: str) -> int:
    bits = dtype.lstrip("abcdefghijklmnopqrstuvwxyz").partition("_")[0]
    return max(int(bits or 8) // 8, 1)


def _finite(data: Any) -> Any:
    """JSON has no infinity or NaN, so they become text."""
    if isinstance(data, Mapping):
        return {key: _finite(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_finite(item) for item in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
