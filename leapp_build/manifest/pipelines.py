"""Reads one pipeline, with its variables filled in."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from leapp_build.errors import did_you_mean
from leapp_build.ir.pipeline import Edge
from leapp_build.ir.recipe import EntryRecipe
from leapp_build.manifest.checks import read_checks, read_selector
from leapp_build.manifest.edges import connect
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import IN_CODE, Context, read_backend, read_settings
from leapp_build.manifest.model import PipelineConfig, Settings
from leapp_build.manifest.names import check_distinct, check_name, with_clean_paths
from leapp_build.manifest.nodes import read_code, read_node, shared_options
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.recordings import read_recordings, sampled_at
from leapp_build.manifest.reorder import with_reordering
from leapp_build.manifest.settings import DECLARED_BACKEND

_LANGUAGES = ("c", "cpp")


def node_backends(item: Item, default: str | None, context: Context) -> dict[str | None, str]:
    """Each node's backend, where leapp.yaml decides it. The key None stands for the nodes that it does not name."""
    annotated = "entry" in item
    shared = read_backend(item, context) or (IN_CODE if annotated else default or DECLARED_BACKEND)
    backends: dict[str | None, str] = {each.name: read_backend(each, context) or shared for each in item.under("nodes")}
    return backends | {None: shared} if annotated else backends


def read_pipeline(
    item: Item, name: str, defaults: Settings, backends: Mapping[str | None, str], seed: int, context: Context
) -> PipelineConfig:
    problems, annotated = context.problems, "entry" in item
    settings = read_settings(item, set(backends.values()), context)
    wider = (defaults, settings)
    nodes = {}
    for each in item.under("nodes"):
        check_name(each.name, "node", each.key_where, problems)
        nodes[each.name] = read_node(each, wider, backends[each.name], None if annotated else seed, context)
    check_distinct(((each.name, each.key_where) for each in item.under("nodes")), "node", problems)

    recipe = None
    edges: tuple[Edge, ...] = ()
    if annotated:
        configs = {each: node.config for each, node in nodes.items()}
        shared, entry = shared_options(wider, backends[None]), item.children["entry"]
        options = {each: nodes[each].options for each in sorted(nodes) if nodes[each].options != shared}
        args = with_clean_paths(item.value("args") or None, context.root)
        recipe = EntryRecipe(read_code(item.get("entry"), context) or "", args, options, shared, seed, entry.where)
    else:
        configs, edges = connect(nodes, problems)
        configs, edges = with_reordering(configs, edges, nodes, backends, problems)
        if item.intact and not nodes:
            hint = "add `entry: module:function` for annotated code, or declare `nodes`"
            problems.add(f"the pipeline {quoted(item.name)} has nothing to build", item.key_where, hint)
        elif item.intact and "args" in item:
            hint = "a declared node takes its own `args`"
            problems.add("a pipeline's `args` need its `entry`", item.children["args"].key_where, hint)
        for node in nodes.values():
            if node.item.get("outputs"):
                check_tolerances(node.config.settings, node.config.output_semantics, problems)
        if nodes and all(node.item.get("outputs") for node in nodes.values()):
            check_tolerances(settings, {port for each in configs.values() for port in each.output_semantics}, problems)

    extra = dict(item.value("configs", {}))
    if frequency := item.get("frequency"):
        if extra.pop("frequency", frequency.data) != frequency.data:
            problems.add("`frequency` is also in `configs`, with another value", frequency.where, "keep one")
        extra = {"frequency": frequency.data, **extra}
    configs = {each: sampled_at(node, extra.get("frequency")) for each, node in configs.items()}
    link = item.value("link", False)
    checks = read_checks(item, wider, seed, context)
    config = PipelineConfig(name, item.name, defaults, settings, recipe, configs, edges, extra, link, item.key_where)
    config = replace(config, codegen=_read_languages(item.get("codegen"), problems))
    config = replace(config, recordings=read_recordings(item, context), seed=seed)
    return replace(config, checks=checks, select=read_selector(item, name, checks, context))


def _read_languages(item: Item | None, problems: Problems) -> tuple[str, ...]:
    named = [] if item is None else [item] if isinstance(item.data, str) else list(item.children.values())
    for each in named:
        if (language := each.data.lower()) not in _LANGUAGES:
            hint = did_you_mean(language.replace("+", "p"), _LANGUAGES)
            problems.add(f"`codegen` has no language {quoted(each.data)}", each.where, hint)
    return tuple(sorted({each.data.lower() for each in named}))


def check_tolerances(level: Settings, outputs: Collection[str], problems: Problems) -> None:
    """A tolerance for a misspelt output would leave the real one on the default, unnoticed."""
    for name in level.validation.get("outputs", {}):
        if name not in outputs:
            where = level.places.get(f"validation.outputs.{name}")
            problems.add(f"there is no output named {quoted(name)}", where, did_you_mean(name, sorted(outputs)))
