"""A diffusion policy: a small temporal U-Net, which denoises a chunk of actions in many DDIM steps."""

import math

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, given, width, context):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv1d(each, width, 5, padding=2), nn.GroupNorm(8, width), nn.Mish())
            for each in (given, width)
        )
        self.film = nn.Sequential(nn.Mish(), nn.Linear(context, 2 * width))
        self.skip = nn.Conv1d(given, width, 1) if given != width else nn.Identity()

    def forward(self, x, context):
        scale, shift = self.film(context).unsqueeze(-1).chunk(2, 1)
        return self.second(scale * self.first(x) + shift) + self.skip(x)


class Sampler(nn.Module):
    def __init__(self, steps, actions=7, observed=20, width=32):
        super().__init__()
        self.steps, context = steps, width + observed
        self.time = nn.Sequential(nn.Linear(width, 4 * width), nn.Mish(), nn.Linear(4 * width, width))
        sizes = [(actions, width), (width, 2 * width), (2 * width, 2 * width), (4 * width, width), (2 * width, width)]
        self.blocks = nn.ModuleList(Block(*each, context) for each in sizes)
        self.down, self.up = nn.Conv1d(width, width, 3, 2, 1), nn.ConvTranspose1d(width, width, 4, 2, 1)
        self.head = nn.Conv1d(width, actions, 1)
        self.register_buffer("rates", torch.exp(-math.log(1e4) * torch.arange(width // 2) / (width // 2 - 1)))
        self.signal = torch.linspace(0.999, 0.05, steps + 1).tolist()

    def predict_noise(self, x, step, obs):
        angles = self.rates[None] * step
        context = torch.cat([self.time(torch.cat([angles.sin(), angles.cos()], -1)), obs], -1)
        outer = self.blocks[0](x, context)
        inner = self.blocks[1](self.down(outer), context)
        x = self.blocks[3](torch.cat([self.blocks[2](inner, context), inner], 1), context)
        return self.head(self.blocks[4](torch.cat([self.up(x), outer], 1), context))

    def forward(self, obs, x):
        for step in range(self.steps, 0, -1):
            now, then, noise = self.signal[step], self.signal[step - 1], self.predict_noise(x, step, obs)
            clean = ((x - math.sqrt(1 - now) * noise) / math.sqrt(now)).clamp(-1, 1)
            x = math.sqrt(then) * clean + math.sqrt(1 - then) * noise
        return x
