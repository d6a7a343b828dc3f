"""Compare two bundles: interface, graph, weights, and how far the outputs move.

Both run here, in closed loop, on the inputs of the old bundle's reference ticks.

  leapp diff deployed/walk build/walk
  leapp diff old/walk.yaml new/walk.yaml --json
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leapp_build.cli.terminal import clean

if TYPE_CHECKING:
    from leapp_build.ir.pipeline import CheckpointFile
    from leapp_build.tools.diff import Comparison

_SHOWN_TENSORS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a bundle's spec, or its folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="likewise")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if the bundles differ")


def run(args: argparse.Namespace) -> int:
    from leapp_build.tools.diff import compare_bundles

    found = compare_bundles(args.old, args.new)
    if args.json:
        print(json.dumps({"differs": found.differs, **dataclasses.asdict(found, dict_factory=_finite)}))
    else:
        print("\n".join(map(clean, _lines(found, args.verbose))))
    return int(args.exit_code and found.differs)


def _finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in fields}


def _lines(found: Comparison, verbose: bool) -> Iterator[str]:
    weights = [
        f"{each.node}: {each.name} " + (f"moved by up to {size:.3g}" if size else f"was {each.change}")
        for each in sorted(found.weights, key=lambda each: -(each.max_difference or math.inf))
        for size in [each.max_difference]
    ]
    if len(weights) > _SHOWN_TENSORS and not verbose:
        weights[_SHOWN_TENSORS:] = [f"and {len(weights) - _SHOWN_TENSORS} more; -v lists them"]
    outputs = [
        f"{each.output} moved by up to {each.max_difference:.3g}, on values up to {each.max_magnitude:.3g}"
        for each in found.outputs
        if each.max_difference
    ]
    yield from _checkpoints(found.checkpoints["old"], found.checkpoints["new"])
    sections = {"Interface": found.interface, "Graph": found.graph, "Weights": weights}
    if found.ticks:
        sections[f"Outputs over {found.ticks} ticks"] = outputs
    for title, changes in sections.items():
        yield f"{title}:" if changes else f"{title}: {'no change found' if found.notes else 'same'}"
        yield from (f"  {change}" for change in changes)
    yield from (f"Note: {note}" for note in found.notes)


def _checkpoints(old: Sequence[CheckpointFile], new: Sequence[CheckpointFile]) -> Iterator[str]:
    if old or new:
        yield "Checkpoints:"
    for each in dict.fromkeys([*old, *new]):
        side = "new: " if each not in old else "old: " if each not in new else "both:"
        yield f"  {side} {each.path}" + (f" for {each.node}" if each.node else "") + f", SHA-256 {each.sha256}"
