"""Lists what programs can depend on, one fact a line.

To hold a new release, add its lines to the stored ones. Never remove a line:

    python tests/released/surface.py | LC_ALL=C sort -u - tests/released/surface.txt -o tests/released/surface.txt
"""

import argparse
import dataclasses
import enum
import importlib
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import leapp_build

FORMAT1 = Path(__file__).parent / "format1"
# For plug-ins, as docs/how-to/write-a-backend.md gives them, and the types that those hand over.
PLUG_IN_PATHS = {
    "aten.interpreter": ["run_graph"],
    "aten.program": ["to_module"],
    "aten.tensors": ["to_array", "to_tensor"],
    "backends.base": ["Backend", "ExportJob"],
    "errors": ["ExportError"],
    "ir.graph": ["Graph", "Op"],
    "ir.tensors": ["load_tensors", "save_tensors"],
}
COMMANDS = "bench build cache check clean diff init inspect lock run schema status verify watch"
JSON_COMMANDS = {
    "build": ["build", "--locked", "on_jit"],
    "status": ["status", "on_jit"],
    "inspect PIPELINE": ["inspect", "on_jit"],
    "inspect SPEC": ["inspect", FORMAT1 / "bundles/on_onnx"],
    "verify": ["verify", FORMAT1 / "bundles/on_onnx"],
    "bench": ["bench", FORMAT1 / "bundles/on_onnx", "--ticks", "3"],
    "diff": ["diff", FORMAT1 / "bundles/on_onnx", FORMAT1 / "bundles/on_onnx"],
    "cache info": ["cache", "info"],
}


def python_names():
    onnx = importlib.import_module("leapp_build.onnx")
    owners = [
        ("leapp_build", leapp_build, leapp_build.__all__),
        ("leapp_build.annotate", leapp_build.annotate, leapp_build.annotate.__all__),
        ("leapp_build.onnx", onnx, onnx.__all__),
    ]
    for path, names in PLUG_IN_PATHS.items():
        owners.append((f"leapp_build.{path}", importlib.import_module(f"leapp_build.{path}"), names))
    for path, owner, names in owners:
        for name in names:
            if hasattr(owner, name):
                yield from _member(f"{path}.{name}", getattr(owner, name))


def _member(path, value):
    yield path
    if inspect.isroutine(value):
        yield from _parameters(path, value)
    elif inspect.isclass(value) and issubclass(value, enum.Enum):
        yield from (f"{path}.{name} = {each.value!r}" for name, each in value.__members__.items())
        yield from _members(path, value)
    elif inspect.isclass(value):
        yield from _members(path, value)
        if inspect.isfunction(value.__init__):
            yield from _parameters(path, value.__init__)
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{each.name}" for each in dataclasses.fields(value) if each.name[0] != "_")


def _members(path, cls):
    """Inherited ones too, so that a member may move to a base class."""
    for base in cls.__mro__:
        if base.__module__.startswith("leapp_build"):
            for name in vars(base):
                if name[0] != "_" or name == "__call__":
                    member = getattr(cls, name, None)
                    yield f"{path}.{name}"
                    if inspect.isroutine(member):
                        yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    """A line for each way to pass an argument, and one for leaving it out."""
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(each for each in parameters if each.name != "self"):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {each.name} at position {position}"
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {each.name} by keyword"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path} takes any {each.kind.description} argument"
        if each.default is not each.empty:
            yield f"{path} does without {each.name}"


def flags():
    for command in COMMANDS.split():
        parser = argparse.ArgumentParser()
        importlib.import_module(f"leapp_build.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            for word in action.option_strings or [""]:
                yield f"leapp {command} {word}".strip()
                yield from (" ".join(f"leapp {command} {word} {each}".split()) for each in action.choices or ())


def manifest_keys(project):
    schema = json.loads(_leapp(project, "schema"))

    def walk(path, part):
        if not isinstance(part, dict):
            return
        if "$ref" in part:
            target = schema
            for step in part["$ref"].split("/")[1:]:
                target = target[step]
            yield from walk(path, target)
        yield from (f"leapp.yaml {path} = {json.dumps(each)}" for each in part.get("enum", ()) if "kind" not in path)
        for key, inner in part.get("properties", {}).items():
            yield f"leapp.yaml {path}.{key}"
            yield from walk(f"{path}.{key}", inner)
        yield from walk(f"{path}.*", part.get("additionalProperties"))
        yield from walk(f"{path}[]", part.get("items"))
        for inner in (*part.get("anyOf", ()), *part.get("oneOf", ()), *part.get("allOf", ())):
            yield from walk(path, inner)
        for branch in ("then", "else"):
            yield from walk(path, part.get(branch))

    return walk("", schema)


def json_keys(project):
    def walk(path, value):
        if isinstance(value, dict):
            for key, inner in value.items():
                yield f"{path}.{key}"
                yield from walk(f"{path}.{key}", inner)
        elif isinstance(value, list):
            for inner in value:
                yield from walk(f"{path}[]", inner)

    for name, arguments in JSON_COMMANDS.items():
        yield from walk(f"leapp {name} --json ", json.loads(_leapp(project, *arguments, "--json")))


def _leapp(project, *arguments):
    command = [sys.executable, "-m", "leapp_build", *map(str, arguments)]
    done = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def surface(project):
    """`project` is a copy of the stored one. Its pipeline `on_jit` gets built, under the stored lock."""
    return {*python_names(), *flags(), *manifest_keys(project), *json_keys(project)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(*sorted(surface(shutil.copytree(FORMAT1 / "project", Path(folder, "project")))), sep="\n")
