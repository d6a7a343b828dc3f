"""Turns what `torch.export` made into a graph."""

from __future__ import annotations

import linecache
import operator
import re
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from leapp_build.aten.private.export import operator_name, writes_in_place
from leapp_build.aten.tensors import dtype_name, to_array
from leapp_build.errors import Location, TraceError
from leapp_build.ir.graph import VARYING, Graph, Op, Origin, Ref, TorchName, Value, Weight
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import Array

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]), "<")
_NUMBERS = {"bool": (bool, torch.SymBool), "int64": (int, torch.SymInt), "float64": (float, torch.SymFloat)}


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
    return _Converter(program, buffers_as_state).convert(inputs, output_names)


def _needs_rewriting(node: fx.Node) -> bool:
    """Export leaves in-place writes as they are, and wraps `no_grad` and autocast blocks in subgraphs."""
    return node.op == "get_attr" or writes_in_place(node.target)


class _Converter:
    def __init__(self, program: ExportedProgram, buffers_as_state: bool) -> None:
        self.program = program
        self.values: dict[fx.Node, Any] = {}
        self.count = 0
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
        inputs = self._inputs([node for node, spec in specs if spec.kind == InputKind.USER_INPUT], given)
        for node, spec in specs:
            if spec.target in self.state:
                inputs.append(self._port(str(spec.target), node))
                self.values[node] = self._next()
        weights, arrays = self._weights([(node, spec) for node, spec in specs if node not in self.values])
        calls = [node for node in self.program.graph.nodes if node.op == "call_function" and node in self.needed]
        converted = [(op, _origin(node)) for node in calls if (op := self._operation(node))]
        names = [f"output_{index}" for index in range(len(self.results))] if output_names is None else output_names
        if len(names) != len(self.results):
            raise TraceError(f"{len(names)} outputs are named, but the program returns {len(self.results)} tensors")
        results = [*zip(names, self.results, strict=True), *self.state.items()]
        graph = Graph(
            inputs=tuple(inputs),
            weights=tuple(weights),
            ops=tuple(op for op, _ in converted),
            outputs=tuple(self._port(name, node) for name, node in results),
            results=tuple(self.values[node] for _, node in results),
        )
        return graph, tuple(origin for _, origin in converted), arrays

    def _next(self) -> Ref:
        self.count += 1
        return Ref(self.count - 1)

    def _inputs(self, nodes: Sequence[fx.Node], given: Sequence[Port] | None) -> list[Port]:
        tensors = [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        for node in nodes:
            self.values[node] = self._next() if node in tensors else node.meta.get("val")
            if isinstance(self.values[node], (torch.SymInt, torch.SymFloat, torch.SymBool)):
                raise TraceError(f"the input `{node.name}` is a number that varies", hint="pass it as a tensor")
        if given is None:
            return [self._port(node.name, node) for node in tensors]
        if len(given) != len(tensors):
            raise TraceError(f"{len(given)} inputs are named, but the program takes {len(tensors)} tensors")
        for port, node in zip(given, tensors, strict=True):
            for axis, dim in port.dynamic.items():
                self.dims.setdefault(str(node.meta["val"].shape[axis]), dim)
        return [self._port(port.name, node) for port, node in zip(given, tensors, strict=True)]

    def _port(self, name: str, node: fx.Node) -> Port:
        sizes = node.meta["val"].shape
        dynamic = {axis: self._dim(size, f"{name}_{axis}") for axis, size in enumerate(sizes) if _varies(size)}
        return Port(name, dtype_name(node.meta["val"].dtype), tuple(map(_example_size, sizes)), dynamic)

    def _dim(self, size: torch.SymInt, name: str) -> Dim:
        if str(size) not in self.dims:
            bounds = self.program.range_constraints.get(size.node.expr)
            # torch traces as if no size were 0 or 1, and reports 2 as the least of a size that has no bound.
            least = int(bounds.lower) if bounds is not None and bounds.lower > 2 else 1
            most = int(bounds.upper) if bounds is not None and bounds.upper < 2**62 else None
            self.dims[str(size)] = Dim(name, least if size.node.hint is not None else 0, most)
        return self.dims[str(size)]

    def _weights(self, specs: Iterable[tuple[fx.Node, Any]]) -> tuple[list[Weight], dict[str, Array]]:
        stored = {**self.program.state_dict, **self.program.constants}
        owners: dict[object, str] = {}
        refs: dict[str, Ref] = {}
        weights, arrays = [], {}
        for node, spec in specs:
            tensor = stored.get(spec.target)
            if not isinstance(tensor, torch.Tensor):
                if node in self.needed:
                    raise TraceError(f"the program reads `{spec.target or node.name}`, which is not a tensor")
                continue
            name = owners.setdefault(_identity(tensor), spec.target)
            if node in self.needed and name not in refs:
                refs[name] = self._next()
                named = spec.kind != InputKind.CONSTANT_TENSOR or "lifted_tensor" not in name
                weights.append(Weight(name, dtype_name(tensor.dtype), tuple(tensor.shape), named))
                if not tensor.is_meta:
                    arrays[name] = to_array(tensor)
            self.values[node] = refs.get(name)
        return weights, arrays

    def _operation(self, node: fx.Node) -> Op | None:
        if node.target is operator.getitem:
            self.values[node] = self.values[node.all_input_nodes[0]][node.args[1]]
            return None
        target, args, kwargs = operator_name(node.target), node.args, dict(node.kwargs)
        if target is None:
            raise TraceError(
                f"the program uses `{node.target}`, which has no equivalent in a straight-line graph",
                where=_origin(node).where,
                hint="compute both sides of a branch and choose with `torch.where`",
            )
        if target == "aten.to.device":
            target, args = "aten.to.dtype", (args[0], *args[2:])
        elif target == "aten.lift_fresh_copy.default":
            target = "aten.clone.default"
        kwargs = {name: value for name, value in kwargs.items() if name not in ("device", "pin_memory")}
        example: Any = node.meta.get("val")
        unpacks = isinstance(example, (tuple, list))
        op = Op(
            target,
            self._argument(args, node),
            {name: self._argument(value, node) for name, value in kwargs.items()},
            tuple(map(self._value, example if unpacks else [example])),
            unpacks,
        )
        self.values[node] = [self._next() for _ in op.outputs] if unpacks else self._next()
        return op

    def _argument(self, argument: Any, user: fx.Node) -> Any:
        if isinstance(argument, fx.Node):
            argument = self.values[argument]
        if isinstance(argument, (tuple, list)):
            return tuple(self._argument(item, user) for item in argument)
        if isinstance(argument, (torch.dtype, torch.layout, torch.memory_format)):
            return TorchName(str(argument).removeprefix("torch."))
        if isinstance(argument, torch.device):
            return "cpu"
        if argument is None or isinstance(argument, (Ref, bool, int, float, str)):
            return argument
        raise TraceError(f"`{user.target}` takes {argument!r}, which a graph cannot hold", where=_origin(user).where)

    def _value(self, example: Any) -> Value:
        if isinstance(example, torch.Tensor):
            return Value(dtype_name(example.dtype), tuple(map(self._size, example.shape)))
        return Value(next((name for name, kinds in _NUMBERS.items() if isinstance(example, kinds)), "float32"), None)

    def _size(self, size: int | torch.SymInt) -> int | str:
        if not _varies(size):
            return int(size)
        return self.dims[str(size)].name if str(size) in self.dims else VARYING


def _varies(size: int | torch.SymInt) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _example_size(size: int | torch.SymInt) -> int:
    """A size that depends on the data has no example, nor has any in a program that was loaded from a file."""
    if not isinstance(size, torch.SymInt):
        return size
    return 1 if size.node.hint is None else int(size.node.hint)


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
    outside = (str(Path(torch.__file__).parent), *_LIBRARIES[2:])
    for skipped in (_LIBRARIES, outside):
        for file, line in reversed(frames):
            if not file.startswith(skipped):
                return Location(_shorten(Path(file)), line, text=linecache.getline(file, line).strip())
    return None


def _shorten(path: Path) -> str:
    home = next((root for root in (Path(_LIBRARIES[1]), Path.cwd()) if path.is_relative_to(root)), None)
    return (path.relative_to(home) if home else path).as_posix()
