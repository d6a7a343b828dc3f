"""Eight independent networks, each of another size, so that no two share an export."""

import torch
from leapp import annotate
from torch import nn


@torch.no_grad()
def run():
    widths = range(32, 160, 16)
    networks = [nn.Sequential(nn.Linear(48, n), nn.ELU(), nn.Linear(n, n), nn.ELU(), nn.Linear(n, 12)) for n in widths]
    for _ in range(3):
        for index, network in enumerate(networks):
            obs = annotate.input_tensors(f"limb{index}", {"obs": torch.randn(1, 48)})
            annotate.output_tensors(f"limb{index}", {"action": network.eval()(obs)}, export_with="onnx")
