"""The text of leapp.yaml, however an editor saved it."""

from __future__ import annotations

import re
from pathlib import Path

from leapp_build.errors import Location, ManifestError
from leapp_build.manifest import limits

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_LONGEST_SHOWN_LINE = 1000
# A BOM or the zero bytes around the first character, which is ASCII, give the encoding: YAML 1.2, section 5.2.
_ENCODINGS = {
    rb"\0\0\xfe\xff|\0\0\0": "utf-32-be",
    rb"\xff\xfe\0\0|.\0\0\0": "utf-32-le",
    rb"\xfe\xff|\0": "utf-16-be",
    rb"\xff\xfe|.\0": "utf-16-le",
}


class Source:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = re.sub("\r+\n|\r", "\n", text.lstrip("\ufeff"))
        self.lines = _LINE_BREAK.split(self.text)

    def place(self, line: int, column: int) -> Location:
        """From a line and column counted from 0."""
        text = self.lines[line] if line < len(self.lines) else ""
        return Location(self.name, line + 1, column + 1, text if len(text) <= _LONGEST_SHOWN_LINE else "")

    def place_at(self, offset: int) -> Location:
        before = _LINE_BREAK.split(self.text[:offset])
        return self.place(len(before) - 1, len(before[-1]))


def read_source(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        hint = "name a leapp.yaml with -f, or run `leapp init` to write one"
        raise ManifestError(f"cannot read {path}: {error.strerror}", hint=hint) from None
    if len(content) > limits.FILE_BYTES:
        problem = f"the file is larger than the limit of {limits.FILE_BYTES >> 20} MiB"
        raise ManifestError(problem, where=Location(path.name, 1, 1), hint="keep arrays in files, and name the files")
    source = Source(path.name, _decode(content, path.name))
    if control := _CONTROL.search(source.text):
        where = source.place_at(control.start())
        problem = f"the control character U+{ord(control[0]):04X} cannot appear in YAML"
        raise ManifestError(problem, where=Location(where.file, where.line, where.column), hint="delete it")
    return source


def _decode(content: bytes, name: str) -> str:
    encoding = next((each for start, each in _ENCODINGS.items() if re.match(start, content, re.DOTALL)), "utf-8")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        read = Source(name, content[: error.start].decode(encoding))
        where = read.place_at(len(read.text))
        problem = f"the file is not {encoding.upper()} text: the byte 0x{content[error.start]:02X} is not valid here"
        hint = "save the file as UTF-8; it may be in a legacy encoding such as Windows-1252"
        raise ManifestError(problem, where=Location(name, where.line, where.column), hint=hint) from None
