import torch


def observe(position, last):
    return torch.cat([0.5 * position, last], dim=-1)


class Policy(torch.nn.Module):
    def __init__(self, leak):
        super().__init__()
        self.leak, self.head = leak, torch.nn.Linear(4, 2)

    def forward(self, obs, memory):
        memory = self.leak * memory + self.head(obs)
        return memory.tanh(), memory


def mirror(points):
    return -points
