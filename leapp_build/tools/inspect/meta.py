"""Finds a module's graph without its weights, for `leapp inspect --meta`.

The recorder follows real memory, so this uses `torch.export`, which runs nothing.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from leapp_build.aten.exported import from_exported_program
from leapp_build.aten.program import export_at_ports
from leapp_build.aten.tensors import dtype_name
from leapp_build.errors import Location, TraceError
from leapp_build.ir.graph import Graph, Origin
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.recipe import DeclaredRecipe
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.trace.declared.ports import check_outputs, dynamic_of, feeds_of, initial_of
from leapp_build.trace.declared.rate import at_rate
from leapp_build.trace.declared.results import pick_outputs
from leapp_build.trace.declared.runner import Code, Runner
from leapp_build.trace.declared.tracer import trace_declared
from leapp_build.trace.loading import Restarter, user_code

_SMALL = 2**16
"""In elements. A stand-in up to this size has memory of its own, so that code may write to it as state."""
_HELD = "held"


@dataclass(frozen=True)
class Outline:
    """A trace without values."""

    pipeline: Pipeline
    """Of the one node."""
    graph: Graph | None
    origins: tuple[Origin, ...]


def outline_nodes(recipes: Sequence[DeclaredRecipe], edges: Sequence[Edge]) -> list[Outline]:
    """`recipes` come producers first. An input takes what it does not declare from the port that feeds it."""
    sources = {edge.target: edge.source for edge in edges if not edge.feedback}
    made: dict[Endpoint, Port] = {}
    outlines = []
    for recipe in recipes:
        fed = {
            target.port: made[source]
            for target, source in sources.items()
            if target.node == recipe.name and source in made
        }
        outlines.append(_outline(_fed_by(recipe, fed)))
        made |= {Endpoint(recipe.name, port.name): port for port in outlines[-1].pipeline.nodes[0].outputs}
    return outlines


def _fed_by(recipe: DeclaredRecipe, fed: Mapping[str, Port]) -> DeclaredRecipe:
    inputs = []
    for spec in recipe.inputs:
        if port := fed.get(spec.name):
            shape = spec.shape if spec.shape is not None and not port.dynamic else port.shape
            if (spec.dtype or port.dtype, shape) != (port.dtype, port.shape):
                raise TraceError(
                    f"the input `{spec.name}` of the node `{recipe.name}` is declared as {spec.dtype or port.dtype} "
                    f"{list(shape)}, but its producer gives {port.dtype} {list(port.shape)}",
                    where=spec.where,
                    hint="leave `shape` and `dtype` out: `from` supplies them",
                )
            spec = replace(spec, shape=port.shape, dtype=port.dtype)
        inputs.append(spec)
    inherited = {name: {**port.dynamic, **recipe.options.dynamic_axes.get(name, {})} for name, port in fed.items()}
    axes = {**recipe.options.dynamic_axes, **{name: each for name, each in inherited.items() if each}}
    return replace(recipe, inputs=tuple(inputs), options=replace(recipe.options, dynamic_axes=axes, probes=0, ticks=2))


def _outline(recipe: DeclaredRecipe) -> Outline:
    if recipe.module is not None or recipe.entry is not None:
        try:
            return _export_node(recipe)
        except TraceError:
            if recipe.module is not None:
                raise
    # A function has no weights to spare, and may use what only a real trace follows, such as NumPy.
    return _outline_of(trace_declared(recipe, {}))


def _export_node(recipe: DeclaredRecipe) -> Outline:
    subject = f"the node `{recipe.name}`"
    Restarter(recipe.seed).restart()
    code = Code(recipe, meta=True)
    held = code.owner if isinstance(code.owner, nn.Module) else _modules_of(code.owner)
    if recipe.module is not None:
        _require_meta(held, f"the module of {subject}", recipe.where)
    with _standing_in(held):
        runner = Runner(recipe, code, numpy=False)
        ports = [feed.port for feed in feeds_of(recipe, {}).values()]
        for spec in recipe.state:
            first = initial_of(recipe, spec, runner.kept().get(spec.name))
            ports.append(Port(spec.name, first.dtype.name, first.shape, dynamic_of(recipe, spec.name, first.ndim)))

        def tick(*tensors: torch.Tensor) -> dict[str, Any]:
            values = {port.name: tensor for port, tensor in zip(ports, tensors, strict=True)}
            before = {name: attribute.get() for name, attribute in runner.attributes.items()}
            for name, attribute in runner.attributes.items():
                attribute.set(values[name])
            outputs = pick_outputs(runner.arguments.call(code.function, values), recipe)
            for name, attribute in runner.attributes.items():
                outputs.setdefault(name, attribute.get())
                attribute.set(before[name])
            return outputs

        with user_code(f"on the meta device, {subject}", recipe.where):
            graph, origins = _export(held, tick, ports)
    check_outputs(recipe, graph.outputs)
    given = {spec.name for spec in recipe.inputs}
    outputs = {port.name: port for port in graph.outputs}
    state = [port for port in graph.inputs if port.name not in given]
    for port in state:
        if (new := outputs.get(port.name)) is None or (new.dtype, new.shape) != (port.dtype, port.shape):
            returned = f"comes back as {new.dtype} {list(new.shape)}" if new else "nothing updates it"
            problem = f"the state `{port.name}` of {subject} is {port.dtype} {list(port.shape)} and {returned}"
            raise TraceError(problem, where=recipe.where, hint="check its `shape`, and the order of `outputs`")
    ends = [Endpoint(recipe.name, port.name) for port in state]
    node = Node(recipe.name, graph.inputs, graph.outputs, style="declared")
    pipeline = Pipeline(recipe.name, (node,), tuple(Edge(end, end, True) for end in ends), ())
    trace = Trace(pipeline, {recipe.name: NodeTrace(graph, origins, {}, [], {})})
    return _outline_of(at_rate(trace, recipe.every, recipe.where))


def _outline_of(trace: Trace) -> Outline:
    (traced,) = trace.nodes.values()
    return Outline(trace.pipeline, traced.graph, traced.origins)


def outline_module(module: nn.Module, inputs: Mapping[str, torch.Tensor], call: Callable[..., Any]) -> Outline:
    """`call` runs the module on the inputs in order, and gives its outputs by name. The module is left as it was."""
    _require_meta(module, "the module", None)
    for name, tensor in inputs.items():
        if not tensor.is_meta:
            hint = 'make it with `torch.empty(shape, device="meta")`, or pass `tensor.to("meta")`'
            raise TraceError(f"the input `{name}` is on {tensor.device}, not on the meta device", hint=hint)
    ports = [Port(name, dtype_name(tensor.dtype), tuple(tensor.shape)) for name, tensor in inputs.items()]
    with _standing_in(module), user_code("on the meta device, the module", None):
        graph, origins = _export(module, call, ports)
    node = Node(type(module).__name__, graph.inputs, graph.outputs)
    return Outline(Pipeline(node.name, (node,), (), ()), graph, origins)


def _modules_of(owner: Any) -> nn.Module:
    return nn.ModuleDict(
        {name: each for name, each in getattr(owner, "__dict__", {}).items() if isinstance(each, nn.Module)}
    )


def _require_meta(module: nn.Module, subject: str, where: Location | None) -> None:
    real = [(name, each) for name, each in (*module.named_parameters(), *module.named_buffers()) if not each.is_meta]
    if real:
        others = f" (and {len(real) - 1} more)" if real[1:] else ""
        raise TraceError(
            f"{subject} is not on the meta device: `{real[0][0]}` is on {real[0][1].device}{others}",
            where=where,
            hint='build it under `with torch.device("meta"):`, as --meta does, without naming a device or loading '
            'weights in its constructor; or call `.to("meta")` on it',
        )


@contextmanager
def _standing_in(root: nn.Module) -> Iterator[None]:
    """Make each meta tensor one CPU element repeated, so that it mixes with the constants that the code makes."""
    stand_ins: dict[int, torch.Tensor] = {}

    def stand_in(value: Any) -> Any:
        if type(value) in (tuple, list) and any(isinstance(item, torch.Tensor) for item in value):
            return type(value)(map(stand_in, value))
        if not (isinstance(value, torch.Tensor) and value.is_meta):
            return value
        if id(value) not in stand_ins:
            blank = torch.zeros(value.shape if value.numel() <= _SMALL else (), dtype=value.dtype).expand(value.shape)
            stand_ins[id(value)] = nn.Parameter(blank, False) if isinstance(value, nn.Parameter) else blank
        return stand_ins[id(value)]

    originals = [
        (module, name, value)
        for module in root.modules()
        for name, value in (
            *module.named_parameters(recurse=False, remove_duplicate=False),
            *module.named_buffers(recurse=False, remove_duplicate=False),
            *((name, value.copy() if type(value) is list else value) for name, value in vars(module).items()),
        )
        if stand_in(value) is not value
    ]
    try:
        for module, name, value in originals:
            setattr(module, name, stand_in(value))
        yield
    finally:
        for module, name, value in originals:
            setattr(module, name, value)


def _export(held: nn.Module, tick: Callable[..., Any], ports: Sequence[Port]) -> tuple[Graph, tuple[Origin, ...]]:
    names: list[str] = []

    class Root(nn.Module):
        def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = tick(*tensors)
            names[:] = outputs
            return tuple(outputs.values())

    root = Root()
    root.add_module(_HELD, held)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = export_at_ports(root, ports, strict=False)
        graph, origins, _ = from_exported_program(program, ports, names, buffers_as_state=True)
    sizes = {dim.name: port.shape[axis] for port in ports for axis, dim in port.dynamic.items()}

    def own(name: str) -> str:
        return "" if name == _HELD else name.removeprefix(f"{_HELD}.")

    def as_declared(port: Port) -> Port:
        shape = (sizes.get(port.dynamic[at].name, n) if at in port.dynamic else n for at, n in enumerate(port.shape))
        return replace(port, name=own(port.name), shape=tuple(shape))

    graph = replace(
        graph,
        inputs=tuple(map(as_declared, graph.inputs)),
        outputs=tuple(map(as_declared, graph.outputs)),
        weights=tuple(replace(weight, name=own(weight.name)) for weight in graph.weights),
    )
    return graph, tuple(replace(each, module=own(each.module), classes=each.classes[1:]) for each in origins)
