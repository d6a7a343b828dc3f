"""Fills in `${name}`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from leapp_build.errors import Location, did_you_mean
from leapp_build.manifest import scalars
from leapp_build.manifest.document import Raw, check_size, parse
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.source import Source

NAME = re.compile(r"[^\W\d][\w-]*")
_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}|\$\{")
_ESCAPED = "$${"
COMMAND_LINE = "--set"


def command_line_value(name: str, text: str, problems: Problems) -> Raw:
    """Lists, mappings and quoted text are YAML. Anything else is one plain scalar, with any `#` or `: ` in it."""
    if text.startswith(("[", "{", '"', "'")):
        return parse(Source(f"{COMMAND_LINE} {name}", text), problems)
    return Raw(text, Location(f"{COMMAND_LINE} {name}"), plain=True)


def referenced_names(text: str) -> set[str]:
    return {match[1].strip().partition(".")[0] for match in _REFERENCE.finditer(text) if match[1]}


class Scope:
    """A variable may use others, a matrix's included, so each is filled in when it is first used."""

    def __init__(self, variables: Mapping[str, Raw], problems: Problems, filled: Mapping[str, Raw] = {}) -> None:
        self._variables, self._problems = variables, problems
        self._filled = dict(filled)
        self._open: list[str] = []
        self._made = 0

    def fill(self, raw: Raw, depth: int = 0) -> Raw:
        if not raw.has_variables:
            return raw
        check_size(self._made, depth, raw.where, self._problems)
        if isinstance(raw.content, str):
            filled = self._text(raw, raw.content, depth + 1)
        elif isinstance(raw.content, list):
            filled = Raw([self.fill(each, depth + 1) for each in raw.content], raw.where)
        else:
            entries = {name: (key, self.fill(value, depth + 1)) for name, (key, value) in raw.entries.items()}
            filled = Raw(entries, raw.where)
        check_size(filled.size, filled.depth, raw.where, self._problems)
        return filled

    def _text(self, raw: Raw, text: str, depth: int) -> Raw:
        if (whole := _REFERENCE.fullmatch(text)) and whole[1] is not None:
            value = self._look_up(whole[1], raw.where, depth)
            return Raw(value.content, raw.where, value.plain)
        parts, end = [], 0
        for match in _REFERENCE.finditer(text):
            part = "${" if match[0] == _ESCAPED else self._part(match[1], raw.where, depth)
            if part is None:
                return Raw(None, raw.where)
            parts += [text[end : match.start()], part]
            end = match.end()
        return Raw("".join(parts) + text[end:], raw.where)

    def _part(self, reference: str | None, where: Location, depth: int) -> str | None:
        if reference is None:
            self._problems.add("this `${` has no closing `}`", where, "write `$${` for the characters themselves")
            return None
        value = self._look_up(reference, where, depth)
        self._made += value.size
        check_size(self._made, depth, where, self._problems)
        if isinstance(value.content, list | dict):
            problem = f"the variable {quoted(reference)} is a list or mapping, so it cannot be part of a text"
            self._problems.add(problem, where, "use it as a whole value, or pick one entry with `${name.key}`")
        elif value.plain and value.content in scalars.NULLS - {"", "~"}:
            problem = f"the variable {quoted(reference)} has no value"
            self._problems.add(problem, where, "give it one under `vars` or with `--set NAME=VALUE`")
        else:
            return value.content
        return None

    def _look_up(self, reference: str, where: Location, depth: int) -> Raw:
        name, *steps = reference.strip().split(".")
        if name not in self._variables and name not in self._filled:
            otherwise = "define it under `vars`, or pass `--set NAME=VALUE`"
            hint = did_you_mean(name, {**self._variables, **self._filled}, otherwise)
            self._problems.add(f"there is no variable named {quoted(name)}", where, hint)
            return Raw(None, where)
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            self._problems.add(f"variables are defined by each other: {cycle}", where, "give one a plain value")
            return Raw(None, where)
        if name not in self._filled:
            self._open.append(name)
            self._filled[name] = self.fill(self._variables[name], depth)
            self._open.pop()
        value = self._filled[name]
        for step in steps:
            if value.content is None:
                break
            inner = {key: each for key, (_, each) in value.entries.items()}
            if isinstance(value.content, list):
                inner = {str(index): each for index, each in enumerate(value.content)}
            if step not in inner:
                self._problems.add(f"{quoted(reference)} has no entry {quoted(step)}", where, did_you_mean(step, inner))
                return Raw(None, where)
            value = inner[step]
        return value
