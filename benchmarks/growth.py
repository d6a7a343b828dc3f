"""How our own time and memory grow with the size of the work."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import LEAPP, Cost, compare, medians, run, state
from benchmarks.project import Project


def _chain(length: int) -> dict[str, Any]:
    return {"entry": "sizes:chain", "call_args": {"length": length}, "inputs": {"x": {"shape": [8]}}, "outputs": ["y"]}


def _stack(layers: int, width: int, **keys: object) -> dict[str, Any]:
    ports = {"inputs": {"x": {"shape": [1, width]}}, "outputs": ["y"]}
    return {"nodes": {"net": {"module": "sizes:stack", "args": [layers, width], **ports, **keys}}}


def nodes(folder: Path, repeats: int) -> None:
    def chained(count: int) -> Project:
        later = {f"n{i}": _chain(2) | {"inputs": {"x": {"from": f"n{i - 1}/y"}}} for i in range(1, count)}
        return Project(folder / str(count), {"nodes": {"n0": _chain(2), **later}})

    one, ten, hundred = map(chained, (1, 10, 100))
    compare("Cold build, 10 nodes", ten.build(), hundred.build(), "100 nodes")
    one.build()
    compare("Nothing changed, 1 node", *medians(repeats, one.build, hundred.build), "100 nodes")


def operations(folder: Path, _: int) -> None:
    small, large = (Project(folder / str(size), {"nodes": {"net": _chain(size)}}).build() for size in (2000, 20_000))
    compare("Cold build, 2,000 operations", small, large, "20,000")


def sampler(folder: Path, repeats: int) -> None:
    def of(steps: int) -> Project:
        inputs = {"obs": {"shape": [1, 20]}, "x": {"shape": [1, 7, 16]}}
        node = {"module": "sampler:Sampler", "args": [steps], "inputs": inputs, "outputs": ["actions"]}
        return Project(folder / str(steps), {"nodes": {"net": node}})

    def load(project: Project) -> Callable[[], Cost]:
        script = "import leapp_build; leapp_build.InferenceManager('build/robot/robot.yaml')"
        return lambda: run(project.folder, sys.executable, "-c", script)

    few, many = of(10), of(100)
    compare("Cold build, a diffusion sampler of 10 steps", few.build(), many.build(), "100 steps")
    compare("Loading its bundle", *medians(repeats, load(few), load(many)), "100 steps")


def branches(folder: Path, repeats: int) -> None:
    def limits(joints: int) -> Project:
        node = {"entry": "limits:limited", "inputs": {"target": {"shape": [joints]}}, "outputs": ["y"]}
        return Project(folder / str(joints), {"nodes": {"limit": node}})

    compare("Cold build, 2 Python branches", *medians(repeats, limits(1).cold_build, limits(29).cold_build), "58")


def ticks(folder: Path, _: int) -> None:
    few, many = (Project(folder / str(n), {"entry": "sizes:ticks", "args": [n]}) for n in (20, 2000))
    compare("Cold build, 20 traced ticks", few.build(), many.build(), "2,000")
    project = Project(folder / "runtime", {"entry": "balance:run"})
    project.build()
    costs = (
        run(project.folder, sys.executable, "tick.py", "build/robot/robot.yaml", "numpy", n) for n in (10**5, 10**6)
    )
    compare("100,000 runtime ticks", *costs, "1,000,000")


def large(folder: Path, repeats: int) -> None:
    from safetensors.torch import save_file

    from benchmarks.pipelines.sizes import stack

    layers, width = 36, 4096
    project = Project(folder / "large", _stack(layers, width, weights="net.safetensors"))
    save_file(stack(layers, width).state_dict(), project.folder / "net.safetensors")
    weights, cost = (project.folder / "net.safetensors").stat().st_size, project.build()
    state(
        f"Cold build, {weights / 2**30:.2f} GiB of weights", cost, f"{cost.memory / weights:.2f}x its weights in memory"
    )
    small = Project(folder / "small", _stack(1, 8))
    small.build()
    compare("Nothing changed, a small model", *medians(repeats, small.build, project.build), "that model")


def meta(folder: Path, _: int) -> None:
    project = Project(folder, _stack(105, 8192))
    state(
        "`leapp inspect --meta`", run(project.folder, LEAPP, "inspect", "robot/net", "--meta"), "7.0 billion parameters"
    )
