"""The task's own observation manager, actor and action manager, from sensors to targets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch

from leapp_build.adapters.mjlab.task import Task
from leapp_build.adapters.rsl_rl import Policy
from leapp_build.adapters.runs import zero_state
from leapp_build.errors import UsageError
from leapp_build.trees import leaves

_TARGETS = ("joint_pos", "joint_vel", "joint_effort", "tendon_len", "tendon_vel", "tendon_effort", "site_effort")


@dataclass(frozen=True)
class Target:
    """The part of an entity's targets that the action terms set."""

    entity: str
    quantity: str
    indices: list[int]

    def of(self, scene: Any) -> torch.Tensor:
        targets: torch.Tensor = getattr(scene[self.entity].data, f"{self.quantity}_target")[:, self.indices]
        return targets

    def names(self, scene: Any) -> list[str]:
        names = getattr(scene[self.entity], self.quantity.partition("_")[0] + "_names")
        return [names[index] for index in self.indices]


class Controller(torch.nn.Module):
    """The arguments are those of `Task`."""

    def __init__(
        self, task: str, checkpoint: str, events: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.task = Task(task, checkpoint, events, overrides)
        from mjlab.managers import ActionManager, ObservationManager

        from leapp_build.adapters.mjlab.views import Readings, View

        real = self.task.environment(seed=0)
        real.reset()
        self.readings = Readings(real)
        self.env = cast(Any, View(real, (), self.readings))
        self.env.episode_length_buf = torch.zeros(1, dtype=torch.long)
        groups = {name: real.cfg.observations[name] for name in self.task.groups}
        self.actions = self.env.action_manager = ActionManager(real.cfg.actions, self.env)
        self.observations = self.env.observation_manager = ObservationManager(groups, self.env)

        shapes = {name: self.observations.compute_group(name, update_history=True).shape[1:] for name in groups}
        self._images = {name: list(shape) for name, shape in shapes.items() if len(shape) > 1}
        self.actor = Policy(checkpoint, self.task.agent, self._images)
        self.state = _named(zero_state(self.actor.memory))
        self.targets = self._find_targets()
        self.gains = {
            port.replace("joint_pos_target", gain): torch.tensor([values])
            for port, target in self.targets.items()
            if target.quantity == "joint_pos"
            for gain, values in _gains(real, target).items()
        }
        for manager in (self.observations, self.actions):
            manager.reset(torch.arange(1))
        self.held, self.readings.values = self.readings.held, {}

    def forward(self, **ports: torch.Tensor) -> dict[str, torch.Tensor]:
        self.readings.values = ports
        groups = {name: self.observations.compute_group(name, update_history=True) for name in self.task.groups}
        images = {name: groups.pop(name) for name in self._images}
        action = self.actor(torch.cat(list(groups.values()), dim=-1), **self.state, **images)
        if self.state:
            action, state = action
            self.state = _named(leaves(state))
        self.actions.process_action(action)
        self.actions.apply_action()
        self.env.episode_length_buf += 1
        self.readings.values = {}
        return {port: target.of(self.env.scene) for port, target in self.targets.items()} | self.gains

    def _find_targets(self) -> dict[str, Target]:
        """Each term is run on targets of NaN, which shows the ones that it sets."""
        entities, found = self.env.scene.entities, dict[tuple[str, str], set[int]]()
        buffers = {
            (name, each): getattr(entities[name].data, f"{each}_target") for name in entities for each in _TARGETS
        }
        self.actions.process_action(torch.zeros(1, self.actions.total_action_dim))
        for name in self.actions.active_terms:
            for buffer in buffers.values():
                buffer.fill_(torch.nan)
            self.actions.get_term(name).apply_actions()
            written = [(key, index) for key, each in buffers.items() for index in each[0].isfinite().nonzero()]
            if not written:
                problem = f"the action term `{name}` sets no target of a joint, a tendon or a site"
                raise UsageError(problem, hint="export the actor alone, with `leapp init CHECKPOINT`")
            for key, index in written:
                found.setdefault(key, set()).add(int(index))
        for buffer in buffers.values():
            buffer.zero_()
        return {f"{entity}_{what}_target": Target(entity, what, sorted(each)) for (entity, what), each in found.items()}


def _named(state: Iterable[torch.Tensor]) -> dict[str, torch.Tensor]:
    return dict(zip(("hidden", "cell"), state, strict=False))


def _gains(env: Any, target: Target) -> dict[str, list[float]]:
    """Those of the actuators' settings, or else of the position servos in the model. All joints must have them."""
    model, gains = env.sim.mj_model, {}
    for actuator in env.scene[target.entity].actuators:
        for joint, number in zip(actuator.target_names, actuator.global_ctrl_ids.tolist(), strict=False):
            if getattr(actuator.cfg, "stiffness", 0):
                gains[joint] = actuator.cfg.stiffness, actuator.cfg.damping
            elif model.actuator_gainprm[number, 0] == -model.actuator_biasprm[number, 1]:
                gains[joint] = model.actuator_gainprm[number, 0], -model.actuator_biasprm[number, 2]
    joints = target.names(env.scene)
    if not all(joint in gains for joint in joints):
        return {}
    return {name: [float(gains[joint][at]) for joint in joints] for at, name in enumerate(("kp", "kd"))}
