"""What int8 gives an image encoder, under a budget on the actions of its head."""

from __future__ import annotations

import contextlib
import json
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from benchmarks.measure import LEAPP, compare, medians, ticking
from benchmarks.project import Project

_BUDGET, _FRAMES, _SIDE = 0.1, 32, 224


def int8(folder: Path, repeats: int) -> None:
    def project(to: str) -> Project:
        encoder = {
            "module": "vision:Encoder",
            "inputs": {"image": {"shape": [1, 3, _SIDE, _SIDE]}},
            "outputs": ["features"],
            "precision": {"to": to, "budget": {"head/action": _BUDGET}},
        }
        head = {"module": "head:Head", "inputs": {"features": {"from": "encoder/features"}}, "outputs": ["action"]}
        made = Project(folder / to, {"recordings": "frames.npz", "nodes": {"encoder": encoder, "head": head}})
        np.savez(made.folder / "frames.npz", image=[_scene(seed) for seed in range(_FRAMES)])
        return made

    projects = [project("int8"), project("fp32")]
    for each in projects:
        each.build("--cache", folder / "cache")
    built = json.loads(
        subprocess.check_output([LEAPP, "build", "--json"], cwd=projects[0].folder, stderr=subprocess.DEVNULL)
    )
    found = next(task["precision"] for task in built["tasks"] if task["stage"] == "precision")
    with contextlib.ExitStack() as stack:
        sides = [ticking(stack, each.folder, "build/robot/robot.yaml", "numpy", 3) for each in projects]
        compare("Tick of DINOv2-small in int8, with a head", *medians(3 * repeats, *sides), "in float32")
    (before, after), (error,) = found["sizes"], found["errors"]
    moved = f"actions of up to {error['magnitude']:.2f} move by {error['error']:.3f}, with a budget of {_BUDGET}"
    kept = f"{len(found['kept'])} of {found['layers']} layers in float"
    print(f"| Its encoder | {after / 2**20:.0f} MiB, {after / before:.0%} of float32 | {moved}; {kept} | |", flush=True)


def _scene(seed: int) -> np.ndarray:
    """Blocks and balls on a table, normalised as the encoder expects."""
    random = np.random.default_rng(seed)

    def colour() -> tuple[int, ...]:
        return tuple(random.integers(30, 230, 3).tolist())

    picture = Image.new("RGB", (_SIDE, _SIDE), colour())
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, _SIDE // 3, _SIDE, _SIDE), colour())
    for shape in (draw.rectangle, draw.ellipse) * 4:
        corner = random.integers(0, _SIDE - 40, 2)
        shape([*corner.tolist(), *(corner + random.integers(15, 70, 2)).tolist()], colour())
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(1))) / 255 + random.normal(0, 0.02, (_SIDE, _SIDE, 3))
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype("float32")
