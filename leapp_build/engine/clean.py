"""Removes what builds of a project wrote, and nothing else."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Sequence

from leapp_build.bundle.publish import unpublish
from leapp_build.engine.inputs.fingerprints import Project
from leapp_build.engine.plan import select
from leapp_build.engine.reporting import remove_reports
from leapp_build.engine.select import competing
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import STATE_FOLDER, Store
from leapp_build.engine.store.lock import exclusive
from leapp_build.ir.checks import PICTURES_FOLDER
from leapp_build.manifest.model import Manifest
from leapp_build.manifest.settings import settings_for
from leapp_build.reports.outcome import Progress


def clean(manifest: Manifest, targets: Sequence[str], progress: Progress, *, store_too: bool) -> int:
    """Without targets, the reports and the bundles of pipelines that are gone go too. Returns the number of files."""
    state = manifest.root.resolve() / STATE_FOLDER
    wanted = select(manifest, targets)
    names = {*wanted, *(manifest.pipelines[name].family for name in competing(manifest, wanted))}
    with exclusive(state, progress):
        store = Store(state)
        history = History(store.folder)
        lasts = (last for last in history.tasks.values() if last.get("place"))
        published = {(manifest.root / last["place"]).resolve(): last["result"]["files"] for last in lasts}
        inputs = Project(state.parent).resolved([*history.files_read(), *_prebuilt_models(manifest)])
        folders = {(manifest.output / name).resolve() for name in names}
        gone = [] if targets else [folder for folder in published if folder.parent == manifest.output.resolve()]
        pictures = (manifest.output / PICTURES_FOLDER).resolve()
        gone += [
            each for each in published if each.parent.parent == pictures and (each.parent.name in names or not targets)
        ]
        removed = sum(
            unpublish(folder, published.get(folder, {}), store.digests.of, inputs.__contains__)
            for folder in folders.union(gone)
        )
        if not targets:
            removed += remove_reports(manifest.output, store)
            shutil.rmtree(state / "logs", ignore_errors=True)
        if store_too:
            shutil.rmtree(state, ignore_errors=True)
    for folder in (*pictures.glob("*"), pictures, manifest.output):
        with contextlib.suppress(OSError):
            folder.rmdir()
    return removed


def _prebuilt_models(manifest: Manifest) -> Iterator[str]:
    for config in manifest.pipelines.values():
        for node in config.nodes:
            if path := settings_for(config, node).params.get("model_path"):
                yield path
