"""A scratch project that both tools can build."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import LEAPP, PEER_PYTHON, REPOSITORY, Cost, run

_SEEDS = itertools.count()


class Project:
    def __init__(self, folder: Path, pipeline: dict[str, Any]) -> None:
        self.folder = shutil.copytree(REPOSITORY / "benchmarks" / "pipelines", folder)
        for example in ("balance.py", "reach.py"):
            shutil.copy(REPOSITORY / "examples" / example, folder)
        manifest = {"version": 1, "defaults": {"backend": "onnx"}, "pipelines": {"robot": pipeline}}
        (folder / "leapp.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False), encoding="utf-8")

    def build(self, *arguments: object) -> Cost:
        return run(self.folder, LEAPP, "build", *arguments)

    def cold_build(self, *arguments: object) -> Cost:
        for name in (".leapp", "build"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.build(*arguments)

    def peer(self, *arguments: str) -> Cost:
        return run(self.folder, PEER_PYTHON, "on_peer.py", *arguments)

    def new_checkpoint(self, name: str = "policy.pt") -> None:
        """For the `balance` example's policy."""
        import torch
        from torch import nn

        torch.manual_seed(next(_SEEDS))
        actor = nn.Sequential(nn.Linear(32, 32), nn.ELU(), nn.Linear(32, 2))
        torch.save(nn.ModuleDict({"memory": nn.GRUCell(12, 32), "actor": actor}).state_dict(), self.folder / name)
