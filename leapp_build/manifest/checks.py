"""Reads a pipeline's `checks` and `select`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from leapp_build.errors import did_you_mean
from leapp_build.ir.checks import DEFAULT_TIMEOUT, PICTURES_FOLDER, Bounds, CheckConfig, CheckRecipe, Selector
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import Context, read_settings
from leapp_build.manifest.model import PipelineConfig, Settings
from leapp_build.manifest.names import check_distinct, check_name, file_identity, with_clean_paths
from leapp_build.manifest.nodes import read_code
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.settings import merged_gpus


def read_checks(pipeline: Item, wider: Sequence[Settings], seed: int, context: Context) -> dict[str, CheckConfig]:
    items = pipeline.under("checks")
    check_distinct(((each.name, each.key_where) for each in items), "check", context.problems)
    return {each.name: _check(each, wider, seed, context) for each in items}


def _check(item: Item, wider: Sequence[Settings], seed: int, context: Context) -> CheckConfig:
    refuse = context.problems.add
    check_name(item.name, "check", item.key_where, context.problems)
    if "entry" in item and "command" in item:
        refuse("`entry` and `command` exclude each other", item.children["command"].key_where, "keep one")
    elif "command" in item and "args" in item:
        refuse("`args` are for an `entry`", item.children["args"].key_where, "add them to the `command`")
    elif item.intact and "entry" not in item and "command" not in item:
        hint = 'add `entry: module:function`, or `command: [./sim, "{spec}"]`'
        refuse(f"the check {quoted(item.name)} has nothing to run", item.key_where, hint)
    code = item.get("entry") or item.get("command")
    recipe = CheckRecipe(
        name=item.name,
        entry=read_code(item.get("entry"), context),
        args=with_clean_paths(item.value("args") or None, context.root),
        command=tuple(with_clean_paths(item.value("command", []), context.root)),
        seed=seed,
        where=code.where if code else item.key_where,
    )
    levels = (*wider, read_settings(item, (), context))
    return CheckConfig(
        recipe,
        {each.name: _bounds(each, context) for each in item.under("expect") if not each.broken},
        item.value("timeout", DEFAULT_TIMEOUT),
        tuple(sorted({each for level in levels for each in level.deps})),
        tuple(sorted({each for level in levels for each in level.env})),
        merged_gpus(levels),
    )


def _bounds(item: Item, context: Context) -> Bounds:
    if isinstance(item.data, bool):
        return Bounds(equals=item.data, where=item.key_where)
    least, most = item.value("min"), item.value("max")
    if least is not None and most is not None and least > most:
        context.problems.add(f"no value of {quoted(item.name)} can pass", item.where, "`min` is above `max`")
    return Bounds(least, most, where=item.key_where)


def read_selector(pipeline: Item, name: str, checks: Mapping[str, CheckConfig], context: Context) -> Selector | None:
    """`name` is the bundle's, which differs from the pipeline's in a matrix."""
    refuse, item = context.problems.add, pipeline.get("select")
    if item is None or not item.intact:
        return None
    if name == pipeline.name and not context.problems:
        refuse("`select` needs a `matrix` to choose from", item.key_where, "add `matrix: {checkpoint: logs/*.pt}`")
    if "max" in item and "min" in item:
        refuse("`max` and `min` exclude each other", item.children["min"].key_where, "rank by one metric")
    given = item.children["max" if "max" in item else "min"]
    check = max((each for each in checks if given.data.startswith(f"{each}.")), key=len, default=None)
    if check is None:
        first = given.data.partition(".")[0]
        known = (f"{each}.{metric}" for each in checks for metric in checks[each].expect or [given.data])
        hint = did_you_mean(first, checks) if "." in given.data else did_you_mean(first, known)
        refuse(f"{quoted(given.data)} is not CHECK.METRIC of a check here", given.where, hint or "add `checks`")
        return None
    return Selector("max" if "max" in item else "min", check, given.data[len(check) + 1 :], given.where)


def check_families(pipelines: Mapping[str, PipelineConfig], problems: Problems) -> None:
    """What only all the pipelines together show."""
    taken = set(map(file_identity, pipelines))
    first: dict[str, PipelineConfig] = {}
    for config in pipelines.values():
        if config.checks and PICTURES_FOLDER in taken:
            problem = f"the pictures of checks go in `{PICTURES_FOLDER}`, which is also a pipeline's name"
            problems.add(problem, config.where, "rename that pipeline")
        if config.select != first.setdefault(config.family, config).select:
            problem = f"the combinations of {quoted(config.family)} differ in `select`"
            problems.add(problem, config.where, "rank them all by one metric")
        if config.select and config.name != config.family and file_identity(config.family) in taken:
            problem = f"`select` would publish {quoted(config.family)}, which is another bundle's name"
            problems.add(problem, config.select.where, "rename one of the pipelines")
