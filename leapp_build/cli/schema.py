"""Print the JSON Schema of leapp.yaml, with every installed backend.

Editors that use yaml-language-server find it through a first line of
`# yaml-language-server: $schema=leapp.schema.json`.

  leapp schema > leapp.schema.json
"""

from __future__ import annotations

import argparse

from leapp_build.manifest.schema import schema_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> int:
    print(schema_text(), end="")
    return 0
