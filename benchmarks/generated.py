"""Generated C beside ONNX Runtime called from C++, beside emx-onnx-cgen, and from Python beside NVIDIA's runtime."""

from __future__ import annotations

import contextlib
import ctypes
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jinja2
import onnx

from benchmarks.measure import LEAPP, REPOSITORY, Cost, compare, medians, run, ticking
from benchmarks.project import Project
from leapp_build.codegen.interface import Interface
from leapp_build.runtime.spec import read_spec

_FLAGS = ("-O3", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition")
_RUNTIME = Path(sys.prefix) / "onnxruntime"
_EMX = Path(sys.prefix) / "emx" / "bin" / "emx-onnx-cgen"
_TURN_SECONDS = 0.004

_CLIMBER = {
    "module": "robots:Climber",
    "inputs": {"depth": {"shape": [1, 1, 58, 87]}, "body": {"shape": [1, 53]}},
    "state": {"hidden": {"shape": [1, 1, 256]}},
    "outputs": ["action", "hidden"],
}
_TROTTER = {"module": "robots:Trotter", "inputs": {"obs": {"shape": [1, 48]}}, "outputs": ["action"]}
_PIPELINES = {
    "G1 walker": {"entry": "robots:walker"},
    "Go1 MLP": {"nodes": {"policy": _TROTTER}},
    "Depth CNN and GRU": {"nodes": {"policy": _CLIMBER}},
}


def c(folder: Path, repeats: int) -> None:
    for case, pipeline in _PIPELINES.items():
        project = Project(folder / case, pipeline | {"link": True, "codegen": "c"})
        project.build()
        bundle = project.folder / "build" / "robot"
        peers = {"ONNX Runtime from C++": _runtime(bundle / "linked")}
        if "GRU" not in case:  # It fails on one.
            peers["emx-onnx-cgen"] = _emx(bundle / "linked")
            peers["only reading the weights"] = _reading(bundle / "linked")
        ours, *theirs = medians(100 * repeats, _ours(bundle), *peers.values())
        for name, cost in zip(peers, theirs, strict=True):
            compare(f"{case}, generated C", ours, cost, name)


def engine(folder: Path, repeats: int) -> None:
    project = Project(folder, _PIPELINES["G1 walker"])
    project.build()
    project.peer("robots:walker")
    with contextlib.ExitStack() as stack:
        sides = [ticking(stack, folder, "build/robot/robot.yaml", f"{mode},c", 2000) for mode in ("torch", "numpy")]
        peer, *ours = medians(30 * repeats, ticking(stack, folder, "peer/robot/robot.yaml", "leapp", 100), *sides)
    for mode, cost in zip(("tensors", "NumPy"), ours, strict=True):
        compare(f'G1 walker from Python, `engine="c"`, {mode} in and out', cost, peer)


def _ours(bundle: Path) -> Callable[[], Cost]:
    api = Interface(read_spec(bundle))
    return _side("c", api, "cc", "-I", bundle / "c", "burst.c", bundle / "c" / f"{api.stem}.c")


def _runtime(linked: Path) -> Callable[[], Cost]:
    """One session on one thread, with its inputs and outputs allocated beforehand."""
    run(linked, LEAPP, "codegen", ".", "--language", "cpp")
    api, library = Interface(read_spec(linked)), _RUNTIME / "lib"
    includes = ("-Icpp", "-I", _RUNTIME / "include" / "onnxruntime" / "core" / "session")
    links = ("-L", library, "-lonnxruntime", f"-Wl,-rpath,{library}")
    return _side("cpp", api, "c++", "-std=c++17", *includes, "burst.c", f"cpp/{api.stem}.cpp", *links)


def _emx(linked: Path) -> Callable[[], Cost]:
    """With the options that keep it from allocating and from loading a file."""
    options = ("--model-name", "peer", "--large-temp-threshold", 0, "--large-weight-threshold", 0)
    run(linked, _EMX, "compile", *options, next(linked.glob("*.onnx")), "peer.c")
    return _side("emx", Interface(read_spec(linked)), "cc", "burst.c")


def _reading(linked: Path) -> Callable[[], Cost]:
    weights = sum(math.prod(each.dims) for each in onnx.load(next(linked.glob("*.onnx"))).graph.initializer)
    return _turns(linked, "read", "cc", f"-DWEIGHTS={weights}", REPOSITORY / "benchmarks" / "pipelines" / "read.c")


def _side(side: str, api: Interface, *command: object) -> Callable[[], Cost]:
    folder, template = api.spec.path.parent, REPOSITORY / "benchmarks" / "pipelines" / "burst.c.j2"
    (folder / "burst.c").write_text(jinja2.Template(template.read_text()).render(side=side, api=api))
    return _turns(folder, side, *command)


def _turns(folder: Path, side: str, *command: object) -> Callable[[], Cost]:
    """Each call of the result runs a short turn of ticks, and gives their mean processor time."""
    run(folder, *command, *_FLAGS, "-lm", "-o", f"{side}.so")
    burst = ctypes.CDLL(str(folder / f"{side}.so")).burst

    def turn(ticks: int) -> Cost:
        burst(1)  # The other sides have pushed its weights out of the cache.
        began = time.thread_time()
        burst(ticks)
        return Cost((time.thread_time() - began) / ticks)

    count = int(_TURN_SECONDS / turn(20).seconds) + 1
    return lambda: turn(count)
