"""Check leapp.yaml alone: no code is imported and no checkpoint is read.

leapp check
leapp check robots/g1/leapp.yaml robots/h1/leapp.yaml
leapp check --set robot=h1
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from leapp_build.cli import terminal
from leapp_build.cli.options import add_project_options, load_project
from leapp_build.errors import Diagnostic, ManifestError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="check each of these, as pre-commit asks")
    add_project_options(parser)


def run(args: argparse.Namespace) -> int:
    status = 0
    for file in [*filter(None, [args.file]), *args.files] or [None]:
        try:
            manifest = load_project(argparse.Namespace(file=file, set=args.set))
        except ManifestError as error:
            terminal.show(_named_as_given(each, file) for each in error.diagnostics)
            status = error.exit_status
        else:
            count = len(manifest.pipelines)
            terminal.status("Checked", str(file or manifest.path.name), aside=f" ({count} bundle{'s' * (count > 1)})")
    return status


def _named_as_given(diagnostic: Diagnostic, file: Path | None) -> Diagnostic:
    """Several files may all be called leapp.yaml."""
    if file and diagnostic.where and diagnostic.where.file == Path(file).name:
        return replace(diagnostic, where=replace(diagnostic.where, file=str(file)))
    return diagnostic
