"""Describe a node, a pipeline or a bundle.

A node is shown with its ports, weights, operations and the operators that its backend cannot lower. Nothing is
exported. With --meta no checkpoint is read and no weight is allocated, so the model may be larger than memory.

  leapp inspect walker/policy
  leapp inspect walker/policy --meta --json
  leapp inspect walker --mermaid
  leapp inspect build/walker/walker.yaml
"""

from __future__ import annotations

import argparse
import sys

from leapp_build.api.inspection import inspect_target
from leapp_build.cli.options import add_project_options, load_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="PIPELINE[/NODE]|SPEC", help="part of the project, or a bundle or its spec")
    parser.add_argument("--meta", action="store_true", help="build modules on the meta device, without checkpoints")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "json", "mermaid"), help="what to print (default: text)")
    formats.add_argument("--json", dest="format", action="store_const", const="json", help="print one JSON object")
    formats.add_argument("--mermaid", dest="format", action="store_const", const="mermaid", help="print a flowchart")
    add_project_options(parser)


def run(args: argparse.Namespace) -> int:
    found = inspect_target(args.target, lambda: load_project(args), args.meta)
    text = found.to_json() if args.format == "json" else found.to_mermaid() if args.format == "mermaid" else str(found)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0
