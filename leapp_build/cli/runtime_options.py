"""The options of the commands that load a bundle."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=Path, metavar="SPEC", help="a bundle's spec, or its folder")
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="threads for each model (default: 1)")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    parser.add_argument(
        "--provider",
        action="append",
        dest="providers",
        metavar="NAME",
        help="an ONNX Runtime execution provider, in place of the device's; repeat it in order of preference",
    )
    parser.add_argument("--json", action="store_true", help="print the result to stdout as one JSON object")
