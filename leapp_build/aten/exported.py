"""Turns what `torch.export` made into a graph."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from leapp_build.aten.from_fx import FxConverter
from leapp_build.aten.private.export import example_size, size_range, size_varies, writes_in_place
from leapp_build.aten.tensors import dtype_name, to_array
from leapp_build.code_owner import owner_of, site_folder
from leapp_build.errors import Location, TraceError
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.checker import check_graph
from leapp_build.ir.graph import VARYING, Graph, Origin, Ref, Weight
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import Array

_FRAME = re.compile(r'File "(.+)", line (\d+)')


def from_exported_program(
    program: ExportedProgram,
    inputs: Sequence[Port] | None = None,
    output_names: Sequence[str] | None = None,
    *,
    buffers_as_state: bool = False,
) -> tuple[Graph, tuple[Origin, ...], dict[str, Array]]:
    """The graph, the origin of each operation, and the values of the weights that are not on the meta device.

    `inputs` names the tensor inputs and their dynamic axes, which a program knows only as symbols. A buffer that the
    program overwrites is refused, or with `buffers_as_state` becomes a further input and output of the buffer's name.
    """
    if any(_needs_rewriting(node) for node in program.graph.nodes):
        program = program.run_decompositions({})
    return _ProgramConverter(program, buffers_as_state).convert(inputs, output_names)


def _needs_rewriting(node: fx.Node) -> bool:
    """Export leaves in-place writes as they are, and wraps `no_grad` and autocast blocks in subgraphs."""
    return node.op == "get_attr" or writes_in_place(node.target)


class _ProgramConverter(FxConverter):
    def __init__(self, program: ExportedProgram, buffers_as_state: bool) -> None:
        super().__init__(GraphBuilder(), self._size)
        self.program = program
        self.dims: dict[str, Dim] = {}
        """By the text of a symbolic size."""
        self.results: list[Any] = []
        self.state: dict[str, fx.Node] = {}
        (returned,) = program.graph.find_nodes(op="output")
        for spec, result in zip(program.graph_signature.output_specs, returned.args[0], strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                self.results += [] if result is None else [result]
            elif spec.kind == OutputKind.BUFFER_MUTATION and buffers_as_state:
                self.state[str(spec.target)] = result
            elif spec.kind != OutputKind.USER_INPUT_MUTATION:
                raise TraceError(
                    f"the program overwrites `{spec.target}`, and an exported model keeps nothing between calls",
                    where=_origin(result).where,
                    hint="take that tensor as an input and return its new value, or call `.eval()` before exporting",
                )
        for index, result in enumerate(self.results):
            if not (isinstance(result, fx.Node) and isinstance(result.meta.get("val"), torch.Tensor)):
                raise TraceError(f"output {index} of the program is not a tensor", hint="return tensors only")
        self.needed = _ancestors([*self.results, *self.state.values()])

    def convert(
        self, given: Sequence[Port] | None, output_names: Sequence[str] | None
    ) -> tuple[Graph, tuple[Origin, ...], dict[str, Array]]:
        placeholders = self.program.graph.find_nodes(op="placeholder")
        specs = list(zip(placeholders, self.program.graph_signature.input_specs, strict=True))
        self._declare_inputs([node for node, spec in specs if spec.kind == InputKind.USER_INPUT], given)
        for node, spec in specs:
            if spec.target in self.state:
                self.values[node] = self.builder.declare(self._port(str(spec.target), node))
        arrays = self._declare_weights([(node, spec) for node, spec in specs if node not in self.values])
        for node in self.program.graph.nodes:
            if node.op == "call_function" and node in self.needed:
                self.add_call(node, _origin(node))
        names = [f"output_{index}" for index in range(len(self.results))] if output_names is None else output_names
        if len(names) != len(self.results):
            raise TraceError(f"{len(names)} outputs are named, but the program returns {len(self.results)} tensors")
        results = [*zip(names, self.results, strict=True), *self.state.items()]
        outputs = [self._port(name, node) for name, node in results]
        graph = self.builder.finish((self.values[node] for _, node in results), outputs)
        if fault := next(check_graph(graph, self.builder.origins), None):
            raise TraceError(fault)
        return graph, tuple(self.builder.origins), arrays

    def _declare_inputs(self, nodes: Sequence[fx.Node], given: Sequence[Port] | None) -> None:
        tensors = [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        for node in nodes:
            self.values[node] = node.meta.get("val")
            if isinstance(self.values[node], (torch.SymInt, torch.SymFloat, torch.SymBool)):
                raise TraceError(f"the input `{node.name}` is a number that varies", hint="pass it as a tensor")
        if given is not None and len(given) != len(tensors):
            raise TraceError(f"{len(given)} inputs are named, but the program takes {len(tensors)} tensors")
        for port, node in zip(given or (), tensors, strict=False):
            for axis, dim in port.dynamic.items():
                self.dims.setdefault(str(node.meta["val"].shape[axis]), dim)
        for place, node in enumerate(tensors):
            self.values[node] = self.builder.declare(self._port(given[place].name if given else node.name, node))

    def _port(self, name: str, node: fx.Node) -> Port:
        sizes = node.meta["val"].shape
        dynamic = {
            axis: self.dims.setdefault(str(size), Dim(f"{name}_{axis}", *size_range(self.program, size)))
            for axis, size in enumerate(sizes)
            if size_varies(size)
        }
        shape = tuple(1 if size is None else size for size in map(example_size, sizes))
        return Port(name, dtype_name(node.meta["val"].dtype), shape, dynamic)

    def _declare_weights(self, specs: Iterable[tuple[fx.Node, Any]]) -> dict[str, Array]:
        stored = {**self.program.state_dict, **self.program.constants}
        owners: dict[object, str] = {}
        refs: dict[str, Ref] = {}
        arrays = {}
        for node, spec in specs:
            tensor = stored.get(spec.target)
            if not isinstance(tensor, torch.Tensor):
                if node in self.needed:
                    raise TraceError(f"the program reads `{spec.target or node.name}`, which is not a tensor")
                continue
            name = owners.setdefault(_identity(tensor), spec.target)
            if node in self.needed and name not in refs:
                named = spec.kind != InputKind.CONSTANT_TENSOR or "lifted_tensor" not in name
                refs[name] = self.builder.declare(Weight(name, dtype_name(tensor.dtype), tuple(tensor.shape), named))
                if not tensor.is_meta:
                    arrays[name] = to_array(tensor)
            self.values[node] = refs.get(name)
        return arrays

    def _size(self, size: int | torch.SymInt) -> int | str:
        if not size_varies(size):
            return int(size)
        return self.dims[str(size)].name if str(size) in self.dims else VARYING


def _identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights."""
    return id(tensor) if tensor.is_meta else (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())


def _ancestors(results: Sequence[fx.Node]) -> set[fx.Node]:
    found, pending = set(results), list(results)
    while pending:
        fresh = [node for node in pending.pop().all_input_nodes if node not in found]
        found.update(fresh)
        pending += fresh
    return found


def _origin(node: fx.Node) -> Origin:
    stack = (node.meta.get("nn_module_stack") or {}).values()
    modules = [(path, kind) for path, kind in stack if path not in ("", "_empty_nn_module_stack_from_metadata_hook")]
    classes = tuple(str(getattr(kind, "__name__", kind)).rpartition(".")[2] for _, kind in modules)
    return Origin(_location(node.meta.get("stack_trace") or ""), modules[-1][0] if modules else "", classes)


def _location(stack: str) -> Location | None:
    """The innermost frame of the user's, else the innermost outside torch, such as one in transformers."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack) if not file.startswith("torch/")]
    torch_folder = str(Path(torch.__file__).parent)
    frames = [each for each in frames if not each[0].startswith(("<", torch_folder)) and owner_of(each[0]) != "ours"]
    if not frames:
        return None
    file, line = ([each for each in frames if owner_of(each[0]) == "user"] or frames)[-1]
    path, home = Path(file), site_folder(file) or Path.cwd()
    shown = path.relative_to(home) if path.is_relative_to(home) else path
    return Location(shown.as_posix(), line, text=linecache.getline(file, line).strip())
