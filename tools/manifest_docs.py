"""Brings the schema's backend parameters and the key tables of docs/reference/manifest.md up to date.

Run `python tools/manifest_docs.py` after a change to schemas/leapp.schema.json or to a built-in backend's `params`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from leapp_build.backends import registry
from leapp_build.backends.registry import find_backend
from leapp_build.manifest.document import flow
from leapp_build.manifest.items import Schema, types_of
from leapp_build.manifest.schema import SCHEMA_FILE, VARIABLE, editor_schema, schema_text

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "manifest.md"
MARKER = "<!-- The rest is written by tools/manifest_docs.py from the schema. -->\n"
BUILT_IN = sorted(registry.BUILT_IN)
_TYPES = {"string": "text", "object": "mapping", "array": "list"}
_SHARED = {
    "Settings": ("backend", "backend_params", "validation", "target", "deps", "env", "gpus"),
    "Semantics": ("kind", "element_names", "temporal_period_ms", "axes", "is_setpoint", "spatial", "extra"),
}


def page() -> str:
    schema = editor_schema(BUILT_IN)
    written = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return written + MARKER + "\n".join(["", *_Reference(schema).sections(), *_backends()])


class _Reference:
    def __init__(self, schema: Schema) -> None:
        self.top, self.definitions = schema, schema["definitions"]

    def resolved(self, schema: Schema) -> Schema:
        return self.definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def mapping_in(self, schema: Schema) -> Schema | None:
        """The titled mapping that this value is or holds."""
        for inner in (schema, schema.get("additionalProperties"), schema.get("items")):
            if isinstance(inner, Mapping):
                inner = self.resolved(inner)
                if found := inner if "title" in inner else inner is not schema and self.mapping_in(inner):
                    return found
        return None

    def sections(self) -> Iterator[str]:
        shared: list[Schema] = [
            {"title": title, "properties": {key: self.definitions[key] for key in _SHARED[title]}} for title in _SHARED
        ]
        pending = [self.top]
        for mapping in pending:
            keys = {key: self.resolved(inner) for key, inner in mapping["properties"].items()}
            text = mapping.get("description", "")
            for group in shared:
                if group is not mapping and keys.keys() >= group["properties"].keys():
                    keys = {key: inner for key, inner in keys.items() if key not in group["properties"]}
                    text += f" It takes the keys of {_link(group)}."
                    pending += [group] * (group not in pending)
            inside = {key: self.mapping_in(inner) for key, inner in keys.items()}
            pending += [each for each in inside.values() if each and each not in pending]
            yield "\n\n".join(filter(None, [f"## {mapping['title']}", text, _table(keys, inside)])) + "\n"


def _backends() -> Iterator[str]:
    yield "## Backends\n\nThe keys of `backend_params`, by backend. `leapp schema` also lists those of plug-ins.\n"
    shown: dict[str, Mapping[str, Schema]] = {}
    for name in sorted({find_backend(each).name for each in BUILT_IN}):
        names = [name, *(each for each in BUILT_IN if each != name and find_backend(each).name == name)]
        params, text = find_backend(name).params, ""
        for other, theirs in shown.items():
            if common := [key for key in params if theirs.get(key) == params[key]]:
                lacking = ", ".join(f"`{key}`" for key in theirs if key not in common)
                text = f"Those of `{other}`{lacking and f' except {lacking}'}, and:\n\n"
                params = {key: inner for key, inner in params.items() if key not in common}
        shown[name] = params
        yield f"### {', '.join(f'`{each}`' for each in names)}\n\n{text}{_table(params, {}) or 'No parameters.'}\n"


def _table(keys: Mapping[str, Schema], inside: Mapping[str, Schema | None]) -> str:
    rows = [_row(key, schema, inside.get(key)) for key, schema in keys.items()]
    return "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def _row(key: str, schema: Schema, inside: Schema | None) -> str:
    forms = [schema, *schema.get("anyOf", ())]
    types = dict.fromkeys(each for form in forms for each in types_of(form) if each != "null")
    if schema.get("pattern") == VARIABLE:
        del types["string"]
    meaning = [schema["description"]]
    if values := next((form["enum"] for form in forms if "enum" in form), None):
        meaning.append(f"Values: {', '.join(map(_code, values))}.")
    elif schema.get("examples"):
        meaning.append(f"Example: {_code(schema['examples'][0])}.")
    if inside:
        meaning.append(f"See {_link(inside)}.")
    default = _code(schema["default"]) if schema.get("default") is not None else ""
    cells = [f"`{key}`", " or ".join(_TYPES.get(each, each) for each in types) or "any", default, " ".join(meaning)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _code(value: Any) -> str:
    return f"`{flow(value)}`"


def _link(mapping: Schema) -> str:
    return f"[{mapping['title']}](#{mapping['title'].lower().replace(' ', '-')})"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(BUILT_IN), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
