"""Build, and build again whenever leapp.yaml or an input is saved.

leapp watch
leapp watch walk
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from typing import TypeVar

from leapp_build.cli import terminal
from leapp_build.cli.build import build_and_show
from leapp_build.cli.options import add_target_options, add_work_options, load_project, manifest_file
from leapp_build.errors import LeappError

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_work_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.engine.watch import watch

    with contextlib.suppress(KeyboardInterrupt):
        watch(
            manifest_file(args),
            lambda on_glob: _or_report(lambda: load_project(args, memo=True, on_glob=on_glob)),
            lambda manifest, pool: _or_report(lambda: build_and_show(manifest, args, pool)),
            lambda: terminal.status("Watching", "for changes", "cyan", "; Ctrl-C stops"),
        )
    return 0


def _or_report(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except LeappError as error:
        terminal.show(error.diagnostics)
        return None
