"""Times whole processes, and watches the memory of everything that they start."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parent.parent
LEAPP = str(Path(sys.executable).with_name("leapp"))
PEER_PYTHON = str(REPOSITORY / ".peer" / "bin" / "python")


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: float = 0
    """Peak bytes, as the sum of proportional set sizes, so that pages which forks share count once."""


def run(folder: Path, *command: object) -> Cost:
    peaks, ended = [0], threading.Event()

    def sample(root: psutil.Process) -> None:
        while not ended.wait(0.1 if len(peaks) == 1 else 0.4):
            with contextlib.suppress(psutil.Error):
                peaks.append(sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))

    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)], daemon=True).start()
        process.wait()
        seconds = time.perf_counter() - began
        ended.set()
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, max(peaks))


def ticking(stack: contextlib.ExitStack, folder: Path, spec: str, mode: str, ticks: int) -> Callable[[], Cost]:
    """Starts tick.py on a bundle. Each call of the result runs so many ticks, and gives their mean."""
    command = [PEER_PYTHON if mode == "leapp" else sys.executable, "tick.py", spec, mode]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes))

    def burst() -> Cost:
        print(ticks, file=process.stdin, flush=True)
        return Cost(next(float(line.split()[1]) for line in process.stdout if line.startswith("seconds")))

    return burst


def medians(repeats: int, *sides: Callable[[], Cost]) -> list[Cost]:
    """The sides take turns, so that a busy moment of the machine hits them alike."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.memory for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


def shown(cost: Cost) -> str:
    time = f"{cost.seconds * 1e6:.{int(cost.seconds < 2e-5)}f} µs" if cost.seconds < 0.005 else f"{cost.seconds:.2f} s"
    return f"{time}, {cost.memory / 2**20:.0f} MiB" if cost.memory else time


def compare(case: str, ours: Cost, other: Cost, name: str = "LEAPP") -> None:
    print(f"| {case} | {shown(ours)} | {name}: {shown(other)} | {other.seconds / ours.seconds:.2f}x |", flush=True)


def state(case: str, cost: Cost, remark: str) -> None:
    print(f"| {case} | {shown(cost)} | {remark} | |", flush=True)
