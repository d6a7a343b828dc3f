"""Plain data as one line of YAML that every reader, of YAML 1.1 or 1.2, takes for the same value."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import yaml

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off"}


def _is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and text.lower() not in _KEYWORDS


def _scalar(value: Any) -> str:
    return str(yaml.representer.SafeRepresenter().represent_data(value).value)


def yaml_text(
    value: Any,
    *,
    ascii_only: bool = True,
    unquoted: Callable[[str], bool] = _is_word,
    scalar: Callable[[Any], str] = _scalar,
) -> str:
    """For a reader with other rules than YAML's: which texts go `unquoted`, and how any other `scalar` is written."""

    def write(value: Any) -> str:
        if isinstance(value, str):
            if unquoted(value):
                return value
            return yaml.safe_dump(value, default_style='"', allow_unicode=not ascii_only, width=2**31).rstrip("\n")
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{write(key)}: {write(inner)}" for key, inner in value.items()) + "}"
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(write, value))}]"
        return scalar(value)

    return write(value)
