"""Moves bytes to and from a shared cache's folder or URL."""

from __future__ import annotations

import os
import re
import threading
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

_PATIENCE_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 256 * 1024
_SLOWEST_REQUEST_SECONDS = 1.0


class TransferClock:
    """Tells a large transfer from a stalled one, by allowing more time the more bytes have moved."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._moved = 0

    def start(self) -> None:
        self._began = time.monotonic()

    def copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        while chunk := source.read(1 << 20):
            self._moved += len(chunk)
            target.write(chunk)

    def delay(self) -> float:
        """The seconds that the bytes moved do not account for."""
        return 0 if self._began is None else time.monotonic() - self._began - self._moved / _SLOWEST_BYTES_PER_SECOND

    def overdue(self) -> bool:
        return self.delay() > _PATIENCE_SECONDS


class Remote(ABC):
    writes = True
    _lost_seconds = 0.0

    def note(self, clock: TransferClock) -> None:
        self._lost_seconds += max(0.0, clock.delay() - _SLOWEST_REQUEST_SECONDS)

    def is_too_slow(self) -> bool:
        """Whether the delays of all requests add up to more than one request is allowed."""
        return self._lost_seconds > _PATIENCE_SECONDS

    def prepare(self) -> None:  # noqa: B027
        """Do slow imports here, before a transfer is timed."""

    def probably_has(self, name: str) -> bool:
        """Whether something that was once written is still there, as far as can be told at no cost."""
        return True

    def advice(self, error: Exception) -> str:
        return "check its address and your access to it"

    @abstractmethod
    def get(self, name: str, target: IO[bytes], clock: TransferClock) -> bool:
        """False if there is no such entry."""

    def names(self, folder: str) -> list[str]:
        """This and the rest are for a remote that `writes`."""
        raise NotImplementedError

    def size(self, name: str) -> int | None:
        raise NotImplementedError

    def put(self, name: str, source: IO[bytes], clock: TransferClock) -> None:
        """Readers see all of it or none."""
        raise NotImplementedError


class _Folder(Remote):
    """Spares the commonest cache the import of fsspec."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def probably_has(self, name: str) -> bool:
        return os.path.exists(self._folder / name)

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self._folder / folder).glob("[!.]*"))

    def size(self, name: str) -> int | None:
        return (self._folder / name).stat().st_size if self.probably_has(name) else None

    def get(self, name: str, target: IO[bytes], clock: TransferClock) -> bool:
        try:
            with (self._folder / name).open("rb") as source:
                clock.copy(source, target)
        except FileNotFoundError:
            return False
        return True

    def put(self, name: str, source: IO[bytes], clock: TransferClock) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with partial.open("wb") as target:
                clock.copy(source, target)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class _Url(Remote):
    def __init__(self, url: str, subfolder: str) -> None:
        self._url, self._subfolder = url, subfolder
        self._system: Any = None
        self._connecting = threading.Lock()

    def prepare(self) -> None:
        with self._connecting:
            if self._system is None:
                system, root = self._connect()
                self._root = f"{root.rstrip('/')}/{self._subfolder}"
                self._system = system

    def _connect(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        system, root = url_to_fs(self._url, use_listings_cache=False)
        return system, root

    @property
    def _is_object_store(self) -> bool:
        """Such a store has no folders, and shows an object only once it is whole."""
        return bool(self._system.async_impl)

    def advice(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return "install its fsspec driver; for S3 that is leapp-build's `s3` extra"
        return super().advice(error)

    def names(self, folder: str) -> list[str]:
        try:
            found = self._system.ls(f"{self._root}/{folder}", detail=False)
        except FileNotFoundError:
            return []
        return sorted(name for path in found if not (name := path.rsplit("/", 1)[-1]).endswith(".partial"))

    def size(self, name: str) -> int | None:
        try:
            return int(self._system.size(f"{self._root}/{name}"))
        except FileNotFoundError:
            return None

    def get(self, name: str, target: IO[bytes], clock: TransferClock) -> bool:
        try:
            with self._system.open(f"{self._root}/{name}", "rb", block_size=2 << 20) as source:
                clock.copy(source, target)
        except FileNotFoundError:
            return False
        return True

    def put(self, name: str, source: IO[bytes], clock: TransferClock) -> None:
        path = f"{self._root}/{name}"
        written = path if self._is_object_store else f"{path}.{os.urandom(8).hex()}.partial"
        if written != path:
            self._make_folder(path.rsplit("/", 1)[0])
        with self._system.open(written, "wb") as target:
            clock.copy(source, target)
        if written != path:
            self._system.mv(written, path)

    def _make_folder(self, path: str) -> None:
        self._system.makedirs(path, exist_ok=True)


class _Sftp(_Url):
    """Through sshfs, as fsspec's own driver trusts any host and cannot be shared between threads."""

    _is_object_store = False

    def _connect(self) -> tuple[Any, str]:
        from sshfs import SSHFileSystem

        url = urlsplit(self._url)
        login = {name: unquote(text) for name in ("username", "password") if (text := getattr(url, name))}
        # An empty tuple leaves the choice to ~/.ssh, as for `ssh` itself.
        options = {"known_hosts": (), "port": url.port or (), "connect_timeout": _PATIENCE_SECONDS}
        return SSHFileSystem(url.hostname, **login, **options), unquote(url.path)

    def _make_folder(self, path: str) -> None:
        """`makedirs` takes two round trips for each folder from the root down."""
        if not self._system.isdir(path):
            try:
                self._system.mkdir(path, create_parents=False)
            except Exception:
                super()._make_folder(path)

    def advice(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return "install leapp-build's `sftp` extra"
        return "check that `sftp` reaches it without a prompt: its key must be in ~/.ssh/known_hosts"


class _Http(Remote):
    """A web server over a cache that is written in another way."""

    writes = False

    def __init__(self, url: str, subfolder: str) -> None:
        self._url, self._subfolder = url, subfolder

    def get(self, name: str, target: IO[bytes], clock: TransferClock) -> bool:
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        url = urlsplit(self._url)
        login, _, host = url.netloc.rpartition("@")
        path = f"{quote(url.path.rstrip('/'), safe='/%')}/{self._subfolder}/{name}"
        request = Request(url._replace(netloc=host, path=path).geturl())
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
        try:
            with urlopen(request) as source:
                clock.copy(source, target)
        except HTTPError as error:
            if error.code != 404:
                raise
            return False
        return True


def is_url(cache: str) -> bool:
    return "://" in cache


def open_remote(cache: str, subfolder: str) -> Remote:
    folder = cache.removeprefix("file://")
    if not is_url(folder):
        return _Folder(Path(folder) / subfolder)
    kinds: dict[str, type[_Url | _Http]] = {"sftp": _Sftp, "ssh": _Sftp, "http": _Http, "https": _Http}
    return kinds.get(cache.partition("://")[0].lower(), _Url)(cache, subfolder)


def redacted(cache: str) -> str:
    """Without the user, password and query that a URL may hold."""
    return re.sub(r"://.*@", "://", cache).partition("?")[0] if is_url(cache) else cache
