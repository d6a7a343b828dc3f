"""Checks an ONNX file that was exported elsewhere against a node's ports, without reading its side files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import onnx

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.options import newest_opset, release
from leapp_build.backends.onnx.write.plan import Names, port_names
from leapp_build.backends.prebuilt.hazards import random_warning
from leapp_build.backends.prebuilt.ports import FilePort, match_ports, onnx_ports
from leapp_build.errors import Diagnostic, ExportError
from leapp_build.ir.files import Model
from leapp_build.ir.port import Port, shape_text

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}


def describe(path: Path, job: ExportJob, node: str) -> tuple[Model, bytes | None]:
    """The model, and the bytes of the bundle's copy if its ports had to be renamed."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise ExportError(f"{path} is not an ONNX model: {error}", hint="the file may be cut short") from error
    if not model.graph.output:
        raise ExportError(f"{path} is not an ONNX model: it has no outputs", hint="the file may be cut short")
    sides = zip(("input", "output"), (job.graph.inputs, job.graph.outputs), onnx_ports(model.graph), strict=True)
    side_files = _side_files(model)
    problems = [*_side_file_problems(path, side_files), *_too_new(path, model, job.target.onnxruntime)]
    names: dict[str, dict[str, str]] = {}
    for side, ports, values in sides:
        if len(ports) != len(values):
            theirs = ", ".join(f"`{value.name}` {_show(value)}" for value in values) or "none"
            ours = ", ".join(f"`{port.name}`" for port in ports) or "none"
            problem = f"the {side}s of {path} are {theirs}, but those of `{node}` are {ours}"
            problems.append(Diagnostic(problem, hint=f"give the node one {side} for each of the model's"))
            continue
        by_name = {port.name: port for port in ports}
        pairs = [(by_name[name], value) for name, value in match_ports(list(by_name), values, side) or () if name]
        names[side] = {port.name: value.name for port, value in pairs}
        problems += [_misfit(path, node, side, port, value) for port, value in pairs if not _fits(port, value)]
    if problems:
        raise ExportError(*problems)
    files, matched = (path.name, *side_files), (names["input"], names["output"])
    drawing = _random_operators(model)
    hazards = random_warning(path, drawing)
    passes_through = set(matched[0].values()) & set(matched[1].values())
    if _differing(matched) and job.params.get("copy_original_model") and not passes_through:
        (inputs, outputs), note = _rename_ports(model, path, job, matched)
        renamed = Model("onnx", files, inputs, outputs, notes=(note, *hazards), repeatable=not drawing)
        return renamed, model.SerializeToString()
    (inputs, outputs), notes = _spec_names(path, job, node, matched)
    return Model("onnx", files, inputs, outputs, notes=(*notes, *hazards), repeatable=not drawing), None


def _too_new(path: Path, model: Any, runtime: str | None) -> Iterator[Diagnostic]:
    if runtime is None:
        return
    newest = newest_opset(release(runtime)) or 12
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
    known = min(newest, onnx.defs.onnx_opset_version())
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", known)])
    limits = (("opset", opset, newest), ("IR version", model.ir_version, version))
    for what, needed, most in (each for each in limits if each[1] > each[2]):
        problem = f"{path} has {what} {needed}, but the target, ONNX Runtime {runtime}, reads at most {most}"
        yield Diagnostic(problem, hint=f"export it with {what} {most}, or raise `target.onnxruntime`")


def _random_operators(model: Any) -> list[str]:
    nodes = list(_within(model, onnx.NodeProto))
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}

    def draws(node: Any) -> bool:
        if node.op_type != "Dropout" or not (training := "".join(node.input[2:])):
            return node.op_type in _RANDOM
        return training not in constants or any(constants[training].raw_data) or any(constants[training].int32_data)

    return list(dict.fromkeys(node.op_type for node in nodes if draws(node)))


def _differing(sides: Sequence[dict[str, str]]) -> list[tuple[str, str]]:
    pairs = (pair for side in sides for pair in side.items())
    return [(port, name) for port, name in pairs if name not in (port, f"{port}_in", f"{port}_out")]


def _rename_ports(
    model: Any, path: Path, job: ExportJob, sides: Sequence[dict[str, str]]
) -> tuple[Sequence[dict[str, str]], Diagnostic]:
    """Gives the model the names that an exported one would have.

    It edits the protobuf: a round trip through onnx-ir would also change what we do not mean to, such as `value_info`.
    """
    wanted = [{port: names[port] for port in side} for side, names in zip(sides, port_names(job.graph), strict=True)]
    new = {side[port]: name for side, names in zip(sides, wanted, strict=True) for port, name in names.items()}
    named = list(_within(model.graph, onnx.ValueInfoProto)) + [
        tensor for graph in _within(model.graph, onnx.GraphProto) for tensor in graph.initializer
    ]
    lists = [names for each in _within(model.graph, onnx.NodeProto) for names in (each.input, each.output)]
    used = {each.name for each in named} | {name for names in lists for name in names}
    free = Names([*used, *new.values()])
    new |= {name: free.claim(name) for name in sorted((used - new.keys()) & set(new.values()))}
    for each in named:
        each.name = new.get(each.name, each.name)
    for names in lists:
        names[:] = [new.get(name, name) for name in names]
    listed = ", ".join(f"`{name}` to `{new[name]}`" for _, name in _differing(sides))
    problem = f"ports were matched to {path} by position, and the bundle's copy renames {listed}"
    return wanted, Diagnostic(problem, hint="check the order, or give the ports the model's names", level="warning")


def _spec_names(
    path: Path, job: ExportJob, node: str, sides: Sequence[dict[str, str]]
) -> tuple[Sequence[dict[str, str]], tuple[Diagnostic, ...]]:
    """A port keeps the name that robot code knows it by, unless the target's reader binds by the file's names."""
    if not (differing := _differing(sides)):
        return sides, ()
    listed = ", ".join(f"`{port}` to `{name}`" for port, name in differing)
    if job.target.reader is None:
        problem = f"ports of `{node}` were matched to {path} by position: {listed}"
        hint = "Isaac ROS and LEAPP's native runtime bind by name: use the model's names, or set `copy_original_model`"
        kept = [{port: port if (port, name) in differing else name for port, name in side.items()} for side in sides]
        return kept, (Diagnostic(problem, hint=hint, level="warning"),)
    if slashed := [name for _, name in differing if "/" in name]:
        problem = f"{job.target.reader} binds by name, and a spec cannot hold the name `{slashed[0]}` of {path}"
        raise ExportError(problem, hint="rename it in the model")
    return sides, (Diagnostic(f"the spec renames ports of `{node}` as {path} has them: {listed}", level="note"),)


def _show(value: FilePort) -> str:
    return (value.dtype or "undefined") + ("" if value.shape is None else f" [{', '.join(map(str, value.shape))}]")


def _fits(port: Port, value: FilePort) -> bool:
    shape = ("?",) * len(port.shape) if value.shape is None else value.shape
    fixed = [(axis, size) for axis, size in enumerate(shape) if isinstance(size, int)]
    same_form = port.dtype == value.dtype and len(shape) == len(port.shape)
    return same_form and all(axis not in port.dynamic and port.shape[axis] == size for axis, size in fixed)


def _misfit(path: Path, node: str, side: str, port: Port, value: FilePort) -> Diagnostic:
    ours = f"{port.dtype} {shape_text(port)}"
    problem = f"the {side} `{node}/{port.name}` is {ours}, but `{value.name}` in {path} is {_show(value)}"
    return Diagnostic(problem, hint="declare the port as the model has it")


def _within(message: Any, kind: type) -> Iterator[Any]:
    """The messages of a kind, those in subgraphs, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for item in [content] if hasattr(content, "ListFields") else content:
                yield from _within(item, kind)


def _side_files(model: Any) -> dict[str, int]:
    """The least size of each, by its path from the model's folder."""
    sizes: dict[str, int] = {}
    for tensor in _within(model, onnx.TensorProto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = PurePosixPath(entries.get("location", "")).as_posix()
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            sizes[location] = max(end, sizes.get(location, 0))
    return dict(sorted(sizes.items()))


def _side_file_problems(path: Path, sizes: dict[str, int]) -> Iterator[Diagnostic]:
    for location, least in sizes.items():
        subject, spelled = f"{path} keeps weights in {location}", PureWindowsPath(location)
        if spelled.anchor or ".." in spelled.parts:
            yield Diagnostic(f"{subject}, which is outside its folder", hint="save it again with its data beside it")
            continue
        try:
            with (path.parent / location).open("rb") as file:
                size = file.seek(0, 2)
        except OSError as error:
            yield Diagnostic(
                f"{subject}, which cannot be read: {error.strerror}", hint="put that file beside the model"
            )
            continue
        if size < least:
            yield Diagnostic(f"{subject}, which has {size} of its {least} bytes", hint="copy that file again")
