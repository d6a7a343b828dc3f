"""A gripper squeezes harder when its load may slip. Nothing here knows of the export: leapp.yaml declares the nodes."""

import torch
from torch import Tensor

MAX_FORCE = 40.0
MAX_OPENING = 0.08


def sense(pad_forces: Tensor, opening: Tensor, filtered: Tensor) -> tuple[Tensor, Tensor]:
    filtered = 0.8 * filtered + 0.2 * pad_forces
    features = torch.cat([filtered / MAX_FORCE, (pad_forces - filtered) / MAX_FORCE, opening / MAX_OPENING])
    return features.unsqueeze(0), filtered


def squeeze(risk: Tensor) -> Tensor:
    return torch.clamp(5.0 + 50.0 * risk[0], max=MAX_FORCE)
