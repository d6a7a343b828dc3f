from torch import nn


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(384, 64), nn.ELU(), nn.Linear(64, 7))

    def forward(self, features):
        return self.layers(features).tanh() * 1.0
