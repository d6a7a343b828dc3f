"""What a node costs that runs on few ticks."""

from __future__ import annotations

import contextlib
from pathlib import Path

from benchmarks.measure import compare, medians, ticking
from benchmarks.project import Project

_EVERY, _LAYERS, _WIDTH = 50, 8, 2048


def rates(folder: Path, repeats: int) -> None:
    node = {
        "module": "sizes:stack",
        "args": [_LAYERS, _WIDTH],
        "inputs": {"x": {"shape": [1, _WIDTH]}},
        "outputs": ["y"],
    }
    for backend in ("onnx", "jit", "pt2"):
        projects = [
            Project(folder / f"{backend}{every}", {"backend": backend, "nodes": {"net": {**node, "every": every}}})
            for every in (_EVERY, 1)
        ]
        for project in projects:
            project.build()
        with contextlib.ExitStack() as stack:
            sides = [ticking(stack, each.folder, "build/robot/robot.yaml", "numpy", _EVERY) for each in projects]
            compare(f"Mean tick on {backend}, every: {_EVERY}", *medians(3 * repeats, *sides), "on every tick")
