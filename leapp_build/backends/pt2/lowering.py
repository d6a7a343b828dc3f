"""Exports a graph with `torch.export`, and saves the program without its weights."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import fx

from leapp_build.aten.interpreter import unknown_targets
from leapp_build.aten.private.export import admit_sizes
from leapp_build.aten.program import OP_INDEX, export_at_ports, to_module
from leapp_build.backends.archive import read_records, write_records
from leapp_build.backends.base import ExportJob
from leapp_build.backends.layout import argument_names, blank_module, cannot_lower, weight_paths
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph

_ABOUT_THE_EXPORT = ("stack_trace", "from_node", "source_fn_stack", "torch_fn", "nn_module_stack", "custom")


def lower(job: ExportJob, backend: str, path: Path) -> None:
    graph = job.graph
    if unknown := unknown_targets(graph):
        first = [[op.target for op in graph.all_ops()].index(target) for target in unknown]
        raise ExportError(*(cannot_lower(backend, job, at, "torch has no such operator") for at in first))
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module, options = (
            exportable_module(graph),
            {name: job.params[name] for name in ("strict",) if name in job.params},
        )
        try:
            program = export_at_ports(module, graph.inputs, **options)
            _admit_smallest_sizes(program, graph)
            _save_without_weights(program, path)
        except Exception as error:
            # torch names the node that it was running at the end of its message.
            cause, _, node = str(error).partition("While executing %")
            indices = {each.name: each.meta.get(OP_INDEX) for each in module.graph.nodes}
            if (index := indices.get(node.partition(" ")[0])) is not None:
                raise ExportError(cannot_lower(backend, job, index, cause)) from error
            summary = "\n".join(cause.strip().splitlines()[:6])
            raise ExportError(f"torch.export failed: {summary}", hint="choose another backend") from error


def exportable_module(graph: Graph) -> fx.GraphModule:
    """It takes the inputs by their names, holds the weights, and returns a lone output bare, as LEAPP's files do."""
    stateless, module = to_module(graph), blank_module(graph)
    for name, branch in stateless.named_children():
        module.add_module(name, branch)
    program = fx.Graph()
    values = [program.placeholder(name, torch.Tensor) for name in argument_names(graph)]
    values += [program.get_attr(path) for path in weight_paths(graph)]
    given = dict(zip(stateless.graph.find_nodes(op="placeholder"), values, strict=True))
    copied: Any = program.graph_copy(stateless.graph, given)
    results: dict[fx.Node, None] = {}
    for node in copied:
        shared = node.op != "call_function" or node in results
        results[program.call_function(torch.ops.aten.clone.default, (node,)) if shared else node] = None
    program.output(next(iter(results)) if len(results) == 1 else tuple(results))
    return fx.GraphModule(module, program)


def _admit_smallest_sizes(program: torch.export.ExportedProgram, graph: Graph) -> None:
    """Lift torch's guards against the smallest sizes: each dynamic axis alone, then all. Validation runs those."""
    names = list(dict.fromkeys(dim.name for port in graph.inputs for dim in port.dynamic.values()))
    for smallest in [*([name] for name in names), names]:
        shapes = (
            [
                dim.min if (dim := port.dynamic.get(axis)) and dim.name in smallest else n
                for axis, n in enumerate(port.shape)
            ]
            for port in graph.inputs
        )
        admit_sizes(program, dict(zip(argument_names(graph), shapes, strict=True)))


def _save_without_weights(program: torch.export.ExportedProgram, path: Path) -> None:
    for node in (node for module in program.graph_module.modules() for node in module.graph.nodes):
        for key in _ABOUT_THE_EXPORT:
            node.meta.pop(key, None)
        if node.op == "call_function":
            node.meta["nn_module_stack"] = {}  # Loading insists on one.
    program.graph_module.meta.pop("custom", None)
    for tensor in program.state_dict.values():
        tensor.data = tensor.new_zeros(1)
    torch.export.save(program, saved := io.BytesIO())
    write_records(dict(sorted(read_records(saved).items())), path)
