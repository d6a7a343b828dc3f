"""Keeps the built-in templates compiled, as Python keeps bytecode. Compiling is a fifth of a build from a cache."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class _BestEffort(jinja2.FileSystemBytecodeCache):
    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def bytecode_cache(kind: str, settings: Path) -> jinja2.BytecodeCache | None:
    """In Jinja's private folder for this user. Compiled code also depends on the source file that sets Jinja up."""
    with contextlib.suppress(OSError, RuntimeError):
        version = hashlib.sha256(settings.read_bytes() + jinja2.__version__.encode()).hexdigest()[:16]
        return _BestEffort(pattern=f"leapp-{version}-{kind}-%s")
    return None
