"""A registered task, set up as its run was trained and without what is random."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from leapp_build.adapters.mjlab.framework import MJLAB
from leapp_build.adapters.runs import plain_yaml, read_config
from leapp_build.errors import UsageError, did_you_mean

Place = tuple[str, ...]

_NOT_THE_CONTROLLERS = {"noise", "enable_corruption", "spec_fn", "num_envs", "terrain", "debug_vis", "viz"}
_CONTROLLERS = ("observations", "actions", "commands", "decimation", "scene", "sim")


class Task:
    """`events` are those that stay on. `overrides` change the environment's settings, by their dotted names."""

    def __init__(
        self, name: str, checkpoint: str, events: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
    ) -> None:
        MJLAB.require()
        from mjlab.tasks import registry

        if name not in (known := registry.list_tasks()):
            raise UsageError(f"mjlab has no task `{name}`", hint=did_you_mean(name, known))
        self.name, self.checkpoint, self._events = name, checkpoint, events
        self.cfg = registry.load_env_cfg(name, play=True)
        self.agent = _saved(checkpoint, "agent.yaml") or asdict(registry.load_rl_cfg(name))
        self.groups = list(self.agent["obs_groups"].get("actor") or self.agent["obs_groups"]["policy"])
        registered = plain_yaml(yaml.dump(asdict(registry.load_env_cfg(name)), sort_keys=False))
        self.trained_with = dict(self._changes(registered, _saved(checkpoint, "env.yaml") or registered))
        """Where the run's params/env.yaml differs from the task, as after options of mjlab's `train`."""
        given = {tuple(key.split(".")): value for key, value in (overrides or {}).items()}
        for place, value in (self.trained_with | given).items():
            _assign(self.cfg, place, value)
        self.cfg.scene.num_envs = 1
        self.all_events = {name: event for name, event in self.cfg.events.items() if event is not None}
        if unknown := [each for each in events if each not in self.all_events]:
            raise UsageError(f"{name} has no event `{unknown[0]}`", hint=did_you_mean(unknown[0], self.all_events))
        self.turned_off = self._turn_off_noise()

    def _changes(self, registered: Mapping[str, Any], run: Mapping[str, Any]) -> Iterator[tuple[Place, Any]]:
        for key in _CONTROLLERS:
            for place, old, new in _differences(registered[key], run.get(key, registered[key]), (key,)):
                of_the_critic = key == "observations" and len(place) > 1 and place[1] not in self.groups
                if of_the_critic or (key == "sim" and place[-1] != "timestep"):
                    continue
                if place[-1] in ("terms", "actions", "func") or _holds_settings(old) or _holds_settings(new):
                    problem = f"{self.checkpoint} was trained with another `{'.'.join(place)}` than {self.name} has"
                    hint = "export from the task as it was trained; or, if the change is meant, remove params/env.yaml"
                    raise UsageError(problem, hint=hint)
                yield place, new

    def _turn_off_noise(self) -> dict[str, list[str]]:
        groups = [self.cfg.observations[name] for name in self.groups]
        terms = [(group, name, term) for group in groups for name, term in group.terms.items() if term is not None]
        off = {
            "noise": [name for _, name, term in terms if term.noise],
            "delay": [name for _, name, term in terms if term.delay_max_lag],
        }
        for group, _, term in terms:
            group.enable_corruption, term.delay_min_lag, term.delay_max_lag = False, 0, 0
        return off

    def environment(self, seed: int, every_event: bool = False) -> Any:
        from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg

        kept = {name: event for name, event in self.all_events.items() if every_event or name in self._events}
        usual = ManagerBasedRlEnvCfg(decimation=1, scene=self.cfg.scene).events
        self.cfg.events, self.cfg.curriculum, self.cfg.seed = usual | kept, {}, seed
        return ManagerBasedRlEnv(self.cfg, device="cpu")

    def steady_events(self) -> list[str]:
        """Those that draw no random number. It takes an environment of its own, since it runs them all."""
        env, steady = self.environment(0, every_event=True), []
        env.reset()
        for name in self.all_events:
            event, before = env.event_manager.get_term_cfg(name), _random_state()
            if event.mode != "interval":  # Those come at random times.
                event.func(env, torch.arange(1), **event.params)
                steady += [name] * (_random_state() == before)
        return steady


def _random_state() -> tuple[Any, ...]:
    numpy: Any = np.random.get_state()
    return torch.get_rng_state().tolist(), numpy[1].tolist(), numpy[2], random.getstate()


def _saved(checkpoint: str, name: str) -> dict[str, Any] | None:
    path = Path(checkpoint).parent / "params" / name
    return read_config(str(path)) if path.is_file() else None


def _differences(old: Any, new: Any, place: Place) -> Iterator[tuple[Place, Any, Any]]:
    """Settings are compared one by one. A mapping of the user's, such as a scale for each joint, differs as a whole."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        if place[-1] in ("terms", "actions") and list(old) != list(new):
            yield place, old, new
        elif place[-1] in ("scale", "offset", "clip", "joint_pos", "joint_vel") and place[-2] not in (
            "terms",
            "actions",
        ):
            yield from [(place, old, new)] * (old != new)
        else:
            for key in (key for key in old if key in new and key not in _NOT_THE_CONTROLLERS):
                yield from _differences(old[key], new[key], (*place, key))
    elif _holds_settings(old) and _holds_settings(new) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*place, str(index)))
    elif place[-1] == "func":  # It may have moved to another module.
        yield from [(place, old, new)] * (type(old) is type(new) is str and old.split(".")[-1] != new.split(".")[-1])
    elif old != new and not place[-1].endswith("_ids"):
        yield place, old, new


def _holds_settings(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, Mapping) for each in value)


def _assign(owner: Any, place: Place, value: Any) -> None:
    for depth, key in enumerate(place, 1):
        if isinstance(owner, list | tuple):
            members = {str(index): each for index, each in enumerate(owner)}
        else:
            members = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        if key not in members:
            raise UsageError(f"the task has no setting `{'.'.join(place[:depth])}`", hint=did_you_mean(key, members))
        owner = members[key]
    members[place[-1]] = value
