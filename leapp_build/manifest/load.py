"""Finds leapp.yaml and reads it, or says everything that is wrong with it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from leapp_build.errors import ManifestError, did_you_mean
from leapp_build.manifest import limits
from leapp_build.manifest.checker import Checker
from leapp_build.manifest.checks import check_families
from leapp_build.manifest.document import Raw, check_size, parse
from leapp_build.manifest.items import SHALLOW, Item
from leapp_build.manifest.levels import Context, read_backend, read_settings
from leapp_build.manifest.matrix import Combination, Matrices, OnGlob
from leapp_build.manifest.model import Manifest, PipelineConfig, Settings
from leapp_build.manifest.names import check_distinct, check_name, file_identity
from leapp_build.manifest.pipelines import check_tolerances, node_backends, read_pipeline
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.scalars import NULLS
from leapp_build.manifest.settings import settings_for
from leapp_build.manifest.source import Source, read_source
from leapp_build.manifest.variables import NAME, Scope, command_line_value, referenced_names

FILE_NAMES = ("leapp.yaml", "leapp.yml")
_ANCHOR_HOLDERS = ("x-", ".")
_REPORTS = ("report.html", "report.md", "junit.xml")


def find_manifest(start: Path) -> Path:
    """The file `start`, or the leapp.yaml in that folder or the nearest one above it."""
    start = Path(os.path.abspath(os.path.expanduser(start)))
    if not start.is_dir():
        return start
    for folder in (start, *start.parents):
        found = [folder / name for name in FILE_NAMES if os.path.isfile(folder / name)]
        if len(found) > 1:
            raise ManifestError(f"{folder} has both leapp.yaml and leapp.yml", hint="delete one, or choose with -f")
        if found:
            return found[0]
    hint = "run `leapp init` to write one, or name one with -f"
    raise ManifestError(f"there is no leapp.yaml in {start} or a folder above it", hint=hint)


def load_manifest(
    path: Path, *, variables: Mapping[str, str] | None = None, memo: Path | None = None, on_glob: OnGlob | None = None
) -> Manifest:
    """`variables` are those of `--set`. `memo` is a folder in which to note what has passed the schema."""
    path = Path(os.path.abspath(path))
    source, problems = read_source(path), Problems()
    document = parse(source, problems)
    if not isinstance(document.content, dict):
        problem = "the file is empty" if document.content == "" else "the file should be a mapping"
        problems.stop(
            problem, document.where, "start with `version: 1` and `pipelines:`; `leapp init` writes an example"
        )
    context = Context(path.parent, Checker(problems, memo), problems)
    overrides = _overrides(variables or {}, document, source, problems)
    values = _declared_variables(document, "vars", context) | overrides
    scope = Scope(values, problems)

    entries = {
        name: (key, value if name in ("pipelines", "vars") else scope.fill(value))
        for name, (key, value) in document.entries.items()
        if not name.startswith(_ANCHOR_HOLDERS)
    }
    top = context.checker.read(Raw(entries, document.where), "top", path.name, document.where)
    output = _output(top, context)
    matrices = Matrices(context.root, output, scope, overrides, problems, on_glob)
    pipelines = _pipelines(top, list(_expand(top, values, matrices, context)), context)
    cache = top.get("cache")
    manifest = Manifest(
        path=path,
        pipelines=pipelines,
        output=output,
        python_path=tuple(context.path(each) for each in top.under("python_path")),
        cache=cache and _cache(cache if isinstance(cache.data, str) else cache.get("url"), context),
        cache_read_only=bool(cache and cache.value("read_only")),
        templates=_templates(top.get("templates"), context),
    )
    problems.raise_any()
    context.checker.remember()
    return manifest


def _declared_variables(holder: Raw, section: str, context: Context) -> dict[str, Raw]:
    entries = holder.entries[section][1].entries if section in holder.entries else {}
    for name, (key, _) in entries.items():
        if not NAME.fullmatch(name):
            hint = "use letters, digits, `_` and `-`, and start with a letter"
            context.problems.add(f"{quoted(name)} cannot name a variable", key.where, hint)
    return {name: value for name, (_, value) in entries.items()}


def _overrides(given: Mapping[str, str], document: Raw, source: Source, problems: Problems) -> dict[str, Raw]:
    if not given:
        return {}
    pipelines = document.entries["pipelines"][1].entries.values() if "pipelines" in document.entries else ()
    holders = [document.entries.get("vars"), *(pipeline.entries.get("matrix") for _, pipeline in pipelines)]
    known = referenced_names(source.text).union(*(holder[1].entries for holder in holders if holder))
    for name in given:
        if name not in known:
            hint = did_you_mean(name, sorted(known)) or "define it under `vars`, and use it as `${name}`"
            problems.add(f"--set: {source.name} has no variable named {quoted(name)}", None, hint)
    return {name: command_line_value(name, text, problems) for name, text in given.items()}


def _expand(top: Item, values: dict[str, Raw], matrices: Matrices, context: Context) -> Iterator[tuple[str, Item]]:
    """Each bundle's name and its pipeline. The limits are applied to all of them before any is checked."""
    problems, section = context.problems, top.get("pipelines")
    if section and not section.raw.entries:
        problems.add("`pipelines` is empty", section.key_where, "add one, such as `walk: {entry: export:run}`")
    filled: list[tuple[str, Raw, Raw]] = []
    size = nodes = 0
    for family, (key, raw) in (section.raw.entries if section else {}).items():
        check_name(family, "pipeline", key.where, problems)
        if file_identity(family) in _REPORTS:
            problems.add(f"the pipeline name {quoted(family)} is that of a report", key.where, "rename the pipeline")
        combinations = [Combination(family, {})]
        if isinstance(raw.content, str) and raw.plain and raw.content in NULLS:
            raw = Raw({}, key.where)
        elif "matrix" in raw.entries:
            matrix = raw.entries["matrix"][1]
            if matrix.content != "":
                context.checker.read(matrix, SHALLOW, "matrix", matrix.where)
            axes = _declared_variables(raw, "matrix", context)
            # After an error in the matrix, the rest of the pipeline is still checked once.
            stand_in = Combination(family, dict.fromkeys(axes, Raw(None, matrix.where)))
            combinations = matrices.combinations(family, matrix) or [stand_in]
            raw = Raw({name: entry for name, entry in raw.entries.items() if name != "matrix"}, raw.where)
        for combination in combinations:
            pipeline = Scope(values, problems, combination.variables).fill(raw)
            size += pipeline.size
            nodes += len(pipeline.entries["nodes"][1].entries) if "nodes" in pipeline.entries else 0
            if nodes > limits.NODES:
                problem = f"with each matrix expanded, there are more nodes than the limit of {limits.NODES:,}"
                problems.stop(problem, key.where, "split the project into several files")
            check_size(size, 0, key.where, problems)
            filled.append((combination.name, key, pipeline))
    check_distinct(((name, key.where) for name, key, _ in filled), "bundle", problems)
    for name, key, pipeline in filled:
        yield name, context.checker.read(pipeline, "pipeline", str(key.content), key.where)


def _pipelines(top: Item, items: list[tuple[str, Item]], context: Context) -> dict[str, PipelineConfig]:
    level = top.get("defaults") or Item(top.raw, "defaults", top.where, {})
    default = read_backend(level, context)
    backends = [node_backends(item, default, context) for _, item in items]
    defaults = read_settings(level, {name for each in backends for name in each.values()}, context)
    pipelines = {
        name: read_pipeline(item, name, defaults, chosen, top.value("seed", 0), context)
        for (name, item), chosen in zip(items, backends, strict=True)
    }
    check_families(pipelines, context.problems)
    if context.problems or not (defaults.backend_params or defaults.validation.get("outputs")):
        return pipelines
    entries = {name: each for name, each in pipelines.items() if each.recipe}
    unclaimed = _unclaimed(defaults, [each for each in pipelines.values() if not each.recipe])
    if not entries:
        check_tolerances(unclaimed, _outputs(list(pipelines.values())), context.problems)
    only = len(entries) == 1
    return pipelines | {name: replace(each, unclaimed=unclaimed, only_entry=only) for name, each in entries.items()}


def _unclaimed(defaults: Settings, declared: list[PipelineConfig]) -> Settings:
    taken = {key for each in declared for node in each.nodes for key in settings_for(each, node).params}
    params = {key: value for key, value in defaults.backend_params.items() if key not in taken}
    known = _outputs(declared)
    outputs = {name: each for name, each in defaults.validation.get("outputs", {}).items() if name not in known}
    return Settings(backend_params=params, validation={"outputs": outputs}, places=defaults.places)


def _outputs(declared: list[PipelineConfig]) -> set[str]:
    return {port for each in declared for node in each.nodes.values() for port in node.output_semantics}


def _output(top: Item, context: Context) -> Path:
    item = top.get("output")
    output = Path(os.path.abspath(context.root / (context.path(item) if item else "build")))
    if item and output.is_relative_to(context.root / ".leapp"):
        context.problems.add("`output` cannot be inside .leapp, which holds the store", item.where, "choose another")
    return output


def _cache(item: Item | None, context: Context) -> str | None:
    if item is None or not item.data:
        return None
    return item.data if "://" in item.data else str(context.root / context.path(item))


def _templates(item: Item | None, context: Context) -> Path | None:
    folder = context.root / (context.path(item) if item else "templates")
    if os.path.isdir(folder):
        return folder
    if item:
        context.problems.add(f"there is no folder {quoted(item.data)}", item.where, "create it, or remove `templates`")
    return None
