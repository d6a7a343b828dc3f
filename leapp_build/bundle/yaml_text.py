"""Plain data as one line of YAML that every reader, of YAML 1.1 or 1.2, takes for the same value."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import yaml

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off"}


def yaml_text(value: Any, *, ascii_only: bool = True) -> str:
    if isinstance(value, str):
        if _BARE.fullmatch(value) and value.lower() not in _KEYWORDS:
            return value
        return yaml.safe_dump(value, default_style='"', allow_unicode=not ascii_only, width=2**31).rstrip("\n")
    if isinstance(value, Mapping):
        pairs = ((yaml_text(each, ascii_only=ascii_only) for each in pair) for pair in value.items())
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(yaml_text(item, ascii_only=ascii_only) for item in value) + "]"
    return str(yaml.representer.SafeRepresenter().represent_data(value).value)
