"""Run a bundle on a robot's log, and compare its outputs with those that the robot logged.

It gives the first tick and joint that differ, with a plot, and says when a permutation or a one-tick delay explains
the difference. It needs no project and, for ONNX models, no torch.

  leapp replay build/walk logs/robot.mcap
  leapp replay build/walk run.mcap --port joint_targets=/commands.position --port command=0.5,0,0
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leapp_build.cli.options import add_runtime_options, add_tolerance_options, assignment, positive, tolerance_of
from leapp_build.cli.terminal import show, status
from leapp_build.errors import Diagnostic, UsageError
from leapp_build.reports.text import counted

if TYPE_CHECKING:
    from leapp_build.tools.replay.run import Replayed

_SMALL = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runtime_options(parser)
    add_tolerance_options(parser)
    add = parser.add_argument
    add("recording", metavar="RECORDING", help="an MCAP, bag, HDF5, Parquet, CSV or .npz file, a folder or a glob")
    ports = "what gives a port that is not named like its column: columns or numbers, parted by commas"
    add("--port", action="append", default=[], type=assignment, metavar="PORT=COLUMN", help=ports)
    add(
        "--plot",
        type=Path,
        default=Path("replay.svg"),
        metavar="FILE",
        help="where a difference is drawn (default: %(default)s)",
    )
    add("--rows", type=positive, metavar="N", help="read only so many rows of each file")
    add(
        "--warm-up",
        type=positive,
        default=0,
        metavar="N",
        help="ticks to run uncompared, for a log that starts mid-run",
    )
    add("--frequency", type=_above_zero, metavar="HZ", help="at which topics are sampled (default: the spec's)")
    add("--max-gap", type=_above_zero, metavar="SECONDS", help="the longest silence (default: 2.5 usual intervals)")
    add("--by-position", action="store_true", help="ignore the log's names for joints")


def run(args: argparse.Namespace) -> int:
    from leapp_build.ir.recording import Reading, Recording
    from leapp_build.runtime.plan import LoadOptions, load_plan
    from leapp_build.tools.replay.plot import draw_difference
    from leapp_build.tools.replay.run import Replayer

    if args.plot.suffix.lower() != ".svg":
        raise UsageError(
            f"the plot is SVG, and {args.plot} is not named so", hint="give --plot a name that ends in .svg"
        )
    tolerance, ports = tolerance_of(args), {port: _source(text) for port, text in args.port}
    recording = Recording(args.recording, Reading(ports, args.rows, args.max_gap, args.by_position, args.frequency))
    plan = load_plan(args.spec, LoadOptions(args.threads, args.device, args.providers, args.engine))
    found = Replayer(plan, recording, tolerance, args.warm_up).run()

    notes = [f"the log has no `{key}`, so that output was not compared" for key in found.unlogged]
    errors = [_difference(found, has_state=bool(plan.state))] if found.first else []
    show([*(Diagnostic(each, level="warning") for each in notes), *errors])
    if found.latency:
        status("Latency", f"the inputs were taken from {1000 * found.latency:.3g} ms before each logged output", "bold")
    if found.first:
        args.plot.parent.mkdir(parents=True, exist_ok=True)
        args.plot.write_text(draw_difference(found), encoding="utf-8")
        status("Plot", str(args.plot), "bold")
    else:
        worst = max(each.error for each in found.outputs.values())
        agree = f"agree to within {worst:.2g}" if worst else "agree exactly"
        status(
            "Replayed", f"{counted(found.ticks, 'tick')}: the bundle and the log {agree} on {', '.join(found.outputs)}"
        )
    if args.json:
        messages = {"errors": [each.message for each in errors], "warnings": notes}
        print(json.dumps(_as_json(found) | {"plot": found.first and str(args.plot)} | messages))
    return 1 if found.first else 0


def _difference(found: Replayed, has_state: bool) -> Diagnostic:
    first = found.first
    assert first
    (index, name), *others = first.elements.items()
    output = found.outputs[first.output]
    if first.got.shape == first.logged.shape:
        values = f"the bundle gives {first.got.flat[index]:.7g}, and the robot logged {first.logged.flat[index]:.7g}"
    else:
        values = f"the bundle gives the shape {list(first.got.shape)}, and the robot logged {list(first.logged.shape)}"
    lines = [f"that is {first.place}"]
    lines += [f"also on that tick: {', '.join(name for _, name in others[:12])}{', ...' * (len(others) > 12)}"] * bool(
        others
    )
    lines += [
        f"`{each.key}` differs on {each.differing_ticks} of {counted(found.ticks, 'tick')}, by up to {each.error:.3g}"
        for each in found.outputs.values()
        if each.differing_ticks
    ]
    hint = "check that the robot ran this bundle, and that the log has the inputs as the bundle got them"
    if output.error < _SMALL * float(abs(first.got.astype(float)).max()):
        hint = "the difference is small: if the log is rounded, or the robot's hardware is another, raise --atol"
    elif has_state and first.tick == 0:
        hint += "; if the log starts after the controller did, let the state settle with --warm-up"
    problem = f"on tick {first.tick}, `{first.output}` first differs at `{name}`: {values}"
    cause = f"\n{found.cause.message}" if found.cause else ""
    return Diagnostic(problem + cause, hint="" if cause else hint, details="\n".join(lines))


def _as_json(found: Replayed) -> dict[str, Any]:
    first = found.first
    return {
        "ok": first is None,
        "ticks": found.ticks,
        "latency": found.latency,
        "max_errors": {key: each.error if math.isfinite(each.error) else None for key, each in found.outputs.items()},
        "first": first and {"tick": first.tick, "output": first.output, "elements": [*first.elements.values()]},
        "cause": found.cause and vars(found.cause),
    }


def _source(text: str) -> Any:
    parts = [part.strip() for part in text.split(",")]
    try:
        values: list[Any] = [float(part) for part in parts]
    except ValueError:
        values = parts
    return values if len(values) > 1 else values[0]


def _above_zero(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"`{text}` should be a number above 0")
    return number
