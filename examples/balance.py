"""A two-wheeled robot keeps its balance: three annotated nodes, recurrent state and a feedback edge.

leapp build balance              # as a pipeline of leapp.yaml
leapp run examples/balance.py    # as a script, which NVIDIA's LEAPP runs too
"""

import leapp
import torch
from leapp import InputKindEnum, OutputKindEnum, TensorSemantics, annotate
from torch import Tensor, nn

WHEELS = ["left_wheel", "right_wheel"]
MAX_SPEED = 20.0
DAMPING = torch.tensor([0.4, 0.4])


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.GRUCell(12, 32)
        self.actor = nn.Sequential(nn.Linear(32, 32), nn.ELU(), nn.Linear(32, 2))

    def forward(self, obs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.memory(obs, hidden)
        return self.actor(hidden)[0], hidden


def read_sensors() -> list[TensorSemantics]:
    """Stands in for the robot's driver."""
    tilt = torch.tensor([1.0, 0.0, 0.0, 0.0]) + 0.05 * torch.randn(4)
    return [
        TensorSemantics("orientation", tilt / tilt.norm(), InputKindEnum.BODY_ROTATION, ["w", "x", "y", "z"]),
        TensorSemantics("gyro", 0.3 * torch.randn(3), InputKindEnum.BODY_ANGULAR_VELOCITY, ["x", "y", "z"]),
        TensorSemantics("wheel_vel", 5 * torch.randn(2), InputKindEnum.JOINT_VELOCITY, WHEELS),
        TensorSemantics("command", torch.rand(2), InputKindEnum.COMMAND_BODY_VELOCITY, ["lin_x", "ang_z"]),
    ]


def observe(orientation: Tensor, gyro: Tensor, wheel_vel: Tensor, command: Tensor, last_action: Tensor) -> Tensor:
    w, x, y, z = orientation[0], orientation[1], orientation[2], orientation[3]
    down = torch.stack([2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1])
    return torch.cat([down, 0.25 * gyro, wheel_vel / MAX_SPEED, command, last_action]).unsqueeze(0)


@torch.no_grad()
def run(ticks: int = 4, backend: str = "onnx", checkpoint: str | None = None) -> None:
    torch.manual_seed(0)  # Without a checkpoint, seeded weights stand in for trained ones.
    policy = Policy().eval()
    if checkpoint:
        policy.load_state_dict(torch.load(checkpoint, weights_only=True))
    action, hidden = torch.zeros(2), torch.zeros(1, 32)

    for _ in range(ticks):
        readings = annotate.input_tensors("observe", read_sensors())
        # From the second tick on this is an output of `policy`, which is how the feedback edge is found.
        last_action = annotate.input_tensors("observe", {"last_action": action})
        obs = annotate.output_tensors("observe", {"obs": observe(*readings, last_action)}, export_with=backend)

        obs = annotate.input_tensors("policy", {"obs": obs})
        action, hidden = policy(obs, annotate.state_tensors("policy", {"hidden": hidden}))
        hidden = annotate.update_state("policy", {"hidden": hidden})
        action = annotate.output_tensors("policy", {"action": action}, export_with=backend)

        speeds = MAX_SPEED * torch.tanh(annotate.input_tensors("drive", {"action": action}))
        annotate.output_tensors(
            "drive",
            TensorSemantics("wheel_targets", speeds, OutputKindEnum.JOINT_VELOCITY, WHEELS),
            static_outputs=TensorSemantics("kd", DAMPING, OutputKindEnum.KD, WHEELS),
            export_with=backend,
        )


if __name__ == "__main__":
    leapp.start("balance", save_path="build/scripts")
    run()
    leapp.stop()
    leapp.compile_graph(graph_configs=leapp.GraphConfigs(frequency=50))
