"""A six-joint arm reaches for a point: sensors to joint targets in one annotated node.

leapp build reach              # as a pipeline of leapp.yaml
leapp run examples/reach.py    # as a script, which NVIDIA's LEAPP runs too
"""

import leapp
import torch
from leapp import InputKindEnum, OutputKindEnum, TensorSemantics, annotate
from torch import Tensor, nn

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"]
HOME = torch.tensor([0.0, -1.2, 1.4, -1.7, -1.6, 0.0])
MAX_STEP = 0.05


def read_sensors() -> list[TensorSemantics]:
    """Stands in for the robot's driver."""
    return [
        TensorSemantics("joint_pos", HOME + 0.2 * torch.randn(6), InputKindEnum.JOINT_POSITION, JOINTS),
        TensorSemantics("joint_vel", torch.randn(6), InputKindEnum.JOINT_VELOCITY, JOINTS),
        TensorSemantics("goal", torch.rand(3), InputKindEnum.VECTOR3D, ["x", "y", "z"]),
    ]


def control(policy: nn.Module, joint_pos: Tensor, joint_vel: Tensor, goal: Tensor) -> Tensor:
    observation = torch.cat([joint_pos - HOME, 0.1 * joint_vel, goal])
    step = torch.clamp(0.25 * policy(observation), -MAX_STEP, MAX_STEP)
    return joint_pos + step


@torch.no_grad()
def run(ticks: int = 3, backend: str = "onnx") -> None:
    torch.manual_seed(0)  # Seeded weights stand in for a trained checkpoint.
    policy = nn.Sequential(nn.Linear(15, 64), nn.ELU(), nn.Linear(64, 64), nn.ELU(), nn.Linear(64, 6)).eval()
    for _ in range(ticks):
        targets = control(policy, *annotate.input_tensors("control", read_sensors()))
        command = TensorSemantics("joint_targets", targets, OutputKindEnum.JOINT_POSITION, JOINTS)
        annotate.output_tensors("control", command, export_with=backend)


if __name__ == "__main__":
    leapp.start("reach", save_path="build/scripts")
    run()
    leapp.stop()
    leapp.compile_graph(graph_configs=leapp.GraphConfigs(frequency=100))
