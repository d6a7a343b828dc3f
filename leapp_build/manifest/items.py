"""leapp.yaml's values, typed as the schema asks, with their places."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, final

from leapp_build.errors import Location
from leapp_build.manifest import scalars
from leapp_build.manifest.document import Raw
from leapp_build.manifest.problems import Problems, quoted

Schema = Mapping[str, Any]

SHALLOW: Schema = {"type": "object"}
"""A mapping whose values are read later, when their schema is known."""
_INTEGER_KEY = re.compile(r"0|-?[1-9][0-9]{0,17}")


@final
@dataclass(slots=True, eq=False)
class Item:
    raw: Raw
    name: str
    """Its key; in a list, the list's key."""
    key_where: Location
    data: Any = None
    children: dict[Any, Item] = field(default_factory=dict)
    """By key or index."""
    broken: bool = False
    """Whether an error was reported for it. It then reads as absent, and no further error should blame it."""

    @property
    def where(self) -> Location:
        return self.raw.where

    def __contains__(self, key: str) -> bool:
        return key in self.children

    def __iter__(self) -> Iterator[Item]:
        return iter(() if self.broken else self.children.values())

    def get(self, key: str) -> Item | None:
        child = self.children.get(key)
        return None if self.broken or child is None or child.broken else child

    def value(self, key: str, default: Any = None) -> Any:
        child = self.get(key)
        return default if child is None else child.data

    def under(self, key: str) -> list[Item]:
        """The entries of the mapping or list at `key`. A lone scalar counts as a list of one."""
        child = self.get(key)
        return [] if child is None else [child] if isinstance(child.data, str) else list(child)

    @property
    def intact(self) -> bool:
        """Whether a key that seems to be missing really is, and is not just misspelt or wrong."""
        return not self.broken and not any(child.broken for child in self.children.values())


def types_of(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def read_item(raw: Raw, schema: Schema, name: str, key_where: Location, problems: Problems) -> Item:
    item = Item(raw, name, key_where, broken=raw.content is None)
    if isinstance(raw.content, str):
        item.data = _scalar(item, raw.content, schema, problems)
    elif isinstance(raw.content, list):
        inner = _inner(schema, schema.get("items"), "array")
        item.children = {at: read_item(each, inner, name, each.where, problems) for at, each in enumerate(raw.content)}
        item.data = [child.data for child in item.children.values()]
        item.broken = not item.intact
    elif raw.content is not None:
        if schema is not SHALLOW:
            item.children = dict(_entries(raw, schema, problems))
        item.data = {key: child.data for key, child in item.children.items()}
    return item


def _entries(raw: Raw, schema: Schema, problems: Problems) -> Iterator[tuple[Any, Item]]:
    known, others = schema.get("properties", {}), schema.get("additionalProperties")
    for text, (key, value) in raw.entries.items():
        inner = _inner(schema, known.get(text, others), "object")
        child = read_item(value, inner, text, key.where, problems)
        types = set(types_of(inner))
        if child.data is None and not child.broken and types and types <= {"object", "array", "null"}:
            if text in known and "null" not in types and text not in schema.get("required", ()):
                continue
            if text not in known and "object" in types:
                child.data = {}
        # Python code that is handed `{0: 1.5}` looks for the number 0.
        yield int(text) if key.plain and not known and others is None and _INTEGER_KEY.fullmatch(text) else text, child


def _inner(outer: Schema, inner: Any, kind: str) -> Schema:
    """A value of the wrong type is read as text, so that it gets one error and not one for each thing inside it."""
    if inner is False or kind not in (types_of(outer) or [kind]):
        return {"type": "string"}
    return inner if isinstance(inner, Mapping) else {}


def _scalar(item: Item, text: str, schema: Schema, problems: Problems) -> Any:
    if types := types_of(schema):
        return scalars.typed(text, item.raw.plain, types)
    if item.raw.plain and (unclear := scalars.ambiguity(text)):
        problems.add(f"{quoted(text)} is ambiguous here: it could be {unclear[0]}", item.where, unclear[1])
        item.broken = True
    return scalars.untyped(text, item.raw.plain)
