"""Exports a graph with `torch.export`, and saves the program without its weights."""

from __future__ import annotations

import io
import traceback
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import fx

from leapp_build.aten.interpreter import unknown_targets
from leapp_build.aten.program import OP_INDEX, to_module
from leapp_build.backends.archive import read_records, write_records
from leapp_build.backends.base import ExportJob
from leapp_build.backends.layout import argument_names, blank_module, cannot_lower, weight_paths, zeros
from leapp_build.errors import ExportError
from leapp_build.ir.graph import Graph
from leapp_build.ir.port import Dim

_ABOUT_THE_EXPORT = ("stack_trace", "from_node", "source_fn_stack", "torch_fn", "nn_module_stack", "custom")


def lower(job: ExportJob, backend: str, path: Path) -> None:
    graph = job.graph
    if unknown := unknown_targets(graph):
        first = [[op.target for op in graph.ops].index(target) for target in unknown]
        raise ExportError(
            *(cannot_lower(backend, graph, job.origins, at, "torch has no such operator") for at in first)
        )
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = _module(graph)
        try:
            program = _export(module, graph, {name: job.params[name] for name in ("strict",) if name in job.params})
            _save_without_weights(program, path)
        except Exception as error:
            if (index := _failed_op(module, error)) is not None:
                raise ExportError(cannot_lower(backend, graph, job.origins, index, error)) from error
            summary = "\n".join(str(error).strip().splitlines()[:6])
            raise ExportError(f"torch.export failed: {summary}", hint="choose another backend") from error


def _module(graph: Graph) -> fx.GraphModule:
    """It takes the inputs by their names, holds the weights, and returns a lone output bare, as LEAPP's files do."""
    stateless = to_module(graph).graph
    program = fx.Graph()
    values = [program.placeholder(name, torch.Tensor) for name in argument_names(graph)]
    values += [program.get_attr(path) for path in weight_paths(graph)]
    copied: Any = program.graph_copy(stateless, dict(zip(stateless.find_nodes(op="placeholder"), values, strict=True)))
    results: dict[fx.Node, None] = {}
    for node in copied:
        shared = node.op != "call_function" or node in results
        results[program.call_function(torch.ops.aten.clone.default, (node,)) if shared else node] = None
    program.output(next(iter(results)) if len(results) == 1 else tuple(results))
    return fx.GraphModule(blank_module(graph), program)


def _export(module: fx.GraphModule, graph: Graph, options: Mapping[str, Any]) -> torch.export.ExportedProgram:
    sizes = _example_sizes(graph)
    examples = tuple(
        zeros(
            port.dtype, [sizes[port.dynamic[at].name] if at in port.dynamic else n for at, n in enumerate(port.shape)]
        )
        for port in graph.inputs
    )

    def export(symbol: Callable[[Dim], Any]) -> torch.export.ExportedProgram:
        shapes = [
            {axis: symbol(dim) for axis, dim in port.dynamic.items() if dim.max is None or dim.max > max(dim.min, 1)}
            for port in graph.inputs
        ]
        return torch.export.export(module, examples, dynamic_shapes=shapes if sizes else None, **options)

    dims = {dim.name: dim for port in graph.inputs for dim in port.dynamic.values()}
    try:
        symbols = {name: f"size_{index}" for index, name in enumerate(dims)}
        declared: dict[str, Any] = {}
        return export(
            lambda dim: declared.setdefault(dim.name, torch.export.Dim(symbols[dim.name], min=dim.min, max=dim.max))
        )
    except Exception:
        if not dims:
            raise
    # torch could not prove a condition for every size, such as that a length fits a table. Left to find the range
    # itself, it checks that condition in the file. It still refuses a size that the graph fixes.
    return export(lambda dim: torch.export.Dim.DYNAMIC)


def _example_sizes(graph: Graph) -> dict[str, int]:
    """torch fixes an axis whose example has size 0 or 1."""
    return {
        dim.name: port.shape[axis] if dim.max is not None and dim.max < 2 else max(port.shape[axis], 2)
        for port in graph.inputs
        for axis, dim in port.dynamic.items()
    }


def _failed_op(module: fx.GraphModule, error: BaseException) -> int | None:
    """Each line of the module's generated code assigns one node."""
    indices = {node.name: node.meta.get(OP_INDEX) for node in module.graph.nodes}
    lines = [frame.line or "" for frame in traceback.extract_tb(error.__traceback__) if frame.name == "forward"]
    return next((index for line in lines if (index := indices.get(line.partition(" = ")[0])) is not None), None)


def _save_without_weights(program: torch.export.ExportedProgram, path: Path) -> None:
    for node in program.graph.nodes:
        for key in _ABOUT_THE_EXPORT:
            node.meta.pop(key, None)
        if node.op == "call_function":
            node.meta["nn_module_stack"] = {}  # Loading insists on one.
    program.graph_module.meta.pop("custom", None)
    for tensor in program.state_dict.values():
        tensor.data = tensor.new_zeros(1)
    torch.export.save(program, saved := io.BytesIO())
    write_records(dict(sorted(read_records(saved).items())), path)
