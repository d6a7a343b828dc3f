"""Say what a build would run, and why.

leapp status
leapp status walk --json
"""

from __future__ import annotations

import argparse

from leapp_build.cli import build
from leapp_build.cli.options import add_target_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    parser.add_argument("--json", action="store_true", help="print each task's prospect to stdout")
    parser.set_defaults(dry_run=True)


run = build.run
