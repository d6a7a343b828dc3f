"""Stands in for the trace of a model that has no Python: the file gives the ports, and running it gives the samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from leapp_build.backends.prebuilt import model_file, runtime_of
from leapp_build.backends.prebuilt.ports import FilePort, file_ports, match_ports
from leapp_build.errors import Diagnostic, TraceError
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import DeclaredRecipe, Input, State
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.runtime.models import load_model
from leapp_build.trace.declared.ports import Upstream, check_outputs, dynamic_of, fed_back_of, feeds_of, initial_of
from leapp_build.validate.effort import LEAST, affordable_growth, affordable_ticks, cost_of_file
from leapp_build.validate.sizes import other_sizes, resized, shape_at, sizes_of

Spec = TypeVar("Spec", Input, State)


def trace_prebuilt(recipe: DeclaredRecipe, upstream: Upstream) -> Trace:
    if recipe.prebuilt is None:
        problem = f"the node `{recipe.name}` has no `entry`, `module` or `backend_params.model_path`"
        raise TraceError(problem, where=recipe.where)
    if selected := [spec for spec in recipe.outputs if spec.select is not None]:
        problem = f"the output `{selected[0].name}` of the node `{recipe.name}` cannot `select` from a prebuilt model"
        raise TraceError(problem, where=selected[0].where, hint="name all of the model's outputs, or none")
    path = model_file(recipe.prebuilt)
    runtime = runtime_of(path)
    model = load_model(runtime, path)
    states = [spec.name for spec in recipe.state]
    file_inputs, file_outputs = file_ports(runtime, path)
    declared = [*(spec.name for spec in recipe.inputs), *states]
    in_file = _assign(recipe, "input", declared, file_inputs, by_name=runtime == "onnx")
    added = [Input(name, where=recipe.where) for name in in_file if name not in declared]
    recipe = replace(
        recipe,
        inputs=tuple(spec if spec.name in upstream else _filled(spec, in_file) for spec in (*recipe.inputs, *added)),
        state=tuple(_filled(spec, in_file) for spec in recipe.state),
    )
    feeds = feeds_of(recipe, upstream)
    initial = {spec.name: initial_of(recipe, spec) for spec in recipe.state}
    inputs = [feed.port for feed in feeds.values()]
    inputs += [Port(name, v.dtype.name, v.shape, dynamic_of(recipe, name, v.ndim)) for name, v in initial.items()]
    fed_back = fed_back_of(recipe, feeds)

    def run(given: Ports) -> Ports:
        try:
            results = model([given[name] for name in in_file])
        except Exception as error:
            forms = ", ".join(f"`{name}` {value.dtype.name} {list(value.shape)}" for name, value in given.items())
            problem = f"{path}, the model of the node `{recipe.name}`, fails on {forms}"
            hint = "declare the inputs as the model has them, with a `range` for an index"
            raise TraceError(Diagnostic(problem, recipe.where, hint, details=str(error).strip())) from error
        found = file_outputs or [FilePort(f"output_{index}") for index in range(len(results))]
        wanted = list(dict.fromkeys([*(spec.name for spec in recipe.outputs), *states]))
        return dict(zip(_assign(recipe, "output", wanted, found, runtime == "onnx"), results, strict=True))

    cost = cost_of_file(path.stat().st_size, inputs)
    count = max(LEAST, affordable_ticks(cost) if recipe.options.ticks is None else recipe.options.ticks)
    ordinary = [{name: feed.ordinary(index) for name, feed in feeds.items()} for index in range(count)]
    ordinary[0] |= fed_back
    loop = ClosedLoop(run, {name: name for name in states}, initial)
    ticks, sized = list(loop.run(ordinary)), []
    state = {port.name: (loop.state[port.name], port) for port in inputs if port.name in states}
    for index, sizes in enumerate(other_sizes(inputs, affordable_growth(cost))):
        given = {name: feed.sized(index, sizes) for name, feed in feeds.items()}
        given |= {name: resized(value, shape_at(port, sizes)) for name, (value, port) in state.items()}
        sized.append(Tick(given, run(given)))
    outputs = [_output_port(name, inputs, [*ticks, *sized]) for name in ticks[0].outputs]
    check_outputs(recipe, outputs)

    ends = {port.name: Endpoint(recipe.name, port.name) for port in outputs}
    pipeline = Pipeline(
        recipe.name,
        (Node(recipe.name, tuple(inputs), tuple(outputs), style="prebuilt"),),
        tuple(Edge(ends[name], ends[name], feedback=True) for name in states),
        tuple(end for name, end in ends.items() if name not in states),
    )
    runs = [Run("trace", ticks), *([Run("size", sized, from_start=False)] if sized else [])]
    return Trace(pipeline, {recipe.name: NodeTrace(None, (), {}, runs, initial | fed_back)})


def _assign(
    recipe: DeclaredRecipe, side: str, ports: Sequence[str], in_file: Sequence[FilePort], by_name: bool
) -> dict[str, FilePort]:
    """By the node's port, in the file's order. One that the node does not declare keeps the file's name."""
    in_file = in_file or [FilePort(port) for port in ports]
    if (pairs := match_ports(ports, in_file, side, by_name)) is None:
        theirs, ours = (", ".join(f"`{name}`" for name in names) for names in ([each.name for each in in_file], ports))
        problem = f"the {side}s of {recipe.prebuilt} are {theirs}, but those of the node `{recipe.name}` are {ours}"
        raise TraceError(problem, where=recipe.where, hint=f"give the node one {side} for each of the model's")
    return {port or each.name.replace("/", "_"): each for port, each in pairs}


def _filled(spec: Spec, in_file: Mapping[str, FilePort]) -> Spec:
    """Takes from the file what leapp.yaml does not say. A size that the file leaves open counts as 1."""
    port = in_file[spec.name]
    shape = None if port.shape is None else tuple(size if isinstance(size, int) else 1 for size in port.shape)
    return replace(spec, shape=shape if spec.shape is None else spec.shape, dtype=spec.dtype or port.dtype)


def _output_port(name: str, inputs: Sequence[Port], ticks: Sequence[Tick]) -> Port:
    """An axis is dynamic where it was seen to vary, and takes the name of the input's axis that it follows."""
    first = ticks[0].outputs[name]
    dims = {dim.name: dim for port in inputs for dim in port.dynamic.values()}
    given = [sizes_of(inputs, tick.inputs) for tick in ticks]
    dynamic = {}
    for axis in range(min(tick.outputs[name].ndim for tick in ticks)):
        sizes = [tick.outputs[name].shape[axis] for tick in ticks]
        if len(set(sizes)) > 1:
            followed = (dim for key, dim in dims.items() if [each[key] for each in given] == sizes)
            dynamic[axis] = next(followed, Dim(f"{name}_{axis}", min=0))
    return Port(name, first.dtype.name, first.shape, dynamic)
