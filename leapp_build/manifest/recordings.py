"""Reads a pipeline's `recordings` and an input's `samples`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from leapp_build.ir.recording import BAG_SUFFIXES, FORMATS_HINT, TABLE_SUFFIXES, Reading, Recording
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import Context
from leapp_build.manifest.model import NodeConfig
from leapp_build.manifest.problems import quoted


def read_recordings(pipeline: Item, context: Context) -> tuple[Recording, ...]:
    given = pipeline.get("recordings")
    items = [] if given is None else list(given) if isinstance(given.data, list) else [given]
    return tuple(filter(None, (read_recording(each, each.value("ports", {}), context) for each in items)))


def read_recording(item: Item, ports: dict[str, Any], context: Context) -> Recording | None:
    path = item if isinstance(item.data, str) else item.get("path")
    if path is None:
        return None
    reading = Reading(ports, item.value("rows"), item.value("max_gap"), item.value("by_position", False))
    spelled = context.path(path)
    suffix = (context.root / spelled).suffix.lower()
    if suffix[1:].isalpha() and suffix not in TABLE_SUFFIXES + BAG_SUFFIXES and not (context.root / spelled).is_dir():
        context.problems.add(f"{quoted(path.data)} is not the path of a recording", path.where, FORMATS_HINT)
    return Recording(spelled, reading, path.where)


def sampled_at(node: NodeConfig, frequency: Any) -> NodeConfig:
    """Only a bag's samples depend on `frequency`, so no other trace runs again when it changes."""
    if node.recipe is None or not isinstance(frequency, int | float):
        return node
    inputs = tuple(
        replace(each, reading=replace(each.reading, frequency=float(frequency)))
        if each.samples and not each.samples.lower().endswith(TABLE_SUFFIXES)
        else each
        for each in node.recipe.inputs
    )
    return replace(node, recipe=replace(node.recipe, inputs=inputs))
