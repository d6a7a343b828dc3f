"""The files of a new project. Nothing that exists is ever replaced."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.adapters.base import Drafted
from leapp_build.errors import LeappError, UsageError
from leapp_build.manifest.document import flow
from leapp_build.manifest.load import FILE_NAMES
from leapp_build.manifest.schema import SCHEMA_FILE, schema_text
from leapp_build.resources import TEMPLATES
from leapp_build.tools.init.commented_yaml import yaml_lines

WORKFLOW = ".github/workflows/leapp.yml"
_EXAMPLE = "example_policy.py"
_IGNORED = ("/build/", ".leapp/", "__pycache__/")


@dataclass(frozen=True)
class Draft:
    """What `leapp init` learns of a user's model."""

    is_function: bool = False
    call: str | None = None
    needs_weights: bool = False
    weights_at: Mapping[str, str] = field(default_factory=dict)
    """The checkpoint's `key` and `prefix`, where it needs them."""
    weights_problem: str = ""
    """Why the checkpoint could not be read."""
    missing_args: tuple[str, ...] = ()
    missing_call_args: tuple[str, ...] = ()
    """Both hold the parameters that have no default and are not tensors."""
    inputs: Mapping[str, list[int]] = field(default_factory=dict)
    state: Mapping[str, list[int]] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("output",)
    selects: Mapping[str, str] = field(default_factory=dict)
    """By output, where the result has keys."""
    ran: bool = False
    """Whether the model ran on these shapes. If not, they and the outputs are placeholders."""


def existing_manifest(folder: Path) -> Path | None:
    return next((folder / name for name in FILE_NAMES if os.path.lexists(folder / name)), None)


def example_files(folder: Path) -> dict[str, str]:
    if os.path.lexists(folder / _EXAMPLE):
        hint = "move it, or draft a node from your own model with `leapp init module:Class`"
        raise UsageError(f"{folder / _EXAMPLE} already exists, and `leapp init` never overwrites", hint=hint)
    return {_EXAMPLE: _template(_EXAMPLE), **_project_files(draft=None)}


def drafted_files(model: str, weights: str | None, draft: Draft) -> dict[str, str]:
    title = model.rpartition(":")[2] if ":" in model else Path(model).stem
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", title)).strip("_").lower() or "policy"
    return _project_files(draft=draft, model=model, weights=weights, name=name)


def adapted_files(drafted: Drafted) -> dict[str, str]:
    lines, variables = list(yaml_lines(drafted.pipeline, "    ")), list(yaml_lines(drafted.variables, "  "))
    return _project_files(draft=None, name=drafted.name, lines=lines, variables=variables)


def workflow_files() -> dict[str, str]:
    return {WORKFLOW: _template("workflow.yml")}


def write_new(folder: Path, files: Mapping[str, str]) -> list[str]:
    """The names of the files that were not there yet. After a failure, none of them is left."""
    written: list[str] = []
    try:
        for name, text in files.items():
            if not os.path.lexists(path := folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="\n") as file:
                    written.append(name)
                    file.write(text)
    except OSError as error:
        for name in written:
            (folder / name).unlink()
        raise LeappError(f"cannot write {error.filename or folder}: {error.strerror}") from error
    return written


def ignore_outputs(folder: Path) -> bool:
    """Append to .gitignore what it lacks, and say whether there was any."""
    path = folder / ".gitignore"
    try:
        content = path.read_bytes() if path.exists() else b""
        listed = {line.strip().strip("/") for line in content.decode("utf-8-sig", "replace").splitlines()}
        lines = [entry for entry in _IGNORED if entry.strip("/") not in listed]
        if lines:
            end = "\r\n" if b"\r\n" in content else "\n"
            with path.open("ab") as file:
                file.write(end.join([*([""] if content and not content.endswith(b"\n") else []), *lines, ""]).encode())
    except OSError as error:
        hint = f"add {', '.join(_IGNORED)} to it yourself"
        raise LeappError(f"cannot update {path}: {error.strerror}", hint=hint) from error
    return bool(lines)


def _project_files(**values: Any) -> dict[str, str]:
    import jinja2

    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["flow"] = lambda value: flow(value).replace("${", "$${")
    manifest = environment.from_string(_template("leapp.yaml.j2")).render({"lines": None, "variables": None} | values)
    return {SCHEMA_FILE.name: schema_text(), FILE_NAMES[0]: manifest}


def _template(name: str) -> str:
    return (TEMPLATES / "init" / name).read_text(encoding="utf-8")
