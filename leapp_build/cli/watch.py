"""Build, and build again whenever leapp.yaml or an input is saved.

leapp watch
leapp watch walk
"""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING

from leapp_build.cli import terminal
from leapp_build.cli.build import build_and_show
from leapp_build.cli.options import add_target_options, add_work_options, load_project, manifest_file
from leapp_build.errors import LeappError

if TYPE_CHECKING:
    from leapp_build.engine.build import Built
    from leapp_build.engine.workers.pool import Pool
    from leapp_build.manifest.model import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_work_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.engine.watch import watch

    def build(pool: Pool) -> tuple[Manifest, Built] | None:
        try:
            manifest = load_project(args, memo=True)
            return manifest, build_and_show(manifest, args, pool)
        except LeappError as error:
            terminal.show(error.diagnostics)
            return None

    with contextlib.suppress(KeyboardInterrupt):
        watch(manifest_file(args), build, lambda: terminal.status("Watching", "for changes", "cyan", "; Ctrl-C stops"))
    return 0
