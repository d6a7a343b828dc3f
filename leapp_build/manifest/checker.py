"""Checks values against the schema, and turns jsonschema's errors into our messages."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leapp_build.errors import Location, did_you_mean
from leapp_build.manifest.document import Raw, flow
from leapp_build.manifest.items import Item, Schema, read_item, types_of
from leapp_build.manifest.problems import Problems, either, quoted, suggest_key
from leapp_build.manifest.schema import SCHEMA_FILE, rules
from leapp_build.manifest.settings import backends_taking
from leapp_build.version import __version__

if TYPE_CHECKING:
    from jsonschema import ValidationError

_MEMO_FILE = "manifest.passed"
_MEMO_LENGTH = 4096
_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}
_BOUNDS = {
    "minimum": "be at least {:,}",
    "maximum": "be at most {:,}",
    "exclusiveMinimum": "be above {:,}",
    "exclusiveMaximum": "be below {:,}",
    "minItems": "have at least {} items",
    "maxItems": "have at most {} items",
}


class Checker:
    """Notes in `memo` the digest of what passed, because importing jsonschema would double an unchanged build."""

    def __init__(self, problems: Problems, memo: Path | None) -> None:
        self.problems = problems
        self._memo = memo and memo / _MEMO_FILE
        self._salt = hashlib.sha256(__version__.encode() + SCHEMA_FILE.read_bytes()).hexdigest()
        self._passed: dict[str, None] = {}
        self._learned = False
        with contextlib.suppress(OSError):
            if self._memo:
                self._passed = dict.fromkeys(self._memo.read_text("ascii", errors="ignore").split())

    def read(self, raw: Raw, schema: str | Schema, name: str, key_where: Location) -> Item:
        """`schema` may name one of the definitions in leapp.schema.json."""
        rule = rules()[schema] if isinstance(schema, str) else schema
        item = read_item(raw, rule, name, key_where, self.problems)
        digest = hashlib.sha256(ascii((self._salt, schema, item.data)).encode()).hexdigest()
        if digest in self._passed:
            del self._passed[digest]
        elif self._validate(item, rule):
            self._learned = True
        else:
            return item
        self._passed[digest] = None
        return item

    def remember(self) -> None:
        if self._memo and self._learned:
            with contextlib.suppress(OSError):
                self._memo.parent.mkdir(parents=True, exist_ok=True)
                self._memo.write_text("\n".join(list(self._passed)[-_MEMO_LENGTH:]), "ascii")

    def _validate(self, root: Item, schema: Schema) -> bool:
        from jsonschema import Draft7Validator

        failed: list[list[Item]] = []
        for error in Draft7Validator(schema).iter_errors(root.data):
            path = [root]
            for step in error.absolute_path:
                path.append(path[-1].children[step])
            if error.validator == "additionalProperties":
                self._unknown_keys(error.schema, path[-1])
                path = []
            elif not path[-1].broken:
                message, hint = _explain(error, path[-1])
                self.problems.add(
                    message, path[-1].key_where if error.validator == "required" else path[-1].where, hint
                )
            failed.append([] if error.validator == "required" else path)
        for path in failed:
            # One bad item spoils its whole list, but one bad key leaves the rest of a mapping usable.
            while path:
                path.pop().broken = True
                if not path or not isinstance(path[-1].data, list):
                    break
        return not failed

    def _unknown_keys(self, schema: Any, item: Item) -> None:
        for key, child in item.children.items():
            if key not in schema.get("properties", {}):
                self.problems.add(f"unknown key {quoted(key)}", child.key_where, _where_it_belongs(str(key), schema))
                child.broken = True


def _explain(error: ValidationError, item: Item) -> tuple[str, str]:
    schema: Any = error.schema
    bound: Any = error.validator_value
    keyword, name = str(error.validator), quoted(item.name)
    if error.absolute_path and isinstance(error.absolute_path[-1], int):
        name = f"an item of {name}"
    if keyword == "required":
        missing = next(key for key in bound if repr(key) in error.message)
        return f"{name} needs `{missing}`", _example(missing, schema.get("properties", {}).get(missing, {})) or "add it"
    hint = _example(item.name, schema)
    if item.name == "shape" and not isinstance(item.raw.content, list | dict) and "items" not in schema:
        hint = "give a size to trace at, and name the axes that vary under `dynamic_axes`"
    if keyword == "type":
        wanted = either([_TYPES[each] for each in types_of(schema) if each in _TYPES] or ["null"])
        if item.data is None:
            return f"{name} has no value, and should be {wanted}", hint or "give it one, or remove it"
        return f"{name} should be {wanted}, not {_describe(item)}", hint or f"write {wanted} here"
    if keyword == "enum":
        allowed = list(map(str, bound))
        return f"{name} cannot be {_describe(item)}", did_you_mean(str(item.data), allowed)
    if keyword in ("minLength", "minProperties", "minItems") and bound == 1:
        return f"{name} is empty", hint
    if keyword in _BOUNDS:
        return f"{name} should {_BOUNDS[keyword].format(bound)}", hint
    return f"{name} cannot be {_describe(item)}", hint or schema.get("description", "")


def _describe(item: Item) -> str:
    content = item.raw.content
    return quoted(content) if isinstance(content, str) else _TYPES["array" if isinstance(content, list) else "object"]


def _example(key: str, schema: Schema) -> str:
    examples = schema.get("examples") or ([schema["default"]] if "default" in schema else schema.get("enum"))
    return f"for example, `{key}: {flow(examples[0])}`" if examples else ""


def _where_it_belongs(key: str, schema: Schema) -> str:
    known = schema.get("properties", {})
    if (spelt := key.strip().lower().replace("-", "_").replace(" ", "_")) in known:
        return f"did you mean `{spelt}`?"
    if ":" in key or "=" in key:
        return "write a key, a colon, a space and then the value"
    if not key.isprintable():
        return "it holds a non-breaking space or another invisible character: retype the line"
    for name, inner in known.items():
        if key in inner.get("properties", {}):
            return f"move it under `{name}`"
    if "backend" in known and key == "export_with":
        return "did you mean `backend`?"
    if "backend_params" in known and backends_taking(key):
        return "move it under `backend_params`"
    if owners := [inner["title"].lower() for inner in rules().values() if key in inner.get("properties", {})]:
        return suggest_key(spelt, known, f"it belongs at another level: {either(owners)}")
    return suggest_key(spelt, known, "put keys of your own under `extra`" if "extra" in known else None)
