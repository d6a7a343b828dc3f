"""The JSON Schema of leapp.yaml: as editors need it, with each backend's parameters, and as the loader applies it."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection
from typing import Any

from leapp_build.manifest.items import SHALLOW, Schema, types_of
from leapp_build.manifest.settings import NO_BACKEND, working_backends
from leapp_build.resources import SCHEMAS

SCHEMA_FILE = SCHEMAS / "leapp.schema.json"
VARIABLE = r"\$\{"
"""The pattern by which the schema lets `${name}` stand where text is otherwise wrong."""
_GENERATED = "backend:"


@functools.cache
def rules() -> dict[str, Any]:
    """The definitions, and the top level as `top`, with references resolved, for values whose variables are filled in.

    Names and backend parameters are left to the loader, which forgives letter case and knows each node's backend.
    """
    top = json.loads(SCHEMA_FILE.read_bytes(), object_hook=_for_loader)
    definitions = top.pop("definitions") | {"backend_params": SHALLOW}

    def resolved(part: Any) -> Any:
        if isinstance(part, dict) and part is not SHALLOW:
            if "$ref" in part:
                return definition(part["$ref"].rpartition("/")[2])
            return {key: resolved(inner) for key, inner in part.items()}
        return part

    @functools.cache
    def definition(name: str) -> Any:
        return resolved(definitions[name])

    top["properties"] |= {"pipelines": SHALLOW, "vars": SHALLOW}
    return {"top": resolved(top)} | {name: definition(name) for name in definitions if _GENERATED not in name}


def _for_loader(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("pattern") == VARIABLE:
        del part["pattern"]
        part["type"].remove("string")
    if part.get("x-verbatim"):
        part["type"] = [each for each in part["type"] if each not in ("number", "boolean")]
    return {key: inner for key, inner in part.items() if key not in ("anyOf", "allOf")}


def editor_schema(names: Collection[str] | None = None) -> dict[str, Any]:
    """The schema with the backends of these names, by default all that are installed."""
    aliases: dict[str, list[str]] = {}
    params = {}
    for name, backend in working_backends().items():
        if names is None or name in names:
            aliases.setdefault(backend.name, []).append(name)
            params[backend.name] = {key: _with_variables(inner) for key, inner in backend.params.items()}
    listed = [alias for each in aliases.values() for alias in each]

    schema: dict[str, Any] = json.loads(SCHEMA_FILE.read_bytes())
    definitions = {name: inner for name, inner in schema["definitions"].items() if _GENERATED not in name}
    other_case = {
        "pattern": f"[A-Z]|{VARIABLE}",
        "patternErrorMessage": f"Expected one of {', '.join(listed)}.",
    }
    definitions["backend"]["anyOf"] = [{"enum": listed}, {"type": "string", **other_case}, {"type": "null"}]
    every = {key: inner for own in params.values() for key, inner in own.items()}
    for name, own in {**params, "*": every}.items():
        definitions[f"{_GENERATED}{name}"] = {
            "properties": {"backend_params": {"properties": own, "additionalProperties": False}}
        }
    schema["definitions"] = definitions
    schema["allOf"] = _backend_rules(aliases, definitions)
    return schema


def _backend_rules(aliases: dict[str, list[str]], definitions: dict[str, Any]) -> list[Schema]:
    """Ties each `backend_params` to the backend named beside it, else its pipeline's, else that of `defaults`."""

    def takes(name: str) -> Schema:
        return {"$ref": f"#/definitions/{_GENERATED}{name}"}

    def chose(name: str) -> Schema:
        # Not an enum, which yaml-language-server matches by prefix while completing: `onnx` would pick both exporters.
        spellings = "|".join(re.sub(r"[^\w-]", ".", each) for each in aliases[name])
        backend: Schema = {"type": "string", "pattern": f"^({spellings})$"}
        if name == NO_BACKEND:
            backend = {"enum": [*aliases[name], "None", None]}
        return {"required": ["backend"], "properties": {"backend": backend}}

    def each(key: str, rule: Schema) -> Schema:
        return {"properties": {key: {"additionalProperties": rule}}}

    def unless(keys: list[str], rule: Schema) -> Schema:
        return {"if": {"anyOf": [{"required": [key]} for key in keys]}, "else": rule}

    def inheriting(name: str) -> Schema:
        return each("nodes", unless(["backend"], takes(name)))

    def undecided(name: str) -> Schema:
        return unless(["backend"], {"allOf": [takes("*"), {"if": {"required": ["entry"]}, "else": inheriting(name)}]})

    definitions[f"{_GENERATED}own"] = {"allOf": [{"if": chose(name), "then": takes(name)} for name in aliases]}
    entry = {"if": {"required": ["entry"]}, "then": unless(["backend"], inheriting("*"))}
    chosen = [{"if": chose(name), "then": inheriting(name)} for name in aliases]
    pipeline = {"allOf": [takes("own"), each("nodes", takes("own")), entry, *chosen]}
    by_default = [
        {
            "if": {"required": ["defaults"], "properties": {"defaults": chose(name)}},
            "then": each("pipelines", undecided(name)),
        }
        for name in aliases
    ]
    no_default = {
        "if": {"required": ["defaults"], "properties": {"defaults": {"required": ["backend"]}}},
        "else": each("pipelines", undecided("*")),
    }
    defaults = {"properties": {"defaults": {"allOf": [takes("own"), unless(["backend"], takes("*"))]}}}
    return [defaults, each("pipelines", pipeline), *by_default, no_default]


def _with_variables(schema: Schema) -> Schema:
    types = types_of(schema)
    if not types or "string" in types or "enum" in schema:
        return schema
    return {**schema, "type": [*types, "string"], "pattern": VARIABLE, "patternErrorMessage": "Incorrect type."}


def schema_text(names: Collection[str] | None = None) -> str:
    return json.dumps(editor_schema(names), indent=2) + "\n"
