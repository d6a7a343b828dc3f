"""Reads the keys that `defaults`, a pipeline and a node share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leapp_build.backends.registry import BUILT_IN, backend_names, find_backend
from leapp_build.errors import Location, UsageError, did_you_mean
from leapp_build.ir.target import Target
from leapp_build.manifest.checker import Checker
from leapp_build.manifest.items import Item
from leapp_build.manifest.model import Settings
from leapp_build.manifest.names import read_path
from leapp_build.manifest.problems import Problems, either, quoted
from leapp_build.manifest.settings import NO_BACKEND, backends_taking, parameter_hint, working_backends

IN_CODE = "(in code)"
"""Stands for a backend that only a trace will show."""
UNKNOWN = "(unknown)"
"""Stands for a backend whose name was refused."""
_READERS = ("isaac-ros",)


@dataclass(frozen=True)
class Context:
    root: Path
    checker: Checker
    problems: Problems

    def path(self, item: Item) -> str:
        return read_path(item, self.root, self.problems)

    def choice(self, item: Item, what: str, known: Collection[str]) -> str | None:
        """The item's text as one of the `known` names, in any letter case."""
        name: str = unicodedata.normalize("NFKC", item.data).strip().lower()
        if name in known:
            return name
        self.problems.add(f"unknown {what} {quoted(item.data)}", item.where, did_you_mean(name, known))
        item.broken = True
        return None


def read_backend(level: Item, context: Context) -> str | None:
    """The canonical name of the backend that this level chooses, if it chooses one."""
    if "backend" not in level:
        return None
    item = level.get("backend")
    if item and item.raw.content == "":
        hint = "name one, write `none` to export nothing, or remove the key to inherit"
        context.problems.add("`backend` has no value", item.where, hint)
        return UNKNOWN
    known = BUILT_IN if item and item.data in (None, *BUILT_IN) else backend_names()
    name = item and (NO_BACKEND if item.data is None else context.choice(item, "backend", known))
    try:
        return find_backend(name).name if name else UNKNOWN
    except UsageError as error:
        context.problems.add(error.diagnostics[0].message, item and item.where, error.diagnostics[0].hint)
        return UNKNOWN


def read_settings(level: Item, backends: Collection[str], context: Context) -> Settings:
    """`backends` are those of the nodes that this level applies to."""
    places: dict[str, Location] = {child.name: child.key_where for child in level}
    validation = {each.name: each.data for each in level.under("validation") if not each.broken}
    if (item := level.get("validation")) and "outputs" in validation:
        tolerances = item.under("outputs")
        validation["outputs"] = {each.name: each.data for each in tolerances if each.intact}
        places |= {f"validation.outputs.{each.name}": each.key_where for each in tolerances}
    places |= {f"validation.{each.name}": each.where for each in level.under("validation")}
    params = {}
    if item := level.get("backend_params"):
        places |= {f"backend_params.{name}": key.where for name, (key, _) in item.raw.entries.items()}
        params = _read_params(item, backends, context)
    for name in level.under("env"):
        if not re.fullmatch(r"[^=\s\0]+", name.data):
            hint = "`env` lists the variables that the code reads; it does not set them"
            context.problems.add(f"{quoted(name.data)} is not the name of an environment variable", name.where, hint)
    return Settings(
        backend=read_backend(level, context),
        backend_params=params,
        validation=validation,
        target=_read_target(level.get("target"), context),
        deps=tuple(context.path(each) for each in level.under("deps")),
        env=tuple(each.data for each in level.under("env")),
        gpus=_read_gpus(level.get("gpus"), context),
        places=places,
    )


def _read_gpus(item: Item | None, context: Context) -> float | None:
    if item and item.data > 1 and item.data % 1:
        context.problems.add("`gpus` above 1 must be a whole number", item.where, "Ray shares only a single GPU")
    return float(item.data) if item else None


def _read_params(item: Item, backends: Collection[str], context: Context) -> dict[str, Any]:
    chosen = sorted(set(backends) - {IN_CODE, UNKNOWN})
    undecided = len(chosen) < len(set(backends)) or not chosen
    params = {}
    for name, (key, value) in item.raw.entries.items():
        takers = [each for each in chosen if name in find_backend(each).params]
        if undecided and not takers:
            takers = backends_taking(name)[:1]
        if not takers and UNKNOWN not in backends:
            context.problems.add(*misplaced_parameter(name, [] if undecided else chosen, key.where))
        for taker in takers:
            param = context.checker.read(value, find_backend(taker).params[name], name, key.where)
            is_path = name == "model_path" and isinstance(param.data, str) and not param.broken
            params[name] = context.path(param) if is_path else param.data
    return params


def misplaced_parameter(name: str, backends: list[str], where: Location | None) -> tuple[str, Location | None, str]:
    """For a key that none of the `backends` takes; without any, for a key that no backend at all takes."""
    if not backends:
        return f"no backend has a parameter {quoted(name)}", where, parameter_hint(name, list(working_backends()))
    problem = f"{quoted(name)} is not a parameter of the {either(map(quoted, backends))} backend"
    return problem, where, parameter_hint(name, backends)


def _read_target(item: Item | None, context: Context) -> Target | None:
    if item is None:
        return None
    reader = item if isinstance(item.data, str) else item.get("reader")
    version = item.get("onnxruntime")
    if version and not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", version.data):
        problem = f"{quoted(version.data)} is not a version of ONNX Runtime"
        context.problems.add(problem, version.where, 'for example, `onnxruntime: "1.16"`')
    return Target(reader and context.choice(reader, "target", _READERS), version and version.data)
