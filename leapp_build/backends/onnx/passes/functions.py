"""Keeps chosen submodules and operators as ONNX local functions."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.options import Options
from leapp_build.backends.onnx.write.plan import Names
from leapp_build.errors import ExportError, did_you_mean
from leapp_build.ir.graph import Origin

DOMAIN = "local"
Scope = tuple[Hashable, str]
"""One call that becomes a function: its module path or operation index, and the function's name."""
Scoped = tuple[onnx.NodeProto, Sequence[Scope]]


def scopes_of(job: ExportJob, options: Options) -> list[list[Scope]]:
    """For each operation, the functions that it lies in, outermost first."""
    ops = job.graph.all_ops()
    modules = [list(_enclosing(origin)) for origin in job.origins or [Origin()] * len(ops)]
    spellings = [set() if op.body else _spellings(op.target) for op in ops]
    kept_modules = _chosen(options.modules_as_functions, {name for each in modules for pair in each for name in pair})
    # One list of operators may serve many nodes, so an operator that this node lacks is no mistake.
    operators = options.aten_as_function
    kept_operators = {name for each in spellings for name in each} if operators is True else set(operators or ())
    return [
        [(path, kind or path) for path, kind in modules[index] if kept_modules & {path, kind}]
        + ([(index, "_".join(op.target.split(".")[:2]))] if kept_operators & spellings[index] else [])
        for index, op in enumerate(ops)
    ]


def _enclosing(origin: Origin) -> Iterator[tuple[str, str]]:
    """The path and class of each submodule around an operation."""
    parts = origin.module.split(".") if origin.module else []
    classes = ("",) * len(parts) + origin.classes
    for depth in range(len(parts)):
        yield ".".join(parts[: depth + 1]), classes[depth - len(parts)]


def _spellings(target: str) -> set[str]:
    namespace, name = target.split(".")[:2]
    return {target, f"{namespace}.{name}", f"{namespace}::{name}", name}


def _chosen(wanted: Sequence[str] | bool, known: set[str]) -> set[str]:
    if isinstance(wanted, bool):
        return known if wanted else set()
    for name in wanted:
        if name not in known:
            hint = did_you_mean(name, sorted(filter(None, known))) or "the node calls no submodule"
            raise ExportError(f"`modules_as_functions` names `{name}`, but no such submodule ran", hint=hint)
    return set(wanted)


def outline(model: onnx.ModelProto, scopes: Mapping[str, Sequence[Scope]], conditionals: Container[str]) -> None:
    """Move each run of nodes that share a scope into a function. Calls with the same body share one.

    Nodes go by their names. The same is done within the `conditionals`.
    """
    names, bodies = Names(), dict[bytes, str]()

    def outline_graph(graph: onnx.GraphProto, around: set[str]) -> None:
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        visible = around | {value.name for value in graph.input} | {name for node in nodes for name in node.output}
        for branch in (each.g for node in nodes if node.name in conditionals for each in node.attribute):
            outline_graph(branch, visible)
        uses = Counter([*_reads(nodes), *(output.name for output in graph.output)])
        constants = {node.output[0]: node for node in nodes if node.op_type == "Constant"}
        outliner = _Outliner(model, constants, uses, visible, names, bodies)
        kept = outliner.outline([(node, scopes.get(node.name, ())) for node in nodes if node.op_type != "Constant"])
        del graph.node[:]
        graph.node.extend(outliner.with_constants(kept))

    outline_graph(model.graph, set())
    if model.functions:
        model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))


def _nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _nested(inner)


def _reads(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    return [name for node in nodes for inner in _nested(node) for name in inner.input if name]


@dataclass
class _Outliner:
    """Works on one graph of the model. `names` and `bodies` are of the functions that all its graphs share."""

    model: onnx.ModelProto
    constants: Mapping[str, onnx.NodeProto]
    uses: Counter[str]
    outer: set[str]
    names: Names
    bodies: dict[bytes, str]

    def outline(self, scoped: Sequence[Scoped]) -> list[onnx.NodeProto]:
        nodes = []
        for scope, group in itertools.groupby(scoped, lambda pair: pair[1][0] if pair[1] else None):
            run = [(node, scopes[1:]) for node, scopes in group]
            nodes += [node for node, _ in run] if scope is None else [self.call(scope[1], run)]
        return nodes

    def with_constants(self, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
        return [self.constants[name] for name in dict.fromkeys(_reads(nodes)) if name in self.constants] + nodes

    def call(self, wanted: str, run: Sequence[Scoped]) -> onnx.NodeProto:
        inner_uses = Counter(_reads([node for node, _ in run]))
        outputs = [name for node, _ in run for name in node.output if name and self.uses[name] > inner_uses[name]]
        body = self.with_constants(self.outline(run))
        made = [name for node in body for name in node.output if name]
        inputs = [name for name in dict.fromkeys(_reads(body)) if name in self.outer and name not in set(made)]
        local = {name: f"x{index}" for index, name in enumerate([*inputs, *made])}
        opsets = [*self.model.opset_import, onnx.helper.make_opsetid(DOMAIN, 1)]
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        function = onnx.helper.make_function(
            DOMAIN, name, [local[each] for each in inputs], [local[each] for each in outputs], body, opsets
        )
        for node in (inner for outer in function.node for inner in _nested(outer)):
            node.ClearField("name")
            node.input[:] = [local.get(each, each) for each in node.input]
            node.output[:] = [local.get(each, each) for each in node.output]
        key = function.SerializeToString()
        if key not in self.bodies:
            self.bodies[key] = function.name = self.names.claim(name)
            self.model.functions.append(function)
        return onnx.helper.make_node(self.bodies[key], inputs, outputs, f"{run[0][0].name}_call", domain=DOMAIN)
