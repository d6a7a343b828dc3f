"""Steps the task's real environment beside the bundle, which finds an input that the export froze."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.mjlab.controller import Controller
from leapp_build.runtime.manager import InferenceManager


def beside_the_environment(spec: str, ticks: int = 200, **args: Any) -> dict[str, float]:
    """`error` is the largest difference in a target, relative above 1. The other `args` are the controller's.

    mjlab's own runner drives the environment. Its seed is not the export's, so a random constant shows as well.
    """
    controller, bundle = Controller(**args), InferenceManager(spec)
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_runner_cls

    from leapp_build.adapters.mjlab.views import value_at

    task, seen = controller.task, list[dict[str, torch.Tensor]]()
    task.cfg.actions["leapp_witness"] = _witness(controller, seen)
    real = task.environment(seed=1)
    env = RslRlVecEnvWrapper(real, clip_actions=task.agent["clip_actions"])
    runner = (load_runner_cls(task.name) or MjlabOnPolicyRunner)(env, copy.deepcopy(task.agent), device="cpu")
    runner.load(task.checkpoint, load_cfg={"actor": True}, map_location="cpu")
    policy, obs, errors, episodes = runner.get_inference_policy(), env.get_observations(), [], 1
    places = controller.readings.places
    inputs = {name: places[port] for name in bundle.get_mock_input() if (port := name.partition("/")[2]) in places}
    for _ in range(ticks):
        results = bundle.run_policy({name: value_at(real, place).numpy() for name, place in inputs.items()})
        outputs = {name.partition("/")[2]: value for name, value in results.items()}
        seen.clear()
        with torch.no_grad():
            obs, _, done, _ = env.step(policy(obs))
        for port, target in seen[0].items():
            errors.append(np.max(np.abs(outputs[port] - target.numpy()) / np.maximum(1, np.abs(target.numpy()))))
        if done.item():
            policy.reset(done)
            bundle.reset()
            episodes += 1
    return {"error": float(np.max(errors)), "episodes": episodes}


def _witness(controller: Controller, seen: list[dict[str, torch.Tensor]]) -> Any:
    """A last action term, of no actions, that notes the targets before a physics step or a reset changes them."""
    from mjlab.managers import ActionTerm, ActionTermCfg

    class Witness(ActionTerm):  # type: ignore[misc]
        action_dim, raw_action = 0, torch.zeros(1, 0)

        def process_actions(self, actions: torch.Tensor) -> None:
            pass

        def apply_actions(self) -> None:
            seen.append({port: target.of(self._env.scene) for port, target in controller.targets.items()})

    @dataclass(kw_only=True)
    class Settings(ActionTermCfg):  # type: ignore[misc]
        def build(self, env: Any) -> Any:
            return Witness(self, env)

    return Settings(entity_name=next(iter(controller.targets.values())).entity)
