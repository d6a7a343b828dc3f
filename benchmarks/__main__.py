"""Prints a Markdown table. Usage: python -m benchmarks [CASE ...]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import beside_leapp, generated, growth, precision, rates

CASES = {
    case.__name__: case
    for case in (
        *(beside_leapp.loop, beside_leapp.watch, beside_leapp.cold, beside_leapp.head),
        *(beside_leapp.matrix, beside_leapp.tick),
        *(generated.c, generated.engine, rates.rates),
        precision.int8,
        *(growth.nodes, growth.operations, growth.sampler, growth.branches, growth.ticks, growth.large, growth.meta),
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()
if unknown := set(args.cases) - CASES.keys():
    parser.error(f"no such case: {', '.join(sorted(unknown))}")

print("| Case | Ours | Beside | Its time over ours |\n|---|---|---|---|")
for name in args.cases or CASES:
    with tempfile.TemporaryDirectory() as folder:
        CASES[name](Path(folder) / name, args.repeats)
