"""Builds on every save, with workers forked from processes that stay warm."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from leapp_build.backends.registry import find_backend
from leapp_build.engine.build import Built, project_of
from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.fingerprints import Project
from leapp_build.engine.store.digests import signature
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.pool import Pool
from leapp_build.manifest.model import Manifest
from leapp_build.manifest.settings import DECLARED_BACKEND, settings_for

_QUIET_MS = 30


def watch(
    manifest_file: Path, build: Callable[[Pool], tuple[Manifest, Built] | None], idle: Callable[[], None]
) -> None:
    """Runs until it is interrupted. `build` reports for itself, and gives None if it could not start."""
    inputs, project = {str(manifest_file)}, Project(manifest_file.parent.resolve())
    while True:
        toolchain = installed.versions()
        with Pool() as pool:
            # Once a package is upgraded, what is loaded in the warm processes no longer matches the keys.
            while installed.versions() == toolchain:
                began = time.time_ns()
                if done := build(pool):
                    manifest, built = done
                    project = project_of(manifest)
                    inputs = {
                        str(manifest_file),
                        *built.inputs,
                        *_glob_folders(project, manifest),
                        *(() if built.outcome.ok else inputs),
                    }
                    _keep_warm(pool, manifest)
                _wait_for_change(project, inputs, began, idle)


def _glob_folders(project: Project, manifest: Manifest) -> Iterator[str]:
    """Where a new file may join a matrix or `deps`."""
    configs = manifest.pipelines.values()
    levels = [each for config in configs for each in (config.defaults, config.settings)]
    levels += [node.settings for config in configs for node in config.nodes.values()]
    for pattern in {*manifest.globs, *(each for level in levels for each in level.deps)}:
        yield project.locate(pattern)
        while any(mark in pattern for mark in "*?["):
            pattern = os.path.dirname(pattern)
            yield from map(
                project.locate,
                glob.glob(os.path.expanduser(pattern), root_dir=project.root, recursive=True) or [pattern],
            )


def _keep_warm(pool: Pool, manifest: Manifest) -> None:
    pool.prepare(warm_up.TRACING)
    for config in manifest.pipelines.values():
        guess = None if config.defaults.backend or config.recipe is None else DECLARED_BACKEND
        for backend in {find_backend(settings_for(config, node, guess).backend) for node in config.nodes or [""]}:
            pool.prepare(warm_up.for_lowering(backend))
            pool.prepare(warm_up.for_binding(backend))
            pool.prepare(warm_up.for_running([backend], torch=True))


def _wait_for_change(project: Project, inputs: Iterable[str], since: int, idle: Callable[[], None]) -> None:
    """Returns at once for an edit that was made during the build."""
    import watchfiles

    paths = {form for path in inputs for form in (path, os.path.realpath(path)) if not project.is_output(path)}
    folders = sorted({_nearest_folder(path) for path in paths} | {path for path in paths if os.path.isdir(path)})

    def matters(_: object, path: str) -> bool:
        stem = os.path.splitext(path)[0]  # An import looks for a name with any of several suffixes.
        wanted = path in paths or stem in paths or os.path.dirname(path) in paths
        return not project.is_output(path) and (wanted or any(each.startswith(path + os.sep) for each in paths))

    events = watchfiles.watch(
        *folders, watch_filter=matters, recursive=False, step=_QUIET_MS, rust_timeout=50, yield_on_timeout=True
    )
    changed = {path for _, path in next(events)} or {path for path in paths if _changed_since(path, since)}
    if not changed:
        idle()
        changed = {path for _, path in next(filter(None, events))}
    events.close()
    _wait_for_writers(sorted(changed))


def _nearest_folder(path: str) -> str:
    return str(next(folder for folder in Path(path).parents if folder.is_dir()))


def _changed_since(path: str, since: int) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    # Builds change the folders that they write in, so only a file's time tells.
    return not os.path.isdir(path) and status.st_mtime_ns >= since


def _wait_for_writers(paths: Sequence[str]) -> None:
    """A checkpoint is whole once nobody has it open for writing, and it has stopped growing."""
    last = list(map(signature, paths))
    targets = set(map(os.path.realpath, paths))
    while targets.intersection(_open_for_writing()) or last != (last := list(map(signature, paths))):
        time.sleep(_QUIET_MS / 1000)


def _open_for_writing() -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*/fd"):
        try:
            for link in os.scandir(process):
                if link.stat(follow_symlinks=False).st_mode & 0o200:
                    yield os.readlink(link.path)
        except OSError:
            continue
