"""Delete the bundles and reports. Files that leapp did not write stay.

leapp clean
leapp clean walk
leapp clean --all               the store in .leapp/ too
"""

from __future__ import annotations

import argparse

from leapp_build.cli import terminal
from leapp_build.cli.options import add_project_options, load_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="PIPELINE", help="only these bundles")
    add_project_options(parser)
    parser.add_argument("--all", action="store_true", help="also delete the store, so the next build starts cold")


def run(args: argparse.Namespace) -> int:
    from leapp_build.cli.progress import progress_for
    from leapp_build.engine.clean import clean
    from leapp_build.reports.text import counted

    with progress_for(args.verbose) as progress:
        removed = clean(load_project(args), args.targets, progress, store_too=args.all)
    terminal.status("Removed", counted(removed, "file") + (" and the store" if args.all else ""))
    return 0
