"""Removes what builds of a project wrote, and nothing else."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Sequence
from urllib.parse import unquote

from leapp_build.bundle.publish import unpublish
from leapp_build.engine.plan import select
from leapp_build.engine.reporting import remove_reports
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import STATE_FOLDER, Store
from leapp_build.engine.store.lock import exclusive
from leapp_build.ir.outcome import Progress
from leapp_build.manifest.model import Manifest


def clean(manifest: Manifest, targets: Sequence[str], progress: Progress, *, store_too: bool) -> int:
    """Without targets, the reports and the bundles of pipelines that are gone go too. Returns the number of files."""
    state = manifest.root.resolve() / STATE_FOLDER
    names = set(select(manifest, targets))
    with exclusive(state, progress):
        store = Store(state)
        published = {
            unquote(task.removeprefix("bundle ")): values["result"]["files"]
            for task, values in History(store.folder).tasks.items()
            if task.startswith("bundle ")
        }
        removed = sum(
            unpublish(manifest.output / name, published.get(name, ()))
            for name in names.union(() if targets else published)
        )
        if not targets:
            removed += remove_reports(manifest.output, store)
            shutil.rmtree(state / "logs", ignore_errors=True)
        if store_too:
            shutil.rmtree(state, ignore_errors=True)
    with contextlib.suppress(OSError):
        manifest.output.rmdir()
    return removed
