"""The zip files that torch saves, without torch: records under one top folder, stored with no time or owner."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

_ALIGNMENT = 64
_LOCAL_HEADER = 30
_ZIP64_FIELD = 20


def read_records(file: Path | BinaryIO) -> dict[str, bytes]:
    """By full name. The serialization id is left out: it is a digest of records that the caller goes on to change."""
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/serialization_id")}


def write_records(records: Mapping[str, bytes | memoryview], path: Path) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in records.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 0
            large = len(content) >= zipfile.ZIP64_LIMIT // 2
            # torch pads the same way, so that a reader can map a tensor in place.
            padding = -(file.tell() + _LOCAL_HEADER + len(name.encode()) + 4 + large * _ZIP64_FIELD) % _ALIGNMENT
            entry.extra = b"FB" + padding.to_bytes(2, "little") + b"Z" * padding
            with archive.open(entry, "w", force_zip64=large) as record:
                record.write(content)
