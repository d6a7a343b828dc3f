"""The files that a spec names, and whether they are the ones that it means."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from leapp_build.errors import BundleError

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
                raise BundleError(f"{self.path} is missing", hint=hint)
            if expected and (found := file_digests(self.path, algorithm)[0]) != expected.lower():
                problem = f"{self.path} fails its checksum: its {algorithm} is {found}, and should be {expected}"
                raise BundleError(problem, hint=hint)
        except OSError as error:
            raise BundleError(f"cannot read {self.path}: {error.strerror}") from error


def file_digests(path: Path, *algorithms: str) -> list[str]:
    hashes = [hashlib.new(algorithm, usedforsecurity=False) for algorithm in algorithms]
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            for each in hashes:
                each.update(chunk)
    return [each.hexdigest() for each in hashes]
