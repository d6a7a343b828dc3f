"""What workers run: each function hands a workspace's files to a stage."""

from __future__ import annotations

import json
import logging
import pkgutil
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.bundle.publish import LINKED_FOLDER, link_or_copy
from leapp_build.engine.workers.job import Workspace
from leapp_build.errors import ValidationError
from leapp_build.ir.files import PIPELINE_FILE, PROBED_FILE, Model, Part, TraceFiles
from leapp_build.ir.graph import Graph, load_origins
from leapp_build.ir.pipeline import Edge, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.precision import Precision
from leapp_build.ir.recipe import DeclaredRecipe, EntryRecipe, Supply
from leapp_build.ir.serial import to_data
from leapp_build.ir.target import Target
from leapp_build.ir.tensors import load_tensors
from leapp_build.ir.verdict import Tolerances, Verdict
from leapp_build.manifest.settings import NO_BACKEND, NodeSettings
from leapp_build.runtime.checksums import SUMS_FILE, write_sums


def trace_entry(workspace: Workspace, recipe: EntryRecipe, probes: bool) -> Any:
    """Where a fork can run the probes, it leaves PROBED_FILE."""
    from leapp_build.trace.annotated import entry
    from leapp_build.trace.probes import reruns
    from leapp_build.trace.probes.checkpoint import Checkpoint, NeedsFreshRun

    # A script sees the API's warnings in its log, which nobody reads in a worker.
    warnings = BufferingHandler(sys.maxsize)
    logging.getLogger("leapp_build").addHandler(warnings)
    with Checkpoint() as checkpoint, suppress(NeedsFreshRun):
        trace = entry.trace_entry(recipe, checkpoint if probes else None)
        notes = (*trace.pipeline.notes, *filter(None, (vars(record).get("diagnostic") for record in warnings.buffer)))
        replace(trace, pipeline=replace(trace.pipeline, notes=notes)).save(workspace.out)
        del trace
        if checkpoint.is_taken:
            reruns.probe_entry(recipe, workspace.out, checkpoint)
            (workspace.out / PROBED_FILE).touch()
    return _saved_pipeline(workspace)


def probe_entry(workspace: Workspace, recipe: EntryRecipe) -> Any:
    from leapp_build.trace.probes import reruns as probes

    linked = []
    for file in workspace.mount("trace").iterdir():
        if file.name.endswith("weights.safetensors"):
            linked.append(file.rename(workspace.out / file.name))
        else:
            shutil.copyfile(file, workspace.out / file.name)
    probes.probe_entry(recipe, workspace.out)
    for file in linked:
        file.unlink()
    return _saved_pipeline(workspace)


def trace_declared(workspace: Workspace, recipe: DeclaredRecipe, sources: Mapping[str, Port]) -> Any:
    from leapp_build.trace.declared import tracer

    upstream = {
        name: (port, _files(workspace, str(index)).samples) for index, (name, port) in enumerate(sources.items())
    }
    tracer.trace_declared(recipe, upstream).save(workspace.out)
    return _saved_pipeline(workspace)


def call(_: Workspace, function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)


def lower(workspace: Workspace, node: Node, settings: NodeSettings) -> None:
    find_backend(settings.backend).lower(_export_job(_files(workspace, "trace"), node, settings), workspace.out)


def bind(workspace: Workspace, node: Node, settings: NodeSettings) -> Any:
    files, backend = _files(workspace, "trace"), find_backend(settings.backend)
    job, weights = _export_job(files, node, settings), load_tensors(files.weights)
    model = backend.bind(job, workspace.mount("lowered"), weights, node.name, workspace.out)
    return to_data(replace(model, notes=()) if node.disabled else model)


def validate(
    workspace: Workspace, name: str, members: Sequence[tuple[Node, Model, NodeSettings]], loop: Sequence[Edge]
) -> Any:
    from leapp_build.validate.loop import validate_loop
    from leapp_build.validate.node import validate_node

    parts = _parts(workspace, members)
    settings = {node.name: each for node, _, each in members}
    backends = {node: find_backend(each.backend) for node, each in settings.items()}
    job = _export_job(parts[name].trace, parts[name].node, settings[name])
    tolerances = _tolerances(parts, settings)
    own = validate_node(parts[name], backends[name], job, tolerances[name], workspace.threads)
    if own.failures or not any(edge.feedback and edge.source != edge.target for edge in loop):
        return to_data(own)
    joint = validate_loop([(parts[node], backends[node]) for node in parts], loop, tolerances, workspace.threads)
    return to_data(Verdict(own.checks + joint.checks, joint.failures, own.notes + joint.notes))


def replay(workspace: Workspace, supply: Supply, members: Sequence[tuple[Node, Model, NodeSettings]]) -> Any:
    from leapp_build.checks.episodes import Episodes
    from leapp_build.checks.recorded import Member, replay_recorded

    parts, settings = _parts(workspace, members), {node.name: each for node, _, each in members}
    tolerances = _tolerances(parts, settings)
    checked = {
        name: Member(
            part, find_backend(own.backend), _export_job(part.trace, part.node, own), tolerances[name], own.strict
        )
        for (name, part), own in zip(parts.items(), settings.values(), strict=True)
    }
    found = replay_recorded(Episodes(supply, parts), checked, workspace.threads)
    if failures := [failure for name, failure in found.failures.items() if settings[name].strict]:
        raise ValidationError(*failures)
    tolerated = {name: to_data(replace(failure, level="warning")) for name, failure in found.failures.items()}
    return {"rows": found.rows, "margin": found.margin, "tolerated": tolerated, "notes": to_data(found.notes)}


def convert(
    workspace: Workspace,
    supply: Supply,
    members: Sequence[tuple[Node, Model, NodeSettings]],
    converted: Mapping[str, Model],
    name: str,
    precision: Precision,
    limits: Mapping[str, float],
    share: float,
) -> Any:
    from leapp_build.checks.budget import Search
    from leapp_build.checks.episodes import Episodes

    parts, scratch = _parts(workspace, members), workspace.folder / "scratch"
    backends = {node.name: find_backend(each.backend) for node, _, each in members}
    earlier = {
        node: replace(parts[node], model=model, folder=workspace.mount(f"converted{index}"))
        for index, (node, model) in enumerate(converted.items())
    }
    scratch.mkdir()
    search = Search(name, precision, limits, Episodes(supply, parts), backends, earlier, scratch)
    return to_data(search.run(share, workspace.out))


def bundle(
    workspace: Workspace,
    pipeline: Pipeline,
    members: Sequence[tuple[Model, NodeSettings]],
    target: Target,
    link: bool,
    picture: bool,
    run: bool,
) -> Any:
    from leapp_build.bundle.assemble import assemble
    from leapp_build.tools.picture import draw_png, draw_svg

    draw = draw_png if picture else None
    out, nodes = workspace.out, list(zip(pipeline.nodes, members, strict=True))
    parts = {node.name: _part(workspace, index, node, model) for index, (node, (model, _)) in enumerate(nodes)}
    reserved = {SUMS_FILE, LINKED_FOLDER, f"{pipeline.name}.yaml", f"{pipeline.name}.png"}
    parts = {name: part if part.model.external else _place(part, out, reserved) for name, part in parts.items()}
    notes = list(assemble(pipeline, parts, out, target=target, draw=draw, run=run, linked=link))
    settings = {node.name: each for node, (_, each) in nodes}
    if link:
        from leapp_build.bundle.link import add_linked

        folder, strict = out / LINKED_FOLDER, all(each.strict for each in settings.values())
        tolerances = _tolerances(parts, settings)
        notes += add_linked(pipeline, parts, folder, tolerances, strict=strict, target=target, draw=draw)
        write_sums(folder)
    write_sums(out)
    # Stored with the bundle, the report's drawing need not be laid out again by a build from a cache.
    backends = {node: find_backend(each.backend).name for node, each in settings.items()}
    return {"notes": to_data(list(dict.fromkeys(notes))), "drawing": draw_svg(pipeline, backends) if picture else ""}


def codegen(
    workspace: Workspace, name: str, members: Sequence[tuple[Node, Model, NodeSettings]], languages: Sequence[str]
) -> Any:
    from leapp_build.codegen.generate import Traced, add_to_bundle

    out = shutil.copytree(workspace.mount("bundle"), workspace.out, copy_function=_link, dirs_exist_ok=True)
    parts = _parts(workspace, members)
    exported = (node.name for node, _, each in members if each.backend != NO_BACKEND)
    origins = {node: load_origins(parts[node].trace.origins) for node in exported if parts[node].trace.origins.exists()}
    traced = Traced(parts, _tolerances(parts, {node.name: each for node, _, each in members}), origins)
    failures = add_to_bundle(out / f"{name}.yaml", languages, traced)
    if failures and all(each.strict for _, _, each in members):
        raise ValidationError(*failures)
    (out / SUMS_FILE).unlink()
    write_sums(out)
    return {"notes": to_data([replace(each, level="warning") for each in failures])}


def _tolerances(parts: Mapping[str, Part], settings: Mapping[str, NodeSettings]) -> dict[str, Tolerances]:
    from leapp_build.validate.tolerances import for_node

    return {node: for_node(each.tolerances, parts[node]) for node, each in settings.items()}


def _link(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))


def _place(part: Part, bundle: Path, reserved: set[str]) -> Part:
    """Files whose names are taken, as two prebuilt `policy.onnx` are, go in a folder named after their node."""
    taken = any(file in reserved or (bundle / file).exists() for file in part.model.files)
    files = tuple(f"{part.node.name}/{file}" if taken else file for file in part.model.files)
    for source, target in zip(part.model.files, files, strict=True):
        link_or_copy(part.folder / source, bundle / target)
    return replace(part, model=replace(part.model, files=files), folder=bundle)


def _saved_pipeline(workspace: Workspace) -> Any:
    return json.loads((workspace.out / PIPELINE_FILE).read_bytes())


def _files(workspace: Workspace, mount: str) -> TraceFiles:
    return TraceFiles.under(workspace.mount(mount), 0)


def _part(workspace: Workspace, index: int, node: Node, model: Model) -> Part:
    return Part(node, _files(workspace, f"trace{index}"), model, workspace.mount(f"model{index}"))


def _parts(workspace: Workspace, members: Sequence[tuple[Node, Model, NodeSettings]]) -> dict[str, Part]:
    return {node.name: _part(workspace, index, node, model) for index, (node, model, _) in enumerate(members)}


def _export_job(files: TraceFiles, node: Node, settings: NodeSettings) -> ExportJob:
    if settings.backend == NO_BACKEND:
        return ExportJob(Graph(node.inputs, (), (), node.outputs, ()), settings.params, settings.target)
    return ExportJob(Graph.load(files.graph), settings.params, settings.target, load_origins(files.origins))
