"""Check a bundle's checksums and replay its reference ticks.

Run it on the robot, to prove the bundle on that hardware. It needs no project and, for ONNX models, no torch.

  leapp verify build/walk/walk.yaml
  leapp verify build/walk --device cuda --atol 1e-4
"""

from __future__ import annotations

import argparse
import json
import math

from leapp_build.cli.options import add_runtime_options, add_tolerance_options, tolerance_of
from leapp_build.cli.terminal import show, status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runtime_options(parser)
    add_tolerance_options(parser)


def run(args: argparse.Namespace) -> int:
    from leapp_build.runtime.plan import LoadOptions
    from leapp_build.tools.verify import verify_bundle

    result = verify_bundle(
        args.spec, tolerance_of(args), LoadOptions(args.threads, args.device, args.providers, args.engine)
    )
    verdict = result.verdict
    errors = {check.output: max(check.errors) for check in verdict.checks}
    show([*verdict.notes, *verdict.failures])
    if not verdict.failures:
        summary = f"{result.spec}: {result.files} checksum{' matches' if result.files == 1 else 's match'}"
        if result.ticks:
            worst = max(errors.values(), default=0)
            summary += f"; {result.ticks} reference ticks agree " + (f"to within {worst:.2g}" if worst else "exactly")
        status("Verified", summary)
    if args.json:
        report = {
            "ok": not verdict.failures,
            "files": result.files,
            "ticks": result.ticks,
            "max_errors": {output: error if math.isfinite(error) else None for output, error in errors.items()},
            "errors": [each.message for each in verdict.failures],
            "warnings": [each.message for each in verdict.notes],
        }
        print(json.dumps(report))
    return 1 if verdict.failures else 0
