"""Write each pipeline's interface to leapp.lock.

Commit the file. `leapp build --locked` then fails when a port's name, order, shape, dtype or meaning changes.

  leapp lock
  leapp lock walk
"""

from __future__ import annotations

import argparse

from leapp_build.cli.options import add_project_options, load_project
from leapp_build.cli.terminal import status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="PIPELINE", help="lock only these, and keep the others' entries")
    add_project_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.engine.build import trace_pipelines
    from leapp_build.tools.lock import LOCK_FILE, interface_of, update_lock

    manifest = load_project(args)
    # An interface belongs to a whole pipeline, so PIPELINE/NODE stands for its pipeline.
    traced = trace_pipelines(manifest, [target.partition("/")[0] for target in args.targets])
    interfaces = {
        name: interface_of(each.pipeline, {node: settings.backend for node, settings in each.settings.items()})
        for name, each in traced.items()
    }
    changes = update_lock(manifest.root / LOCK_FILE, interfaces, keep_others=bool(args.targets))
    for change in changes:
        status("Changed", change, "yellow")
    status("Wrote" if changes else "Unchanged", LOCK_FILE)
    return 0
