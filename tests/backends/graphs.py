"""Graphs for the backends' tests, made with torch.export so that they need no recorder."""

import torch
from torch import nn

from leapp_build.aten.exported import from_exported_program
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.ir.port import Dim, Port


class Net(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.compute = compute
        self.actor = nn.Sequential(nn.Linear(4, 4), nn.ELU())
        self.memory = nn.LSTM(4, 4)
        self.smooth = nn.Conv1d(1, 2, 3, padding="same")
        self.register_buffer("gain", torch.arange(4.0))

    def forward(self, obs):
        return self.compute(self, obs)


def job_of(module, **params):
    """With its weights. The input is `obs`, of shape [batch, 4]."""
    program = torch.export.export(module.eval(), (torch.randn(3, 4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    graph, origins, weights = from_exported_program(program, [Port("obs", "float32", (3, 4), {0: Dim("batch")})])
    return ExportJob(graph, params, origins=origins), weights


def export(backend, job, weights, folder):
    """The model, which is left in `folder`."""
    (folder / "lowered").mkdir(parents=True)
    find_backend(backend).lower(job, folder / "lowered")
    return find_backend(backend).bind(job, folder / "lowered", weights, "policy", folder)
