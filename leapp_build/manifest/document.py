"""YAML as a tree of text that remembers its places.

Scalars stay as written, because only the schema knows that `010` is a joint's name and `1.20` a version.

Specs and lock files have another reader, `runtime/document.py`, which gives typed values and stops at the first error.
This one goes on after errors, and measures size and depth after `<<` has merged, as variables are measured later.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from leapp_build.errors import Location
from leapp_build.ir.yaml_text import yaml_text
from leapp_build.manifest import limits, scalars
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.source import Source

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG_PREFIX + name for name in ("int", "float", "bool", "null")}
_KNOWN_TAGS = {None, "!", *_PLAIN_TAGS, *(_TAG_PREFIX + name for name in ("str", "seq", "map", "merge"))}
_CHARACTERS_PER_VALUE = 64
_SYNTAX_HINTS = {
    "^```": "remove the Markdown code fence",
    r"^ *\t": "indent with spaces: YAML does not allow tabs there",
    "[\xa0\u2000-\u200b\u202f\u3000]": "a non-breaking or other special space is near: retype it",
    r"""[\[{,][^'"]*\$\{""": 'inside [...] or {...}, put a variable in quotes: "${name}"',
    r'"[^"]*\\': "a backslash inside double quotes starts an escape: use forward slashes or single quotes",
    r"[:,\[-]\s*(\*\W|[@`%])": "put a value that starts with *, @, ` or % in quotes",
    r"^(<{7}|={7}|>{7})": "resolve the merge conflict",
}


class Raw:
    """One value. `content` is None where an error was already reported."""

    __slots__ = ("content", "depth", "has_variables", "plain", "size", "where")

    def __init__(self, content: str | list[Raw] | Entries | None, where: Location, plain: bool = False) -> None:
        self.content, self.where = content, where
        self.plain = plain
        """Whether it is a scalar without quotes."""
        self.size: int = 1
        self.depth: int = 0
        self.has_variables: bool = False
        if isinstance(content, str):
            self.size += len(content) // _CHARACTERS_PER_VALUE
            self.has_variables = "${" in content
        elif content:
            children = content if isinstance(content, list) else [value for _, value in content.values()]
            self.size += sum(child.size for child in children)
            self.depth += 1 + max(child.depth for child in children)
            self.has_variables = any(child.has_variables for child in children)

    @property
    def entries(self) -> Entries:
        return self.content if isinstance(self.content, dict) else {}


Entries = dict[str, tuple[Raw, Raw]]
"""A mapping's keys and values, by the key's text."""


def check_size(size: int, depth: int, where: Location, problems: Problems) -> None:
    if depth > limits.DEPTH:
        problems.stop(f"values nest deeper than the limit of {limits.DEPTH} levels", where, "flatten this value")
    if size > limits.VALUES:
        problem = f"with aliases, variables and matrices expanded, this passes the limit of {limits.VALUES:,} values"
        problems.stop(problem, where, "keep arrays in files, and repeat less")


def parse(source: Source, problems: Problems) -> Raw:
    try:
        return _Builder(source, problems).document()
    except yaml.MarkedYAMLError as error:
        mark, began = error.problem_mark, error.context_mark
        if mark and "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its own limit first.
            check_size(0, limits.DEPTH + 1, source.place(mark.line, mark.column), problems)
        if began and (not mark or mark.index >= len(source.text.rstrip()) or "simple key" in (error.context or "")):
            mark = began
        where = source.place(mark.line, mark.column) if mark else source.place(0, 0)
        context = f" {error.context}" if error.context else ""
        if began and began.line + 1 != where.line:
            context += f" that starts on line {began.line + 1}"
        problems.stop(f"this is not valid YAML: {error.problem}{context}", where, _syntax_hint(source, where.line))
    except (yaml.YAMLError, ValueError) as error:
        problems.stop(f"this is not valid YAML: {error}", source.place(0, 0))


def flow(value: Any) -> str:
    """A value as one line of leapp.yaml, which reads back the same inside brackets too."""
    return yaml_text(value, ascii_only=False, unquoted=_is_word, scalar=json.dumps)


def _is_word(text: str) -> bool:
    """Unlike YAML's own rule, `module:Class` is one, and `None` is not."""
    is_word = re.fullmatch(r"[^\W\d][\w./-]*(:\w[\w.]*)?", text)
    return bool(is_word) and not scalars.ambiguity(text) and scalars.untyped(text, plain=True) == text


def _syntax_hint(source: Source, line: int) -> str:
    """The parser often stumbles on the line after the cause."""
    nearby = [text[:1000] for text in source.lines[:line] if text.strip(" ")][::-1][:2]
    hints = (hint for text in nearby for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text))
    return next(hints, "check the indentation, brackets and quotes here and on the line before")


class _Builder:
    """Works from the parser's events, so that depth and size are refused before they cost anything."""

    def __init__(self, source: Source, problems: Problems) -> None:
        self.source, self.problems = source, problems
        self.events: Iterator[Any] = yaml.parse(source.text, Loader=_LOADER)
        self.anchors: dict[str, Raw] = {}
        self.count = 0

    def document(self) -> Raw:
        found = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                raw = self.value(next(self.events), 0)
                if raw.content == "":
                    continue
                if found:
                    self.problems.stop("a second YAML document starts here", raw.where, "remove the `---` above it")
                found = raw
        return found or Raw("", self.source.place(0, 0), plain=True)

    def value(self, event: Any, depth: int) -> Raw:
        where = self.source.place(event.start_mark.line, event.start_mark.column)
        raw = self.alias(event, where) if isinstance(event, yaml.AliasEvent) else self.fresh(event, where, depth)
        check_size(self.count, depth + raw.depth, where, self.problems)
        return raw

    def alias(self, event: Any, where: Location) -> Raw:
        if raw := self.anchors.get(event.anchor):
            self.count += raw.size
            return raw
        hint = "an anchor must end before its alias; if this is a glob, put it in quotes"
        self.problems.add(f"there is no anchor named {quoted(event.anchor)}", where, hint)
        return Raw(None, where)

    def fresh(self, event: Any, where: Location, depth: int) -> Raw:
        check_size(self.count, depth, where, self.problems)
        if isinstance(event, yaml.ScalarEvent):
            raw = Raw(event.value, where, event.tag in _PLAIN_TAGS if event.tag else not event.style)
            self.count += raw.size
        else:
            self.count += 1
            children = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                children.append(self.value(inner, depth + 1))
            raw = Raw(children if isinstance(event, yaml.SequenceStartEvent) else self.mapping(children), where)
        if event.tag not in _KNOWN_TAGS:
            tag = quoted(event.tag.replace(_TAG_PREFIX, "!!"))
            self.problems.add(f"the YAML tag {tag} is not supported", where, "remove it, or put the text in quotes")
            raw = Raw(None, where)
        if event.anchor:
            self.anchors[event.anchor] = raw
        return raw

    def mapping(self, children: list[Raw]) -> Entries:
        own: Entries = {}
        entries: Entries = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                if key.content is not None:
                    self.problems.add("a key must be text", key.where, "a variable is written `${name}`")
            elif key.content == "<<" and key.plain:
                self.merge(value, entries)
            elif key.content in own:
                hint = f"it is first given on line {own[key.content][0].where.line}; keep one"
                self.problems.add(f"duplicate key {quoted(key.content)}", key.where, hint)
            else:
                own[key.content] = entries[key.content] = (key, value)
        return entries

    def merge(self, value: Raw, entries: Entries) -> None:
        for merged in value.content if isinstance(value.content, list) else [value]:
            if not isinstance(merged.content, dict | None):
                self.problems.add("`<<` takes a mapping or a list of mappings", merged.where, "write `<<: *anchor`")
            for name, entry in merged.entries.items():
                entries.setdefault(name, entry)
