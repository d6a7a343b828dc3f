"""What a scalar's text means, given the types that its place allows."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any

NULLS = {"", "~", "null", "Null", "NULL", "None"}
_BOOLEANS = {"true": True, "false": False}
_YAML_1_1_BOOLEANS = {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[-+]?([0-9](_?[0-9]){0,99}|0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}|0b[01]{1,99})")
_FLOAT = re.compile(r"[-+]?([0-9](_?[0-9])*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]+")


def typed(text: str, plain: bool, types: Collection[str]) -> Any:
    """The value under JSON Schema's `types`. Text that fits none of them stays text, for the schema to refuse."""
    if plain and text in NULLS:
        return None
    if "string" in types and not plain:
        return text
    if "boolean" in types and (truth := (_BOOLEANS | _YAML_1_1_BOOLEANS).get(text.lower())) is not None:
        return truth
    if ("number" in types or "integer" in types) and (number := _number(text)) is not None and math.isfinite(number):
        if "number" in types:
            return number
        if number == int(number):
            return int(number)
    return text


def untyped(text: str, plain: bool) -> Any:
    """The value where any type is allowed."""
    if not plain:
        return text
    if text in NULLS:
        return None
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    number = _number(text)
    return _BOOLEANS.get(text.lower(), text) if number is None else number


def ambiguity(text: str) -> tuple[str, str] | None:
    """For a plain scalar that YAML 1.1 and 1.2 read differently: what it could be, and how to say which."""
    if (truth := _YAML_1_1_BOOLEANS.get(text.lower())) is not None:
        return "a boolean or text", f'write {str(truth).lower()} for the boolean, or "{text}" for the text'
    if _LEADING_ZERO.fullmatch(text):
        return "an octal number, a decimal one or text", f'drop the leading zero for a number, or write "{text}"'
    return None


def _number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text, 0 if re.search("[xob]", text) else 10)
    return float(text) if _FLOAT.fullmatch(text) else None
