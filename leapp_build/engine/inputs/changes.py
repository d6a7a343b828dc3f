"""Waits until a project differs from what a build saw.

The system's events only say when to look. Whether something has changed is judged by content, so it does not matter
when a file arrived or what times it has, and a log that grows beside the checkpoints is no change.
"""

from __future__ import annotations

import contextlib
import glob
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from leapp_build.engine.inputs.fingerprints import UNKNOWN, Fingerprints, Project
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.digests import FileDigests, signature
from leapp_build.engine.store.local import STATE_FOLDER, Store

_QUIET_MS = 30
_BATCH_MS = 200
_REST_SECONDS = 3.0
"""For how long a file must be left alone to count as whole although it is open."""
_LONGEST_WRITE_SECONDS = 30.0


class Changes:
    """Made before a build starts."""

    def __init__(self, project: Project, manifest_file: Path) -> None:
        self.project = project
        self._manifest = str(manifest_file), signature(manifest_file)
        self._matches: dict[str, set[str]] = {}

    def follow(self, pattern: str) -> None:
        """From now on, a file that joins or leaves this glob is a change."""
        self._matches.setdefault(pattern, self._match(pattern))

    def wait(self, inputs: Iterable[str], answers: Collection[tuple[Question, str]], idle: Callable[[], None]) -> None:
        """Returns at once for a change that was made during the build. Saving one of `inputs` counts as one."""
        project = self.project
        ordered = (
            project.locate(path) for asked, _ in answers if asked.kind == "order" for path in asked.arguments[1:]
        )
        paths = {form for path in inputs for form in (path, os.path.realpath(path)) if not project.is_output(path)}
        digests, is_idle = Store(project.root / STATE_FOLDER).digests, False
        for events in self._events(paths, {*paths, *ordered}):
            saved = {path for path in events & paths if not os.path.isdir(path)}
            if changed := saved or self._changed(answers, digests):
                # A new file in a folder that the code lists may be a checkpoint, or a log that is never closed.
                _wait_for_writers(changed, _LONGEST_WRITE_SECONDS)
                _wait_for_writers(events - changed, _REST_SECONDS)
                return
            if not is_idle:
                is_idle = True
                idle()

    def _changed(self, answers: Iterable[tuple[Question, str]], digests: FileDigests) -> set[str]:
        now = Fingerprints(self.project, digests)
        changed = {path for pattern, before in self._matches.items() for path in before ^ self._match(pattern)}
        changed = {path for path in changed if not self.project.is_output(path)}
        changed |= {self._manifest[0]} if signature(self._manifest[0]) != self._manifest[1] else set()
        subjects = (asked.subject for asked, answer in answers if answer not in (UNKNOWN, now.ask(asked)))
        return changed | set(map(self.project.locate, subjects))

    def _match(self, pattern: str) -> set[str]:
        return set(Fingerprints(self.project).matches(pattern))

    def _events(self, paths: set[str], files: set[str]) -> Iterator[set[str]]:
        """The paths of each batch of events. The first comes once the folders are watched, and may be empty."""
        import watchfiles

        def matters(change: Any, path: str) -> bool:
            return (change != watchfiles.Change.modified or path in files) and not self.project.is_output(path)

        while True:
            folders = self._folders(paths)
            options: Any = {"step": _QUIET_MS, "debounce": _BATCH_MS, "rust_timeout": 50, "yield_on_timeout": True}
            batches = watchfiles.watch(*folders, watch_filter=matters, recursive=False, **options)
            # A folder may be gone again by now.
            with contextlib.suppress(FileNotFoundError), contextlib.closing(batches):
                for index, batch in enumerate(batches):
                    if batch or not index:
                        yield {path for _, path in batch}
                        if self._folders(paths) != folders:
                            break

    def _folders(self, paths: set[str]) -> set[str]:
        """Where a path can change, or a new file can match a pattern."""
        places = set(paths)
        for pattern in map(os.path.expanduser, self._matches):
            # A folder that matches stands for all that it holds.
            patterns = [os.path.join(pattern, "**", ""), pattern]
            while any(mark in patterns[-1] for mark in "*?["):
                patterns.append(os.path.dirname(patterns[-1]))
            found = (path for each in patterns for path in glob.glob(each, root_dir=self.project.root, recursive=True))
            places.update(map(self.project.locate, [patterns[-1], *found]))
        places = {place for place in places if not self.project.is_output(place)}
        above = {next(folder for folder in Path(place).parents if folder.is_dir()) for place in places - {os.sep}}
        # Further up in the project, a folder or a link such as `latest` may be replaced as a whole.
        above |= {each for folder in above for each in folder.parents if each.is_relative_to(self.project.root)}
        return {*map(str, above), *filter(os.path.isdir, places)}


def _wait_for_writers(paths: Collection[str], patience: float) -> None:
    """A checkpoint is whole once nobody has it open for writing, and it has stopped growing."""
    targets = sorted({os.path.realpath(path) for path in paths if os.path.isfile(path)})
    last = list(map(signature, targets))
    began = moved = time.monotonic()
    while targets and (now := time.monotonic()) < min(began + patience, moved + _REST_SECONDS):
        is_open = not set(targets).isdisjoint(_open_for_writing())
        if last != (last := list(map(signature, targets))):
            moved = now
        elif not is_open:
            return
        time.sleep(_QUIET_MS / 1000)


def _open_for_writing() -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*/fd"):
        with contextlib.suppress(OSError), os.scandir(process) as links:
            for link in links:
                with contextlib.suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & 0o200:
                        yield os.readlink(link.path)
