"""Nodes of any size."""

import torch
from torch import nn


def chain(x, length):
    for _ in range(length // 2):
        x = torch.sin(x) + x
    return x


def stack(layers, width):
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))


@torch.no_grad()
def ticks(count):
    from leapp import annotate

    network = stack(2, 1024).eval()
    for _ in range(count):
        x = annotate.input_tensors("net", {"x": torch.randn(16, 1024)})
        annotate.output_tensors("net", {"y": network(x)}, export_with="onnx")
