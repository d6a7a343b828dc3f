"""Measures and shrinks the local store."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from leapp_build.engine.store.checked_json import read_checked
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import FORMAT, Store


@dataclass(frozen=True)
class Usage:
    results: int
    objects: int
    bytes: int


def usage(store: Store) -> Usage:
    records, objects = _entries(store, "records"), _entries(store, "objects")
    return Usage(len(records), len(objects), sum(path.stat().st_size for path in records + objects))


def prune(store: Store, limit: int | None) -> None:
    """Keep what fits in `limit` bytes: first what the last build used, then the most recently used.

    Without a limit, keep what the last build used.
    """
    current = {digest for task in History(store.folder).tasks.values() for digest in task["result"]["files"].values()}
    sizes = {path.name: path.stat().st_size for path in _entries(store, "objects")}
    needs = {
        path: set(record["files"].values()) for path in _entries(store, "records") if (record := read_checked(path))
    }
    ranked = sorted(needs, key=lambda path: (needs[path] <= current, path.stat().st_mtime_ns), reverse=True)
    kept: set[str] = set()
    total = 0
    for path in ranked:
        cost = path.stat().st_size + sum(sizes.get(digest, 0) for digest in needs[path] - kept)
        fits = needs[path] <= current if limit is None else total + cost <= limit
        if fits and needs[path] <= sizes.keys():
            kept |= needs[path] | {path.name}
            total += cost
    for path in _entries(store, "records") + _entries(store, "objects"):
        if path.name not in kept:
            path.unlink()
    unused = [folder for folder in store.state.glob("v[0-9]*") if folder.name != FORMAT]
    for folder in unused + ([] if kept else [store.folder / "questions"]):
        shutil.rmtree(folder, ignore_errors=True)


def _entries(store: Store, kind: str) -> list[Path]:
    return [path for path in (store.folder / kind).glob("*/*") if path.is_file()]
