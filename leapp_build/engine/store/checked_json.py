"""JSON files that are written whole, and read as absent when they are damaged."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import threading
from pathlib import Path
from typing import Any

from leapp_build.ir.serial import to_data

STATE_FOLDER = ".leapp"


def digest_of(value: Any) -> str:
    """Of any plain data or dataclass. The order of a mapping counts, as it does for ports and arguments."""
    return hashlib.sha256(json.dumps(to_data(value), separators=(",", ":")).encode()).hexdigest()


def encode_checked(data: Any) -> bytes:
    body = json.dumps(data, separators=(",", ":")).encode()
    return hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def decode_checked(content: bytes) -> Any:
    digest, _, body = content.partition(b"\n")
    return json.loads(body) if hashlib.sha256(body).hexdigest().encode() == digest else None


def read_checked(path: Path) -> Any:
    try:
        return decode_checked(path.read_bytes())
    except OSError:
        return None


def clear_path(path: Path) -> None:
    """Make room for a file of the store: remove a folder at its path, or a file where a parent folder belongs."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        for parent in path.parents:
            if STATE_FOLDER in parent.parent.parts and os.path.lexists(parent) and not parent.is_dir():
                parent.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    clear_path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
