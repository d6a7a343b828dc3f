"""A cache that a team shares: the local store's layout in a folder or behind a URL.

It can only save time. Whatever goes wrong with it gives one warning, and the build carries on without it.
"""

from __future__ import annotations

import io
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from leapp_build.engine.store.checked_json import decode_checked, digest_of, encode_checked, write_atomically
from leapp_build.engine.store.local import (
    FORMAT,
    Ask,
    Store,
    TaskResult,
    candidates,
    displacing,
    index_entries,
    object_path,
    questions_folder,
    record_path,
)
from leapp_build.engine.store.remote import TransferClock, open_remote, redacted
from leapp_build.errors import Diagnostic

T = TypeVar("T")
_TRANSFERS = 8
_NAMES = ".names"


class SharedCache:
    def __init__(self, url: str, store: Store, *, read_only: bool = False) -> None:
        self._remote = open_remote(url, FORMAT)
        self.url, self.read_only = url, read_only or not self._remote.writes
        self.warning: Diagnostic | None = None
        self._store = store
        self._damaged: set[str] = set()
        self._given_up = False
        self._receipts = store.folder / "shared" / digest_of(redacted(url))[:16]

    def find(self, key: str, ask: Ask, *, fetch: bool = True) -> TaskResult | None:
        for path, result in candidates(key, ask, self._names, self._read):
            if not all(map(_is_plain, result.files, result.files.values())):
                self._report_damage(path)
            elif not fetch:
                return result
            elif self.fetch(result.files.values()):
                write_atomically(self._receipt(key, result), _digest(result))
                return result
        return None

    def share_all(self, results: Mapping[str, TaskResult], *, displace: Ask | None = None) -> None:
        """With `displace`, they take the place of every result that these answers would find."""
        from concurrent.futures import ThreadPoolExecutor

        if not self.read_only:
            with ThreadPoolExecutor(_TRANSFERS) as pool:
                list(pool.map(lambda key: self._share(key, results[key], displace), results))

    def _share(self, key: str, result: TaskResult, displace: Ask | None) -> None:
        """Objects go first and the index last, so that a reader never finds half a result."""
        record, receipt = record_path(key, result.observed), self._receipt(key, result)
        known = receipt.read_bytes() if receipt.exists() else None
        # The first result stays, unless it was made again here since the cache had it.
        replaces = displace or self._damaged or known not in (None, _digest(result))
        if self._given_up or (known and not replaces and self._remote.probably_has(record)):
            return
        if not self.upload(result.files.values()):
            return
        entries = index_entries(key, result)
        if displace:
            entries |= displacing(candidates(key, displace, self._names, self._read), result)
        elif not replaces and self._attempt(lambda _: bool(self._remote.size(record))):
            del entries[record]
        if all(self._write(*entry) for entry in entries.items()) and (not result.observed or self._write_names(key)):
            write_atomically(receipt, _digest(result))

    def _names(self, folder: str) -> list[str]:
        if not self._remote.writes:
            return self._read(folder + _NAMES) or []
        return self._attempt(lambda _: self._remote.names(folder)) or []

    def _write_names(self, key: str) -> bool:
        """For readers over HTTP. A name that two writers lose between them costs only a miss."""
        return self._write(questions_folder(key) + _NAMES, encode_checked(self._names(questions_folder(key))))

    def fetch(self, digests: Iterable[str]) -> bool:
        return all(self._store.has(digest) or self._fetch(digest) for digest in digests)

    def upload(self, digests: Iterable[str]) -> bool:
        return all(map(self._upload, digests))

    def _fetch(self, digest: str) -> bool:
        partial = self._store.scratch_path()

        def download(clock: TransferClock) -> bool:
            with partial.open("wb") as file:
                return self._remote.get(object_path(digest), file, clock)

        arrived = self._attempt(download)
        if arrived and self._store.take(partial) == digest:
            return True
        if arrived is not None:
            self._report_damage(object_path(digest))
        return False

    def _upload(self, digest: str) -> bool:
        name, path = object_path(digest), self._store.path(digest)

        def upload(clock: TransferClock) -> bool:
            # After any damage, what is there under the right name and size may still be wrong.
            if self._damaged or self._remote.size(name) != path.stat().st_size:
                with path.open("rb") as file:
                    self._remote.put(name, file, clock)
            return True

        return bool(self._attempt(upload))

    def _read(self, name: str) -> Any:
        buffer = io.BytesIO()
        if not self._attempt(lambda clock: self._remote.get(name, buffer, clock)):
            return None
        if (data := decode_checked(buffer.getvalue())) is None:
            self._report_damage(name)
        return data

    def _write(self, name: str, content: bytes) -> bool:
        self._attempt(lambda clock: self._remote.put(name, io.BytesIO(content), clock))
        return not self._given_up

    def _attempt(self, operation: Callable[[TransferClock], T]) -> T | None:
        """Runs in a thread that can be left behind, since no timeout of a client covers every way to hang."""
        if self._given_up:
            return None
        clock, results = TransferClock(), []

        def run() -> None:
            try:
                self._remote.prepare()
                clock.start()
                results.append(operation(clock))
            except Exception as error:
                # Only the kind of error: its text may quote a signed URL or a key.
                self._give_up(f"cannot be used ({type(error).__name__})", self._remote.advice(error))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while thread.is_alive() and not self._given_up:
            thread.join(0.1)
            if thread.is_alive() and (clock.overdue() or self._remote.is_too_slow()):
                self._give_up("is too slow or does not answer", "check the network, or build without the cache")
        self._remote.note(clock)
        return results[0] if results else None

    def _receipt(self, key: str, result: TaskResult) -> Path:
        """It holds the digest of the result that we last took from this record or gave to it."""
        return self._receipts / Path(record_path(key, result.observed)).name

    def _report_damage(self, name: str) -> None:
        self._damaged.add(name)
        self._warn("holds damaged entries, which are built here instead", "a build that may write to it mends them")

    def _give_up(self, problem: str, hint: str) -> None:
        self._given_up = True
        self._warn(f"{problem}; building without it", hint)

    def _warn(self, problem: str, hint: str) -> None:
        message = f"the shared cache {redacted(self.url)} {problem}"
        self.warning = self.warning or Diagnostic(message, hint=hint, level="warning")


def _digest(result: TaskResult) -> bytes:
    return digest_of([result.files, result.data]).encode()


def _is_plain(name: str, digest: str) -> bool:
    inside = not Path(name).anchor and ".." not in Path(name).parts
    return inside and re.fullmatch("[0-9a-f]{64}", digest) is not None
