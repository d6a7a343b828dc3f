"""The kinds of port that deployment stacks know. Any other string is a kind too."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from leapp_build.api.semantics import Axis, AxisKind, ExpressionFrame, TensorSemantics


class InputKindEnum(enum.Enum):
    JOINT_POSITION = "state/joint/position"
    JOINT_VELOCITY = "state/joint/velocity"
    JOINT_EFFORT = "state/joint/effort"
    BODY_POSE = "state/body/pose"
    BODY_POSITION = "state/body/position"
    BODY_ROTATION = "state/body/rotation"
    BODY_VEL = "state/body/velocity"
    BODY_ACC = "state/body/acceleration"
    BODY_LINEAR_VELOCITY = "state/body/linear_velocity"
    BODY_LINEAR_ACCELERATION = "state/body/linear_acceleration"
    BODY_ANGULAR_VELOCITY = "state/body/angular_velocity"
    BODY_ANGULAR_ACCELERATION = "state/body/angular_acceleration"
    WRENCH = "state/wrench"
    VECTOR3D = "state/vector3d"
    COMMAND_JOINT_POSITION = "command/joint/position"
    COMMAND_JOINT_VELOCITY = "command/joint/velocity"
    COMMAND_JOINT_TORQUES = "command/joint/torques"
    COMMAND_BODY_ROTATION = "command/body/rotation"
    COMMAND_BODY_VELOCITY = "command/body/velocity"
    COMMAND_POSE = "command/body/pose"


class OutputKindEnum(enum.Enum):
    KP = "kp"
    KD = "kd"
    JOINT_POSITION = "target/joint/position"
    JOINT_VELOCITY = "target/joint/velocity"
    JOINT_TORQUES = "target/joint/torques"
    JOINT_EFFORT = "target/joint/effort"
    BODY_POSITION = "target/body/position"
    BODY_ORIENTATION = "target/body/orientation"
    BODY_LINEAR_VELOCITY = "target/body/linear_velocity"
    BODY_LINEAR_ACCELERATION = "target/body/linear_acceleration"
    BODY_ANGULAR_ACCELERATION = "target/body/angular_acceleration"


@dataclass(frozen=True)
class _Helper:
    """Makes the TensorSemantics of one kind."""

    kind: Kind

    def __call__(
        self,
        name: str,
        ref: Any = None,
        *,
        axes: Sequence[Axis | None] | None = None,
        is_setpoint: bool | None = None,
        reference: str | None = None,
        expressed_in: ExpressionFrame | str | None = None,
        **fields: Any,
    ) -> TensorSemantics:
        spatial: dict[str, Any] = {"reference": reference, "expressed_in": expressed_in}
        made = TensorSemantics(name, ref, self.kind, axes=axes, is_setpoint=is_setpoint, **spatial, **fields)
        for axis in axes or ():
            if axis and axis.kind == AxisKind.COMPONENT and axis.names and self.kind in _COMPONENTS:
                _check_components(name, list(axis.names), _COMPONENTS[self.kind])
        return made


def _check_components(port: str, names: list[str], known: tuple[str, ...]) -> None:
    """Any of them, in any order."""
    meant = [_DRAFT_NAMES.get(name, name) for name in names]
    for name, component in zip(names, meant, strict=True):
        if component not in known:
            raise ValueError(f"`{port}` names the component `{name}`, but its kind has only {', '.join(known)}")
        if meant.count(component) > 1:
            raise ValueError(f"`{port}` names the component `{name}` twice")


class Kind(str, enum.Enum):
    """For inputs and outputs alike. Each has a helper: `Kind.joint_position(name, ref, axes=...)`."""

    JOINT_POSITION = "joint/position"
    JOINT_VELOCITY = "joint/velocity"
    JOINT_ACCELERATION = "joint/acceleration"
    JOINT_EFFORT = "joint/effort"
    FRAME_POSE = "frame/pose"
    FRAME_POSITION = "frame/position"
    FRAME_ORIENTATION = "frame/orientation"
    FRAME_TWIST = "frame/twist"
    FRAME_LINEAR_VELOCITY = "frame/linear_velocity"
    FRAME_ANGULAR_VELOCITY = "frame/angular_velocity"
    FRAME_ACCELERATION = "frame/acceleration"
    FRAME_LINEAR_ACCELERATION = "frame/linear_acceleration"
    FRAME_ANGULAR_ACCELERATION = "frame/angular_acceleration"
    FRAME_WRENCH = "frame/wrench"
    FORCE_APPLICATION_POSITION = "frame/force_application_position"
    VECTOR3D = "vector3d"
    POINT_CLOUD = "point_cloud"
    KP = "kp"
    KD = "kd"
    IMAGE = "image"

    joint_position: ClassVar[_Helper]
    joint_velocity: ClassVar[_Helper]
    joint_acceleration: ClassVar[_Helper]
    joint_effort: ClassVar[_Helper]
    frame_pose: ClassVar[_Helper]
    frame_position: ClassVar[_Helper]
    frame_orientation: ClassVar[_Helper]
    frame_twist: ClassVar[_Helper]
    frame_linear_velocity: ClassVar[_Helper]
    frame_angular_velocity: ClassVar[_Helper]
    frame_acceleration: ClassVar[_Helper]
    frame_linear_acceleration: ClassVar[_Helper]
    frame_angular_acceleration: ClassVar[_Helper]
    frame_wrench: ClassVar[_Helper]
    force_application_position: ClassVar[_Helper]
    vector3d: ClassVar[_Helper]
    point_cloud: ClassVar[_Helper]
    kp: ClassVar[_Helper]
    kd: ClassVar[_Helper]
    image: ClassVar[_Helper]


_LINEAR, _ANGULAR, _QUATERNION = ("x", "y", "z"), ("angular_x", "angular_y", "angular_z"), ("qx", "qy", "qz", "qw")
_DRAFT_NAMES = dict(zip(("vx", "vy", "vz", "wx", "wy", "wz"), (*_LINEAR, *_ANGULAR), strict=True))
_COMPONENTS: dict[Kind, tuple[str, ...]] = {
    Kind.FRAME_POSE: (*_LINEAR, *_QUATERNION),
    Kind.FRAME_POSITION: _LINEAR,
    Kind.FRAME_ORIENTATION: _QUATERNION,
    Kind.FRAME_TWIST: (*_LINEAR, *_ANGULAR),
    Kind.FRAME_LINEAR_VELOCITY: _LINEAR,
    Kind.FRAME_ANGULAR_VELOCITY: (*_ANGULAR, *_LINEAR),
    Kind.FORCE_APPLICATION_POSITION: _LINEAR,
}

for _kind in Kind:
    setattr(Kind, _kind.name.lower(), _Helper(_kind))
