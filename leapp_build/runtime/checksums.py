"""The files that a spec names, and whether they are the ones that it means."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leapp_build.errors import BundleError, InvalidBundleError, MissingFileError

SUMS_FILE = "SHA256SUMS"
_SUMS_LINE = re.compile(r"(\\?)([0-9a-fA-F]{64}) [ *]([^\0]+)")
_CHUNK = 2**20


@dataclass(frozen=True)
class Artifact:
    path: Path
    sha256: str | None = None
    md5: str | None = None

    def check(self) -> None:
        """Raises unless the file exists and has the strongest checksum that is given."""
        algorithm, expected = ("sha256", self.sha256) if self.sha256 else ("md5", self.md5)
        hint = "copy the whole bundle again, or rebuild it"
        try:
            if not self.path.is_file():
                raise MissingFileError(f"{self.path} is missing", hint=hint)
            if expected and (found := file_digests(self.path, algorithm)[0]) != expected.lower():
                problem = f"{self.path} fails its checksum: its {algorithm} is {found}, and should be {expected}"
                raise InvalidBundleError(problem, hint=hint)
        except MissingFileError:
            raise
        except OSError as error:
            raise BundleError(f"cannot read {self.path}: {error.strerror}") from error


def file_digests(path: str | Path, *algorithms: str) -> list[str]:
    hashes = [hashlib.new(algorithm, usedforsecurity=False) for algorithm in algorithms]
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            for each in hashes:
                each.update(chunk)
    return [each.hexdigest() for each in hashes]


def write_sums(folder: Path) -> None:
    """For every other file in the folder, as `sha256sum -c` reads it."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    lines = (f"{file_digests(path, 'sha256')[0]}  {name}\n" for name, path in sorted(files.items()))
    (folder / SUMS_FILE).write_text("".join(lines), encoding="utf-8", newline="\n")


def parse_sums(text: str) -> Iterator[tuple[int, str | None, str]]:
    """The number, file name and digest of each line that is not blank. The name is None on a malformed line."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _SUMS_LINE.fullmatch(line):
            escaped, digest, name = match.groups()
            if escaped:
                name = re.sub(r"\\(.)", lambda found: {"n": "\n", "r": "\r"}.get(found[1], found[1]), name)
            yield number, name, digest.lower()
        elif line.strip():
            yield number, None, ""
