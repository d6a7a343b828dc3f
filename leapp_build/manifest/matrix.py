"""A pipeline's `matrix` as named combinations of variables."""

from __future__ import annotations

import glob
import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from leapp_build.errors import Location
from leapp_build.manifest import limits
from leapp_build.manifest.document import Raw
from leapp_build.manifest.names import clean_path, file_identity
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.variables import Scope

OnGlob = Callable[[str], None]
"""Hears of each glob pattern, relative to the project, before it is matched."""

_WILDCARD = re.compile(r"[*?\[]")
_SUFFIX = re.compile(r"(?<=[^/])\.[A-Za-z]\w*$")
_DIGEST_LENGTH = 8


@dataclass(frozen=True)
class Combination:
    name: str
    variables: dict[str, Raw]


@dataclass(frozen=True)
class _Choice:
    label: str
    value: Raw


class Matrices:
    def __init__(
        self,
        root: Path,
        output: Path,
        scope: Scope,
        overrides: Mapping[str, Raw],
        problems: Problems,
        on_glob: OnGlob | None,
    ) -> None:
        self._root, self._output, self._scope = root, output, scope
        self._overrides, self._problems = overrides, problems
        self._on_glob = on_glob

    def combinations(self, family: str, matrix: Raw) -> list[Combination]:
        axes = {name: self._axis(name, value) for name, (_, value) in matrix.entries.items()}
        if (count := math.prod(map(len, axes.values()))) > limits.COMBINATIONS:
            counted = f"{count:,}" if count < 10**18 else "far more"
            problem = f"this matrix has {counted} combinations, and the limit is {limits.COMBINATIONS:,}"
            self._problems.stop(problem, matrix.where, "list fewer values, or narrow the glob")
        rows = list(itertools.product(*axes.values()))
        names = ["-".join([family, *(choice.label for choice in row)]) for row in rows]
        uses = Counter(map(file_identity, names))
        return [
            Combination(
                name
                if uses[file_identity(name)] == 1 and len(name.encode()) <= limits.NAME_BYTES
                else _unique(name, row),
                {variable: choice.value for variable, choice in zip(axes, row, strict=True)},
            )
            for name, row in zip(names, rows, strict=True)
        ]

    def _axis(self, name: str, written: Raw) -> list[_Choice]:
        """Empty after an error. `--set` picks among the values, so that their bundles keep their names."""
        written = self._scope.fill(written)
        if (override := self._overrides.get(name)) is None:
            return self._choices(name, written, self._problems)
        if isinstance(override.content, str) and _WILDCARD.search(override.content):
            return self._choices(name, override, self._problems)
        given = override if isinstance(override.content, list) else Raw([override], override.where)
        listed = {
            key: choice for choice in self._choices(name, written, Problems()) for key in _keys(choice, self._root)
        }
        return [
            next((listed[key] for key in _keys(choice, self._root)[:1] if key in listed), choice)
            for choice in self._choices(name, given, self._problems)
        ]

    def _choices(self, name: str, raw: Raw, problems: Problems) -> list[_Choice]:
        if list(raw.entries) == ["glob"]:
            raw = raw.entries["glob"][1]
        if isinstance(raw.content, str) and _WILDCARD.search(raw.content):
            return self._matches(raw.content, raw.where, problems)
        if isinstance(raw.content, list) and raw.content:
            return _listed(name, raw.content, problems)
        if raw.content is not None:
            problem = f"the matrix variable {quoted(name)} should be a list of values or a glob"
            problems.add(problem, raw.where, f"for example, `{name}: [a, b]` or `{name}: logs/model_*.pt`")
        return []

    def _matches(self, text: str, where: Location, problems: Problems) -> list[_Choice]:
        pattern = clean_path(text, self._root) if text.isprintable() else ""
        if self._on_glob and pattern:
            self._on_glob(pattern)
        fixed = len(list(itertools.takewhile(lambda part: not _WILDCARD.search(part), PurePosixPath(pattern).parts)))
        # A pattern such as **/*.pt must not pick up the models that the last build wrote.
        skips_output = not self._root.joinpath(*PurePosixPath(pattern).parts[:fixed]).is_relative_to(self._output)
        found = (Path(each).as_posix() for each in glob.iglob(pattern, root_dir=self._root, recursive=True))
        wanted = (each for each in found if not (skips_output and (self._root / each).is_relative_to(self._output)))
        paths = sorted(set(itertools.islice(wanted, limits.COMBINATIONS + 1)), key=_natural_order)
        if not paths:
            problems.add(f"the glob {quoted(text)} matches no file", where, "it is relative to this file's folder")
        elif len(paths) > limits.COMBINATIONS:
            problem = f"this glob matches more than the limit of {limits.COMBINATIONS:,} combinations"
            problems.stop(problem, where, "narrow the glob")
        labels = (_label(_SUFFIX.sub("", "/".join(PurePosixPath(path).parts[fixed:]))) for path in paths)
        return [_Choice(label, Raw(path, where)) for label, path in zip(labels, paths, strict=True)]


def _listed(name: str, values: list[Raw], problems: Problems) -> list[_Choice]:
    seen: set[str] = set()
    for value in values:
        if value.content is not None and _spelling(value) in seen:
            problems.add(f"the matrix variable {quoted(name)} lists this value twice", value.where, "remove one")
        seen.add(_spelling(value))
    if len(seen) < len(values):
        return []
    texts = [_SUFFIX.sub("", _title(value, index).replace("\\", "/")) for index, value in enumerate(values, 1)]
    stems = [text.rpartition("/")[2] for text in texts]
    uses = Counter(stems)
    return [
        _Choice(_label(stem if uses[stem] == 1 else text), value)
        for stem, text, value in zip(stems, texts, values, strict=True)
    ]


def _title(value: Raw, position: int) -> str:
    content = value.entries["name"][1].content if "name" in value.entries else value.content
    return content if isinstance(content, str) else str(position)


def _keys(choice: _Choice, root: Path) -> list[str]:
    """The names by which `--set` can pick it: its value and its label."""
    content = choice.value.content
    own = clean_path(content, root) if isinstance(content, str) and content.isprintable() else _spelling(choice.value)
    return [own, choice.label]


def _label(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text).strip("._") or "_"


def _spelling(raw: Raw) -> str:
    if isinstance(raw.content, list):
        return f"[{','.join(map(_spelling, raw.content))}]"
    if isinstance(raw.content, dict):
        return "{" + ",".join(f"{key!a}:{_spelling(value)}" for key, (_, value) in raw.content.items()) + "}"
    return ascii(raw.content)


def _unique(name: str, row: tuple[_Choice, ...]) -> str:
    digest = hashlib.sha256(",".join(_spelling(choice.value) for choice in row).encode()).hexdigest()
    room = limits.NAME_BYTES - _DIGEST_LENGTH - 1
    return f"{name.encode()[:room].decode(errors='ignore')}-{digest[:_DIGEST_LENGTH]}"


def _natural_order(path: str) -> tuple[list[str], str]:
    return [part.zfill(32) if part.isdigit() else part for part in re.split(r"([0-9]+)", path)], path
