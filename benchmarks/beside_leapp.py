"""The same pipelines through both tools, with default validation."""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import time
from pathlib import Path

from benchmarks.measure import LEAPP, Cost, compare, medians, ticking
from benchmarks.project import Project

_ON_PEER = ("balance:run", "checkpoint=policy.pt")
_CHECKPOINTS = 20
_BURST = 500
"""Ticks in a turn. A machine's speed drifts over seconds, so the runtimes take short turns."""


def _three_nodes(folder: Path, **keys: object) -> Project:
    project = Project(folder, {"entry": "balance:run", "args": {"checkpoint": "policy.pt"}, **keys})
    project.new_checkpoint()
    return project


def loop(folder: Path, repeats: int) -> None:
    project, cache = _three_nodes(folder), folder.parent / "cache"

    def refit() -> Cost:
        project.new_checkpoint()
        return project.build()

    def clone() -> Cost:
        project.build("--cache", cache)
        return project.cold_build("--cache", cache)

    peer, *ours = medians(repeats, lambda: project.peer(*_ON_PEER), project.cold_build, project.build, refit, clone)
    cases = ("Cold build, three nodes", "Nothing changed", "New checkpoint", "Fresh clone, folder cache")
    for case, cost in zip(cases, ours, strict=True):
        compare(case, cost, peer)


def watch(folder: Path, repeats: int) -> None:
    project = _three_nodes(folder)
    sums = folder / "build" / "robot" / "SHA256SUMS"
    with subprocess.Popen([LEAPP, "watch"], cwd=folder, stderr=subprocess.PIPE, text=True) as process:

        def settle() -> None:
            next(line for line in process.stderr or () if "Watching" in line)

        def save() -> Cost:
            before = sums.read_bytes()
            project.new_checkpoint()
            began = time.perf_counter()
            while sums.read_bytes() == before:
                time.sleep(0.005)
            seconds = time.perf_counter() - began
            settle()
            return Cost(seconds)

        try:
            settle()
            peer, ours = medians(repeats, lambda: project.peer(*_ON_PEER), save)
        finally:
            process.terminate()
    compare("New checkpoint under `leapp watch`, save to bundle", ours, peer)


def cold(folder: Path, repeats: int) -> None:
    for case, entry in (("one node", "reach:run"), ("eight nodes", "eight:run")):
        project = Project(folder / case, {"entry": entry})
        compare(f"Cold build, {case}", *medians(repeats, project.cold_build, lambda: project.peer(entry)))  # noqa: B023


def head(folder: Path, repeats: int) -> None:
    nodes = {
        "encoder": {
            "module": "vision:Encoder",
            "inputs": {"image": {"shape": [1, 3, 224, 224]}},
            "outputs": ["features"],
        },
        "head": {"module": "head:Head", "inputs": {"features": {"from": "encoder/features"}}, "outputs": ["action"]},
    }
    project, gains = Project(folder, {"nodes": nodes}), itertools.count(2)
    source = (folder / "head.py").read_text(encoding="utf-8")

    def edit() -> Cost:
        (folder / "head.py").write_text(source.replace("1.0", f"{next(gains)}.0"), encoding="utf-8")
        return project.build()

    first = project.build()
    ours, peer = medians(repeats, edit, lambda: project.peer("vision:run"))
    compare("Head edited beside an unchanged DINOv2", ours, peer)
    compare("Cold build, DINOv2 and head (one run)", first, peer)


def matrix(folder: Path, _: int) -> None:
    project = _three_nodes(folder, args={"checkpoint": "${checkpoint}"}, matrix={"checkpoint": "model_*.pt"})
    names = [f"model_{index}.pt" for index in range(_CHECKPOINTS)]
    for name in names:
        project.new_checkpoint(name)
    ours, theirs = project.build(), [project.peer("balance:run", f"checkpoint={name}") for name in names]
    total = Cost(sum(cost.seconds for cost in theirs), max(cost.memory for cost in theirs))
    compare(f"Cold matrix of {_CHECKPOINTS} checkpoints (one run)", ours, total)


def tick(folder: Path, repeats: int) -> None:
    project = _three_nodes(folder, link=True)
    project.build()
    project.peer(*_ON_PEER)

    specs = {"three nodes": "build/robot/robot.yaml", "linked": "build/robot/linked/robot.yaml"}
    runs = {
        f"Control tick, {name}, {mode} in": (spec, mode) for name, spec in specs.items() for mode in ("numpy", "torch")
    }
    sides = [("peer/robot/robot.yaml", "leapp"), (specs["three nodes"], "bare"), *runs.values()]
    with contextlib.ExitStack() as stack:
        peer, bare, *ours = medians(30 * repeats, *(ticking(stack, folder, *side, _BURST) for side in sides))
    for case, cost in zip(runs, ours, strict=True):
        compare(case, cost, peer)
    for case, cost in list(zip(runs, ours, strict=True))[:2]:
        compare(case, cost, bare, "bare sessions")
