"""`leapp inspect`, from Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leapp_build.api.tensors import is_tensor
from leapp_build.backends.registry import find_backend
from leapp_build.errors import UsageError, did_you_mean
from leapp_build.ir.graph import Graph, Origin, load_origins
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.runtime.spec import read_spec
from leapp_build.tools.inspect.facts import (
    Inspection,
    describe_bundle,
    describe_graph,
    describe_node,
    describe_pipeline,
)
from leapp_build.trees import map_named_leaves, named_leaves

if TYPE_CHECKING:
    import torch

    from leapp_build.manifest.model import Manifest, PipelineConfig

_Graphs = dict[str, tuple[Graph, tuple[Origin, ...]]]


def inspect(
    target: str | os.PathLike[str],
    *,
    project: str | os.PathLike[str] = ".",
    variables: Mapping[str, str] | None = None,
    meta: bool = False,
) -> Inspection:
    """Describe a bundle, given its spec or folder, or else `PIPELINE` or `PIPELINE/NODE` of a project.

    `project` is leapp.yaml or a folder under it. With `meta`, modules are built on the meta device.
    """

    def load() -> Manifest:
        from leapp_build.manifest.load import find_manifest, load_manifest

        return load_manifest(find_manifest(Path(project)), variables=variables or {})

    return inspect_target(os.fspath(target), load, meta)


def inspect_target(target: str, load: Callable[[], Manifest], meta: bool) -> Inspection:
    """`load` reads the project, which a bundle does not need."""
    path = Path(os.path.expanduser(target))
    if path.suffix.lower() in (".yaml", ".yml") or os.path.isfile(path) or _is_bundle(path):
        if meta:
            raise UsageError(f"{target} is a bundle, and --meta is for a project's nodes", hint="name PIPELINE/NODE")
        return Inspection(describe_bundle(read_spec(path)))

    from leapp_build.manifest.settings import settings_for

    manifest = load()
    name, _, wanted = target.partition("/")
    if name not in manifest.pipelines:
        raise UsageError(f"there is no pipeline or bundle `{name}`", hint=did_you_mean(name, manifest.pipelines))
    config = manifest.pipelines[name]
    if config.recipe is None:
        _require_node(wanted, list(config.nodes), name)
    pipeline, graphs = _outlined(manifest, config, wanted) if meta else _traced(manifest, config, wanted)
    _require_node(wanted, [node.name for node in pipeline.nodes], name)

    def describe(node: Node) -> dict[str, Any]:
        settings = settings_for(config, node.name, node.export_with, node.backend_params)
        return _describe(node, graphs.get(node.name), settings.backend, settings.params)

    if wanted:
        return Inspection({"pipeline": name, **describe(pipeline.node(wanted))})
    return Inspection(describe_pipeline(pipeline, [describe(node) for node in pipeline.nodes]))


def inspect_module(
    module: torch.nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backend: str = "onnx",
    backend_params: Mapping[str, Any] | None = None,
) -> Inspection:
    """Describe one call of a module, with no project. The module and its tensor arguments are on the meta device."""
    import torch

    from leapp_build.tools.inspect.meta import outline_module

    args = (args,) if isinstance(args, torch.Tensor) else args
    ordered = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    names = [each.name for each in signature(module.forward).parameters.values() if each.kind in ordered][: len(args)]
    names += [f"input_{index}" for index in range(len(names), len(args))]
    given = {**dict(zip(names, args, strict=True)), **(kwargs or {})}
    inputs = {name: leaf for key, value in given.items() for name, leaf in named_leaves(value, key) if is_tensor(leaf)}

    def call(*tensors: torch.Tensor) -> dict[str, Any]:
        fresh = dict(zip(inputs, tensors, strict=True))
        values = {key: map_named_leaves(value, key, fresh.get) for key, value in given.items()}
        result = module(*[values.pop(name) for name in names], **values)
        return {name: leaf for name, leaf in named_leaves(result, "output") if is_tensor(leaf)}

    outline = outline_module(module, inputs, call)
    traced = (outline.graph, outline.origins) if outline.graph else None
    return Inspection(_describe(outline.pipeline.nodes[0], traced, backend, backend_params or {}))


def _is_bundle(folder: Path) -> bool:
    """A pipeline may share its name with a folder of the project."""
    return os.path.isfile(folder / "SHA256SUMS") or os.path.isfile(folder / f"{folder.absolute().name}.yaml")


def _require_node(wanted: str, known: Sequence[str], pipeline: str) -> None:
    if wanted and wanted not in known:
        raise UsageError(f"the pipeline `{pipeline}` has no node `{wanted}`", hint=did_you_mean(wanted, known))


def _describe(
    node: Node, traced: tuple[Graph, tuple[Origin, ...]] | None, backend: str, params: Mapping[str, Any]
) -> dict[str, Any]:
    found = find_backend(backend)
    described = describe_node(node, found.name)
    return described if traced is None else described | describe_graph(*traced, found.unsupported(traced[0], params))


def _traced(manifest: Manifest, config: PipelineConfig, wanted: str) -> tuple[Pipeline, _Graphs]:
    from leapp_build.engine.build import trace_pipelines

    target = f"{config.name}/{wanted}" if wanted and config.recipe is None else config.name
    traced = trace_pipelines(manifest, [target])[config.name]
    files = {name: each for name, each in traced.files.items() if wanted in ("", name) and each.graph.exists()}
    return traced.pipeline, {name: (Graph.load(each.graph), load_origins(each.origins)) for name, each in files.items()}


def _outlined(manifest: Manifest, config: PipelineConfig, wanted: str) -> tuple[Pipeline, _Graphs]:
    """The wanted node with every node that feeds it, so that its wiring is checked."""
    from leapp_build.engine.build import call_in_project
    from leapp_build.manifest.wiring import compose

    if config.recipe is not None:
        raise UsageError(
            f"--meta cannot build `{config.name}`: its `entry` runs annotated code on real values",
            where=config.where,
            hint="leave --meta out, or declare the node with `module`",
        )
    needed = {wanted} if wanted else set(config.nodes)
    while more := {edge.source.node for edge in config.edges if edge.target.node in needed} - needed:
        needed |= more
    config = replace(config, nodes={name: node for name, node in config.nodes.items() if name in needed})
    recipes = [node.recipe for node in config.nodes.values()]
    outlines = call_in_project(manifest, "leapp_build.tools.inspect.meta:outline_nodes", recipes, config.edges)
    graphs = {name: (each.graph, each.origins) for name, each in zip(config.nodes, outlines, strict=True) if each.graph}
    return compose(config, [each.pipeline for each in outlines]), graphs
