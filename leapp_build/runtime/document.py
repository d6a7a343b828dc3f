"""Reads a spec or a lock file, whoever wrote it, as plain values in bounded time and memory.

leapp.yaml has another reader, `manifest/document.py`, as its values need their places and take their types later.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from leapp_build.errors import InvalidBundleError, Location, MissingFileError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000
"""With aliases expanded."""

_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if (key.tag, key.value) in seen:
                    raise _problem(f"the key `{key.value}` appears twice", key.start_mark)
                seen.add((key.tag, key.value))
        return super().construct_mapping(node, deep)

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        """YAML 1.1 would turn joints named `on` or `no` into booleans."""
        text: str = self.construct_scalar(node)
        return {"true": True, "false": False}.get(text.lower(), text)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read `010` as 8 and `1:30` as 90."""
        text: str = self.construct_scalar(node)
        return int(text) if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", text) else text


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)


def read_document(path: Path) -> Any:
    try:
        if not path.is_file():
            raise MissingFileError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except MissingFileError:
        raise
    except (OSError, ValueError) as error:
        raise InvalidBundleError(f"cannot read {path}: {error}") from error
    if len(content) > MAX_BYTES:
        raise InvalidBundleError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        _check_growth(content)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = Location(str(path), mark.line + 1, mark.column + 1) if mark else Location(str(path))
        raise InvalidBundleError(f"this is not valid YAML: {error.problem or error.context}", where=where) from error
    except (yaml.YAMLError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise InvalidBundleError(f"this is not valid YAML: {error}", where=Location(str(path))) from error


def _check_growth(content: bytes) -> None:
    """Walks the events before anything is built, because the C loader recurses without a limit."""
    values = deepest = 0
    open_collections: list[tuple[str | None, int, int]] = []
    anchors: dict[str | None, tuple[int, int]] = {}  # The values and the levels under each.
    for event in yaml.parse(content, _Loader):
        depth = len(open_collections)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, deepest))
            values, deepest = values + 1, depth + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = open_collections.pop()
            anchors[anchor] = (values - values_before, deepest - depth + 1)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1 + len(event.value) // 16, 0)
            values += anchors[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _problem(f"the alias `{event.anchor}` does not follow a finished anchor", event.start_mark)
            size, levels = anchors[event.anchor]
            values, deepest = values + size, max(deepest, depth + levels)
        if deepest > MAX_DEPTH:
            raise _problem(f"it nests deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        if values > MAX_VALUES:
            raise _problem(f"it expands past the limit of {MAX_VALUES:,} values", event.start_mark)


def _problem(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
