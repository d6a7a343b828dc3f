"""Show or shrink the project's store in .leapp/.

leapp cache info
leapp cache prune --max-size 2GB
"""

from __future__ import annotations

import argparse
import json
import re

from leapp_build.cli import terminal
from leapp_build.cli.options import add_project_options, manifest_file

_PREFIXES = ("", "k", "m", "g", "t")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "prune"))
    parser.add_argument(
        "--max-size", type=_size, metavar="SIZE", help="for prune: such as 500MB (default: keep only the last build's)"
    )
    parser.add_argument("--json", action="store_true", help="print the figures to stdout")
    add_project_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.cli.progress import progress_for
    from leapp_build.engine.store.local import STATE_FOLDER, Store
    from leapp_build.engine.store.lock import exclusive
    from leapp_build.engine.store.upkeep import prune, usage

    store = Store(manifest_file(args).parent / STATE_FOLDER)
    if args.action == "prune":
        with progress_for(args.verbose) as progress, exclusive(store.state, progress):
            before = usage(store)
            prune(store, args.max_size)
        terminal.status("Freed", _shown(before.bytes - usage(store).bytes))
    now = usage(store)
    if args.json:
        print(json.dumps({"folder": str(store.state), **vars(now)}))
    else:
        print(f"{store.state}: {_shown(now.bytes)} in {now.objects} files, for {now.results} results")
    return 0


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)b?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"`{text}` should be a size such as 500MB or 2GiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _PREFIXES.index(found[2]))


def _shown(size: int) -> str:
    power = min(len(_PREFIXES) - 1, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:.3g} {_PREFIXES[power].upper()}B"
