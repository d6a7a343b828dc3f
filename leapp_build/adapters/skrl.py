"""A checkpoint of a skrl agent, run by the model and preprocessor that the library's runner makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.base import Adapter, Drafted, Framework, Source, todo
from leapp_build.adapters.checkpoints.files import read_checkpoint
from leapp_build.adapters.checkpoints.fitting import load_tensors_into, unwrapped
from leapp_build.adapters.runs import (
    NOT_HELD,
    Config,
    find_config,
    linear_layers,
    one_node,
    read_config,
)
from leapp_build.errors import UsageError
from leapp_build.ir.recipe import Checkpoint

SKRL = Framework("skrl", "skrl", (1, 4), (2,))

_COMPANIONS = {"value", "critic", "critic_1", "target_q_network", "observation_preprocessor", "state_preprocessor"}


class Skrl(Adapter):
    def recognises(self, source: Source) -> bool:
        content = source.checkpoint
        return isinstance(content.get(_role(content)), Mapping) and not _COMPANIONS.isdisjoint(content)

    def draft(self, source: Source) -> Drafted:
        version, content = SKRL.require()[0], source.checkpoint
        tensors, path = _tensors(content), find_config(source, "models")
        args: dict[str, Any] = {
            "checkpoint": source.name,
            "config": path or _usual_config(source.name, content, version),
        }
        if (key := _preprocessor(content)) is not None and "running_mean" in content[key]:
            size = content[key]["running_mean"].numel()
        else:
            size = linear_layers(tensors)[0][0]
        flat = all(tensor.ndim <= 2 for tensor in tensors.values())
        args["observations"] = [size] if flat else todo([size], f"the shape of one observation; {NOT_HELD}")
        own = read_config(path)["models"].get(_role(content), {}) if path else {"clip_mean_actions": True}
        if _clips(own):
            args["action_bounds"] = todo([-1, 1], f"the low and high of the action space, if it clips; {NOT_HELD}")
        inputs = {"obs": {"shape": [1, size] if flat else todo([1, size], "one observation, flattened")}}
        return one_node(Policy, args, inputs)


class Policy(torch.nn.Module):
    """The action that the library's trainers evaluate with: the mean. Of discrete actions, it takes the likeliest."""

    def __init__(
        self, checkpoint: str, config: Config, observations: Sequence[int], action_bounds: Sequence[Any] | None = None
    ) -> None:
        super().__init__()
        SKRL.require()
        from gymnasium import spaces

        content, settings = read_checkpoint(Checkpoint(checkpoint)), read_config(config)
        self._role, title = _role(content), f"the checkpoint {checkpoint}"
        if self._role not in content or self._role not in settings.get("models", {}):
            raise UsageError(
                f"{checkpoint} and its `config` do not both have a `{self._role}`", hint="name an agent's file"
            )
        tensors, own = _tensors(content), settings["models"][self._role]
        kind = own.get("class", "").lower()
        if kind.startswith("multicategorical"):
            raise UsageError("the adapter for skrl does not take multi-discrete actions")
        if _clips(own) and action_bounds is None:
            raise UsageError("this policy clips to the action space", hint="add `action_bounds: [LOW, HIGH]` to `args`")
        size = linear_layers(_without_value(tensors))[-1][1]
        self._discrete = kind.startswith("categorical") or self._role == "q_network"
        low, high = (np.full(size, each, np.float32) for each in action_bounds or (-np.inf, np.inf))
        observed = spaces.Box(-np.inf, np.inf, tuple(observations))
        runner = _runner(
            settings, self._role, observed, spaces.Discrete(size) if self._discrete else spaces.Box(low, high)
        )
        self.policy = runner._models["agent"][self._role]
        if not isinstance(config, str):
            tensors = _in_order(tensors, self.policy.state_dict())
        load_tensors_into(self.policy, tensors, title, "check `config` and `observations`")

        agent, key = runner._process_cfg(settings.get("agent", {})), _preprocessor(content)
        named = next((each for each in ("observation_preprocessor", "state_preprocessor") if each in agent), "")
        if (agent.get(named) is None) != (key is None) and (
            named != "observation_preprocessor" or key != "state_preprocessor"
        ):
            raise UsageError(f"of {checkpoint} and its `config`, only one has a preprocessor", hint="check `config`")
        self.preprocessor: torch.nn.Module = torch.nn.Identity()
        if key is not None and agent.get(named) is not None:
            given = (agent.get(f"{named}_kwargs") or {}) | {"size": observed, "device": "cpu"}
            self.preprocessor = agent[named](**given)
            load_tensors_into(self.preprocessor, content[key], title, "check `observations`")

    def forward(self, obs: torch.Tensor) -> Any:
        obs = self.preprocessor(obs)
        given = {"observations": obs, "states": obs}  # Version 1 calls the observations states.
        if self._discrete:
            return self.policy.compute(given, self._role)[0].argmax(dim=-1, keepdim=True)
        action, *_, outputs = self.policy.act(given, role=self._role)
        return outputs.get("mean_actions", action)


def _runner(settings: dict[str, Any], role: str, observations: Any, actions: Any) -> Any:
    from skrl.utils.runner.torch import Runner

    if settings["models"].get("separate", True):
        settings["models"] = {"separate": True, role: settings["models"][role]}
    spaces = {"observation_space": observations, "state_space": observations, "action_space": actions}
    without_training = dict.fromkeys(("_generate_agent", "_generate_trainer"), lambda *_: None)
    given = read_config(settings) | {"seed": 0}
    return type("ModelsOnly", (Runner,), without_training)(SimpleNamespace(device="cpu", **spaces), given)


def _role(content: Mapping[str, Any]) -> str:
    return "q_network" if "q_network" in content else "policy"


def _tensors(content: Mapping[str, Any]) -> dict[str, Any]:
    return {unwrapped(str(name)): tensor for name, tensor in content[_role(content)].items()}


def _without_value(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A shared model also has the value's head."""
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("value")}


def _preprocessor(content: Mapping[str, Any]) -> str | None:
    return next((key for key in ("observation_preprocessor", "state_preprocessor") if content.get(key)), None)


def _clips(model: Mapping[str, Any]) -> bool:
    """A Gaussian model's `clip_actions` limits only the actions that it samples."""
    return bool(model.get("clip_actions" if "deterministic" in model.get("class", "").lower() else "clip_mean_actions"))


def _in_order(tensors: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A model that was written by hand names the same layers in its own way."""
    given = _without_value(tensors)
    fits = [each.shape for each in given.values()] == [each.shape for each in own.values()]
    return dict(zip(own, given.values(), strict=True)) if fits and tensors.keys() != own.keys() else tensors


def _usual_config(path: str, content: Mapping[str, Any], version: int) -> dict[str, Any]:
    tensors, role = _without_value(_tensors(content)), _role(content)
    layers, noise = linear_layers(tensors), [name for name in tensors if "log_std" in name]
    chained = all(before[1] == after[0] for before, after in pairwise(layers))
    if not layers or not chained or len(tensors) != 2 * len(layers) + len(noise):
        hint = f"add `--config FILE.yaml`; or, for a model of your own, run `leapp init module:Class --weights {path}`"
        raise UsageError(f"{path} does not hold the structure of its model", hint=hint)
    network = {"name": "net", "input": "STATES" if version == 1 else "OBSERVATIONS"}
    network |= {"layers": [size for _, size in layers[:-1]], "activations": todo("elu", NOT_HELD)}  # type: ignore[dict-item]
    model: dict[str, Any] = {"network": [network], "output": todo("ACTIONS", f"or `tanh(ACTIONS)`; {NOT_HELD}")}
    if noise:
        model = {"class": "GaussianMixin", **model} | (
            {"clip_mean_actions": todo(False, NOT_HELD)} if version > 1 else {}
        )
    elif role == "q_network":
        model = {"class": "DeterministicMixin", **model}
    else:
        kind = todo("CategoricalMixin" if "value" in content else "DeterministicMixin", NOT_HELD)
        model = {"class": kind, **model} | ({} if "value" in content else {"clip_actions": todo(False, NOT_HELD)})
    agent: dict[str, Any] = {"class": "PPO"}
    if key := _preprocessor(content):
        agent[key] = "RunningStandardScaler"
        agent[f"{key}_kwargs"] = {"clip_threshold": todo(5.0, NOT_HELD), "epsilon": todo(1e-8, NOT_HELD)}
    return {"models": {"separate": True, role: model}, "agent": agent}
