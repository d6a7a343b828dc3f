"""A stand-in for your policy. leapp.yaml says how to call it, so it needs no annotations."""

import torch
from torch import Tensor, nn

REST_POSE = torch.tensor([-0.1, 0.3, -0.2])


class Policy(nn.Module):
    def __init__(self, joints: int) -> None:
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(2 * joints, 32), nn.ELU(), nn.Linear(32, joints), nn.Tanh())

    def forward(self, joint_pos: Tensor, last_action: Tensor) -> Tensor:
        return self.actor(torch.cat([joint_pos - REST_POSE, last_action], dim=-1))


def actuate(action: Tensor) -> Tensor:
    return REST_POSE + 0.25 * action
