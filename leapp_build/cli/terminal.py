"""Messages on stderr. Users' text passes through `clean`, so it can neither steer the terminal nor fail to encode."""

from __future__ import annotations

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from leapp_build.errors import Diagnostic, Location
from leapp_build.reports.text import printable

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33", "blue": "1;34", "cyan": "1;36"}
_LEVEL_STYLES = {"error": "red", "warning": "yellow", "note": "cyan"}
_TOKEN = re.compile(r"""  "[^"]*" | '[^']*' | \[[^][]*\] | \{[^{}]*\} | (?: [^\s,:\]}] | :(?=[^\s]) )+  """, re.VERBOSE)
_SOURCE_WIDTH = 120
_VERB_WIDTH = 12


def is_interactive() -> bool:
    return sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def has_colour() -> bool:
    return is_interactive() and not os.environ.get("NO_COLOR")


def clean(text: str) -> str:
    """One line of text that stderr can encode."""
    encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def width(text: str) -> int:
    """In terminal cells."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else not unicodedata.combining(each) for each in text)


def paint(text: str, style: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if text and has_colour() else text


def write(text: str) -> None:
    """Lines that are already clean. One call, so that those of two threads never mix."""
    print(text + "\n", end="", file=sys.stderr, flush=True)


def status(verb: str, text: str, style: str = "green", aside: str = "") -> None:
    """A line under a right-aligned verb, with a dimmed `aside`."""
    write(f"{paint(verb.rjust(_VERB_WIDTH), style)} {clean(text)}{paint(clean(aside), 'dim')}".rstrip())


def show(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in dict.fromkeys(diagnostics):
        write(render(diagnostic) + "\n")


def render(diagnostic: Diagnostic, footers: Sequence[tuple[str, str]] = ()) -> str:
    """As a compiler would. Each footer is a label and a text, shown after the help."""
    style, where = _LEVEL_STYLES[diagnostic.level], diagnostic.where
    margin = " " * (len(str(where.line)) if where else 1)
    bar = paint(f"{margin} |", "blue")
    first, *rest = _lines(diagnostic.message) or [""]
    lines = [paint(diagnostic.level, style) + paint(f": {first}", "bold"), *(f"{margin}  {line}" for line in rest)]
    if where:
        lines.append(f"{margin}{paint('-->', 'blue')} {clean(str(where))}")
    if where and where.text.strip():
        source, start, length = _excerpt(where)
        lines += [bar, f"{paint(f'{where.line or margin} |', 'blue')} {source}"]
        lines.append(f"{bar} {' ' * start}{paint('^' * length, style)}")
    if details := _lines(diagnostic.details):
        lines += [bar, *(f"{bar} {line}".rstrip() for line in details)]
    for label, text in [("help", diagnostic.hint), *footers]:
        if text:
            indented = ("\n" + " " * len(f"{margin} = {label}: ")).join(_lines(text))
            lines.append(f"{margin} {paint('=', 'blue')} {paint(label, 'bold')}: {indented}")
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    return [clean(line.removesuffix("\r").expandtabs(4)) for line in text.rstrip().split("\n")] if text.strip() else []


def _excerpt(where: Location) -> tuple[str, int, int]:
    """The source line, cut to the part around the column, and the first cell and width of what to underline."""
    text = where.text.rstrip().partition("\n")[0]
    if where.column:
        start = min(where.column - 1, len(text))
        end = token.end() if (token := _TOKEN.match(text, start)) else start + 1
    else:
        start, end = len(text) - len(text.lstrip()), len(text)
    left = max(0, start - _SOURCE_WIDTH // 3) if end > _SOURCE_WIDTH else 0
    right = left + _SOURCE_WIDTH
    pieces = ("..." * (left > 0) + text[left:start], text[start : min(end, right)], text[end:right])
    before, marked, after = (clean(piece.replace("\t", "    ")) for piece in pieces)
    return before + marked + after + "..." * (len(text) > right), width(before), max(1, width(marked))
