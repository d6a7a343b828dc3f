"""Builds on every save, with workers forked from processes that stay warm."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from leapp_build.backends.registry import find_backend
from leapp_build.engine.build import Built, project_of
from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.changes import Changes
from leapp_build.engine.inputs.fingerprints import Project
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.pool import Pool
from leapp_build.manifest.matrix import OnGlob
from leapp_build.manifest.model import Manifest
from leapp_build.manifest.settings import DECLARED_BACKEND, settings_for


def watch(
    manifest_file: Path,
    load: Callable[[OnGlob], Manifest | None],
    build: Callable[[Manifest, Pool], Built | None],
    idle: Callable[[], None],
) -> None:
    """Runs until it is interrupted. Both functions report for themselves, and give None if they fail."""
    inputs, project = {str(manifest_file)}, Project(manifest_file.parent.resolve())
    while True:
        toolchain = installed.versions()
        with Pool() as pool:
            # Once a package is upgraded, what is loaded in the warm processes no longer matches the keys.
            while installed.versions() == toolchain:
                changes = Changes(project, manifest_file)
                if manifest := load(changes.follow):
                    project = changes.project = project_of(manifest)
                    for pattern in _deps(manifest):
                        changes.follow(pattern)
                built = build(manifest, pool) if manifest else None
                if manifest and built:
                    inputs = {str(manifest_file), *built.inputs, *(() if built.outcome.ok else inputs)}
                    _keep_warm(pool, manifest)
                changes.wait(inputs, built.answers if built else (), idle)


def _deps(manifest: Manifest) -> set[str]:
    configs = manifest.pipelines.values()
    levels = [each for config in configs for each in (config.defaults, config.settings)]
    levels += [node.settings for config in configs for node in config.nodes.values()]
    checks = [check for config in configs for check in config.checks.values()]
    return {pattern for each in levels for pattern in each.deps} | {pattern for each in checks for pattern in each.deps}


def _keep_warm(pool: Pool, manifest: Manifest) -> None:
    pool.prepare(warm_up.TRACING)
    for config in manifest.pipelines.values():
        guess = None if config.defaults.backend or config.recipe is None else DECLARED_BACKEND
        for backend in {find_backend(settings_for(config, node, guess).backend) for node in config.nodes or [""]}:
            pool.prepare(warm_up.for_lowering(backend))
            pool.prepare(warm_up.for_binding(backend))
            pool.prepare(warm_up.for_running([backend], torch=True))
