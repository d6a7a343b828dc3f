"""Stands in for the trace of a model that has no Python: the file gives the ports, and running it gives the samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from leapp_build.backends.prebuilt import model_file, runtime_of
from leapp_build.errors import Diagnostic, TraceError
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import DeclaredRecipe, Input, State
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.runtime.models import load_model
from leapp_build.trace.declared.ports import Upstream, check_outputs, dynamic_of, fed_back_of, feeds_of, initial_of
from leapp_build.validate.effort import LEAST, affordable_growth, affordable_ticks, cost_of_file
from leapp_build.validate.sizes import other_sizes, resized, shape_at, sizes_of

Spec = TypeVar("Spec", Input, State)


@dataclass(frozen=True)
class _Slot:
    """An input or output of the file. A size that the file leaves open counts as 1."""

    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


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
    file_inputs, file_outputs = _slots(runtime, path)
    declared = [*(spec.name for spec in recipe.inputs), *states]
    slots = _assign(recipe, "input", declared, file_inputs, by_name=runtime == "onnx")
    added = [Input(name, where=recipe.where) for name in slots if name not in declared]
    recipe = replace(
        recipe,
        inputs=tuple(spec if spec.name in upstream else _filled(spec, slots) for spec in (*recipe.inputs, *added)),
        state=tuple(_filled(spec, slots) for spec in recipe.state),
    )
    feeds = feeds_of(recipe, upstream)
    initial = {spec.name: initial_of(recipe, spec) for spec in recipe.state}
    inputs = [feed.port for feed in feeds.values()]
    inputs += [Port(name, v.dtype.name, v.shape, dynamic_of(recipe, name, v.ndim)) for name, v in initial.items()]
    state, initial = initial, initial | fed_back_of(recipe, feeds)

    def run(given: Mapping[str, Array]) -> Tick:
        try:
            results = model([given[name] for name in slots])
        except Exception as error:
            forms = ", ".join(f"`{name}` {value.dtype.name} {list(value.shape)}" for name, value in given.items())
            problem = f"{path}, the model of the node `{recipe.name}`, fails on {forms}"
            hint = "declare the inputs as the model has them, with a `range` for an index"
            raise TraceError(Diagnostic(problem, recipe.where, hint, details=str(error).strip())) from error
        found = file_outputs or [_Slot(f"output_{index}") for index in range(len(results))]
        wanted = list(dict.fromkeys([*(spec.name for spec in recipe.outputs), *states]))
        return Tick(given, dict(zip(_assign(recipe, "output", wanted, found, runtime == "onnx"), results, strict=True)))

    cost = cost_of_file(path.stat().st_size, inputs)
    ticks = []
    for index in range(max(LEAST, affordable_ticks(cost) if recipe.options.ticks is None else recipe.options.ticks)):
        ticks.append(run({name: feed.ordinary(index) for name, feed in feeds.items()} | (state if index else initial)))
        state = {name: ticks[-1].outputs[name] for name in states}
    sized = [
        run(
            {name: feed.sized(index, sizes) for name, feed in feeds.items()}
            | {port.name: resized(state[port.name], shape_at(port, sizes)) for port in inputs if port.name in state}
        )
        for index, sizes in enumerate(other_sizes(inputs, affordable_growth(cost)))
    ]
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
    return Trace(pipeline, {recipe.name: NodeTrace(None, (), {}, runs, initial)})


def _slots(runtime: str, path: Path) -> tuple[list[_Slot], list[_Slot]]:
    """Either is empty where the format does not tell."""
    if runtime == "onnx":
        import onnx

        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        stored = {tensor.name for tensor in graph.initializer}

        def slot(value: onnx.ValueInfoProto) -> _Slot:
            tensor = value.type.tensor_type
            shape = tuple(max(size.dim_value, 1) for size in tensor.shape.dim) if tensor.HasField("shape") else None
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
            return _Slot(value.name, dtype, shape)

        return [slot(each) for each in graph.input if each.name not in stored], list(map(slot, graph.output))
    if runtime == "pt2":
        import torch

        from leapp_build.aten.tensors import dtype_name

        program = torch.export.load(path)
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        return [
            _Slot(
                str(name), dtype_name(value.dtype), tuple(size if isinstance(size, int) else 1 for size in value.shape)
            )
            for name in program.graph_signature.user_inputs
            if isinstance(value := values.get(str(name)), torch.Tensor)
        ], []
    return [], []


def _assign(
    recipe: DeclaredRecipe, side: str, ports: Sequence[str], slots: Sequence[_Slot], by_name: bool
) -> dict[str, _Slot]:
    """The port of each slot, in the file's order: by name, else by position. What is left keeps the file's name."""
    slots = slots or [_Slot(port) for port in ports]
    suffix = "_in" if side == "input" else "_out"
    names = {slot.name: slot.name for slot in slots if by_name and slot.name in ports}
    for slot in slots if by_name else ():
        if (bare := slot.name.removesuffix(suffix)) in ports and bare not in names.values():
            names[slot.name] = bare
    rest = [port for port in ports if port not in names.values()]
    if rest and len(ports) != len(slots):
        theirs, ours = (", ".join(f"`{name}`" for name in each) for each in ([slot.name for slot in slots], ports))
        problem = f"the {side}s of {recipe.prebuilt} are {theirs}, but those of the node `{recipe.name}` are {ours}"
        raise TraceError(problem, where=recipe.where, hint=f"give the node one {side} for each of the model's")
    return {names.get(slot.name) or (rest.pop(0) if rest else slot.name.replace("/", "_")): slot for slot in slots}


def _filled(spec: Spec, slots: Mapping[str, _Slot]) -> Spec:
    slot = slots[spec.name]
    return replace(spec, shape=slot.shape if spec.shape is None else spec.shape, dtype=spec.dtype or slot.dtype)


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
