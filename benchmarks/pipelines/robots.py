"""Policies with the layers and sizes of published ones, and seeded weights."""

import torch
from torch import nn


class Recurrent(nn.Module):
    """As Unitree's walking policy for the G1."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(47, 64)
        self.head = nn.Sequential(nn.Linear(64, 32), nn.ELU(), nn.Linear(32, 12))

    def forward(self, obs, h, c):
        out, (h, c) = self.lstm(obs[None], (h, c))
        return self.head(out[0, 0]), h, c


@torch.no_grad()
def walker():
    """Three annotated nodes with six inputs, so that NVIDIA's LEAPP exports it too."""
    from leapp import annotate

    torch.manual_seed(0)
    network, home, gains = Recurrent().eval(), torch.rand(12), torch.rand(3)
    action, h, c = torch.zeros(12), torch.zeros(1, 1, 64), torch.zeros(1, 1, 64)
    sizes = {"q": 12, "dq": 12, "quat": 4, "gyro": 3, "goal": 3, "time": 1}
    for _ in range(3):
        readings = {name: torch.rand(size) for name, size in sizes.items()}
        q, dq, quat, gyro, goal, time, last = annotate.input_tensors("sense", readings | {"last": action})
        w, x, y, z = quat[0], quat[1], quat[2], quat[3]
        down = torch.stack([2 * (w * y - x * z), -2 * (y * z + w * x), 1 - 2 * (w * w + z * z)])
        angle = 6.2832 * time / 0.8
        obs = torch.cat([gyro * 0.25, down, goal * gains, q - home, dq * 0.05, last, angle.sin(), angle.cos()])[None]
        annotate.output_tensors("sense", {"obs": obs}, export_with="onnx")

        obs = annotate.input_tensors("think", {"obs": obs})
        action, h, c = network(obs, *annotate.state_tensors("think", {"h": h, "c": c}))
        annotate.update_state("think", {"h": h, "c": c})
        annotate.output_tensors("think", {"action": action}, export_with="onnx")

        targets = home + 0.25 * annotate.input_tensors("act", {"action": action})
        annotate.output_tensors("act", {"targets": targets}, export_with="onnx")


class Trotter(nn.Module):
    """As MuJoCo Playground's joystick policy for the Go1."""

    def __init__(self):
        super().__init__()
        self.mean, self.scale = nn.Parameter(torch.rand(48)), nn.Parameter(torch.rand(48))
        hidden = [each for sizes in ((48, 512), (512, 256), (256, 128)) for each in (nn.Linear(*sizes), nn.SiLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(128, 24))

    def forward(self, obs):
        return self.layers((obs - self.mean) * self.scale)[:, :12].tanh()


class Climber(nn.Module):
    """A 58 by 87 depth image through two convolutions and a GRU, as parkour policies have it."""

    def __init__(self):
        super().__init__()
        features = (nn.Conv2d(1, 32, 5), nn.MaxPool2d(2), nn.ELU(), nn.Conv2d(32, 64, 3, 2), nn.ELU(), nn.Flatten())
        self.eyes = nn.Sequential(*features, nn.Linear(64 * 13 * 20, 32), nn.ELU())
        self.memory, self.head = nn.GRU(32 + 53, 256), nn.Linear(256, 12)

    def forward(self, depth, body, hidden):
        out, hidden = self.memory(torch.cat([self.eyes(depth), body], 1)[None], hidden)
        return self.head(out[0]), hidden
