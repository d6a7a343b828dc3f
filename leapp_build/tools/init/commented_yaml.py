"""Writes what an adapter drafted as the lines of leapp.yaml."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from leapp_build.adapters.base import Commented, Variable
from leapp_build.manifest.document import flow

_WIDTH = 100


def yaml_lines(mapping: Mapping[str, Any], indent: str) -> Iterator[str]:
    """A short value without a comment or a variable inside stays on one line."""
    for key, value in mapping.items():
        comment = "  # " + re.sub(r"\s+", " ", value.comment) if isinstance(value, Commented) else ""
        value = value.value if isinstance(value, Commented) else value
        start = f"{indent}{_text(key)}:"
        if isinstance(value, Variable):
            yield f"{start} ${{{value.name}}}{comment}"
        elif isinstance(value, list) and all(type(each) is str for each in value) and len(_text(value)) > _WIDTH:
            yield from [start + comment, *(f"{indent}  - {_text(each)}" for each in value)]
        elif not _has_comments(value) and (not isinstance(value, Mapping) or len(start + _text(value)) < _WIDTH):
            yield f"{start} {_text(value)}{comment}"
        elif isinstance(value, Mapping):
            yield from [start + comment, *yaml_lines(value, indent + "  ")]
        else:
            yield start + comment
            for item in value:
                first, *rest = yaml_lines(item, indent + "    ")
                yield from [f"{indent}  - {first.lstrip()}", *rest]


def _text(value: Any) -> str:
    return flow(value).replace("${", "$${")


def _has_comments(value: Any) -> bool:
    inside = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return isinstance(value, Commented | Variable) or any(map(_has_comments, inside))
