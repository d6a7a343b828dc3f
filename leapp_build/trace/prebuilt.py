"""Stands in for the trace of a model that has no Python: the file gives the ports, and running it gives the samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from leapp_build.aten.private.script import named_devices
from leapp_build.backends.prebuilt import model_file, runtime_of
from leapp_build.backends.prebuilt.hazards import state_pairs
from leapp_build.backends.prebuilt.ports import FilePort, file_ports, match_ports
from leapp_build.backends.prebuilt.torch_file import check_arguments
from leapp_build.errors import Diagnostic, TraceError
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import DeclaredRecipe, Input, State
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.runtime.models import load_model
from leapp_build.runtime.torch_models import TorchModel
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
    declared = [*(spec.name for spec in recipe.inputs), *states]
    if runtime == "jit":
        check_arguments(path, cast(TorchModel, model).module, declared, recipe.name)
    file_inputs, file_outputs = file_ports(runtime, path)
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
            if runtime == "jit" and (devices := named_devices(cast(TorchModel, model).module)):
                problem = f"{path} names the device `{devices[0]}` in its code, and a build runs it on the CPU"
                hint = f"export it anew with `module: {path.as_posix()}` and a backend, which moves it to the CPU"
                raise TraceError(problem, where=recipe.where, hint=hint) from error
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

    unfed = [in_file[spec.name] for spec in recipe.inputs if not spec.fed_back and spec.name not in upstream]
    notes = tuple(_unfed_state(recipe, path, state_pairs(unfed, file_outputs)))

    ends = {port.name: Endpoint(recipe.name, port.name) for port in outputs}
    pipeline = Pipeline(
        recipe.name,
        (Node(recipe.name, tuple(inputs), tuple(outputs), notes=notes, style="prebuilt"),),
        tuple(Edge(ends[name], ends[name], feedback=True) for name in states),
        tuple(end for name, end in ends.items() if name not in states),
    )
    runs = [Run("trace", ticks), *([Run("size", sized, from_start=False)] if sized else [])]
    return Trace(pipeline, {recipe.name: NodeTrace(None, (), {}, runs, initial | fed_back)})


def _unfed_state(
    recipe: DeclaredRecipe, path: Path, pairs: Mapping[str, tuple[FilePort, FilePort]]
) -> Iterator[Diagnostic]:
    for name, (given, result) in pairs.items():
        problem = f"`{given.name}` and `{result.name}` of {path} look like state, but nothing feeds one to the other"
        if (given.name, result.name) == (f"{name}_in", f"{name}_out"):
            hint = f"add `state: {{{name}: {{}}}}` to the node"
        else:
            hint = f"give the input `{given.name}` its `shape` and `feedback: {recipe.name}/{result.name}`"
        yield Diagnostic(problem, recipe.where, f"{hint}, unless the robot's code carries it", "warning")


def with_state_left_inside(trace: Trace, recipe: DeclaredRecipe) -> Trace:
    """For code that stands for a prebuilt file which hides the same state: the file has no ports for it.

    Only the ticks that run on from the start can be compared then, and only once.
    """
    node, traced = trace.pipeline.nodes[0], trace.nodes[recipe.name]
    declared = {spec.name for spec in recipe.inputs} | {spec.name for spec in recipe.state}
    found = {port.name for port in node.inputs if port.name in traced.initial} - declared
    if not found or recipe.options.model_path is None:
        return trace
    path = model_file(recipe.options.model_path)
    if (runtime := runtime_of(path)) == "onnx" or not cast(TorchModel, load_model(runtime, path)).hides_state:
        return trace
    inputs, outputs = (tuple(port for port in side if port.name not in found) for side in (node.inputs, node.outputs))
    notes = tuple(note for note in node.notes if note.level != "note")
    edges = tuple(edge for edge in trace.pipeline.edges if edge.target.port not in found)
    ticks = max((run.ticks for run in traced.samples if run.kind in ("trace", "rollout")), key=len)
    initial = {name: value for name, value in traced.initial.items() if name not in found}
    pipeline = replace(trace.pipeline, nodes=(replace(node, inputs=inputs, outputs=outputs, notes=notes),), edges=edges)
    return Trace(pipeline, {node.name: NodeTrace(None, (), {}, [Run("trace", ticks, from_start=False)], initial)})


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
