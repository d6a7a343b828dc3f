"""A checkpoint of rl_games, run by the library's own player."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.base import Adapter, Drafted, Framework, Source, todo
from leapp_build.adapters.checkpoints.files import read_checkpoint
from leapp_build.adapters.checkpoints.fitting import load_tensors_into, unwrapped
from leapp_build.adapters.checkpoints.statistics import accounted_for
from leapp_build.adapters.runs import (
    NOT_HELD,
    Config,
    Recurrent,
    find_config,
    linear_layers,
    one_node,
    read_config,
    zero_state,
)
from leapp_build.errors import UsageError
from leapp_build.ir.recipe import Checkpoint

RL_GAMES = Framework("rl_games", "rl-games", (1, 6), (1, 6))

_PLAYERS = {"a2c_continuous": "PpoPlayerContinuous", "a2c_discrete": "PpoPlayerDiscrete", "sac": "SACPlayer"}
_SAC_PARTS = ("actor", "critic", "critic_target")


class RlGames(Adapter):
    def recognises(self, source: Source) -> bool:
        return any(
            name.startswith(("a2c_network.", "sac_network.actor.trunk.")) for name in _tensors(source.checkpoint)
        )

    def draft(self, source: Source) -> Drafted:
        RL_GAMES.require()
        tensors = _tensors(source.checkpoint)
        path = find_config(source, "params")
        args: dict[str, Any] = {"checkpoint": source.name, "config": path or _usual_config(source.name, tensors)}
        params = read_config(path)["params"] if path else {}
        shape = _observations(tensors, params)
        args["observations"] = shape or todo([1], f"the shape of one observation; {NOT_HELD}")
        clips = params.get("config", {}).get("clip_actions", True) or "sac_network.actor.trunk.0.weight" in tensors
        if clips and "clip_actions" not in params.get("env", {}) and not linear_layers(tensors, "a2c_network.logits"):
            args["action_bounds"] = todo([-1, 1], f"the low and high of the environment's action space; {NOT_HELD}")
        inputs = {"obs": {"shape": [1, *shape] if shape else todo([1, 1], "as under `observations`")}}
        state = zero_state(*(Recurrent.under(tensors, f"a2c_network.{each}rnn.rnn.") for each in ("", "a_", "c_")))
        return one_node(Policy, args, inputs, state)


class Policy(torch.nn.Module):
    """The player's deterministic `get_action`, inside the clipping that Isaac Lab's wrapper takes from `params.env`."""

    def __init__(
        self, checkpoint: str, config: Config, observations: Sequence[int], action_bounds: Sequence[Any] | None = None
    ) -> None:
        super().__init__()
        RL_GAMES.require()
        from gymnasium import spaces
        from rl_games.algos_torch import players

        tensors, params = _tensors(read_checkpoint(Checkpoint(checkpoint))), read_config(config).get("params", {})
        if (algorithm := params.get("algo", {}).get("name")) not in _PLAYERS:
            problem = f"`params.algo.name` is `{algorithm}`, for which rl_games has no player of its own"
            raise UsageError(problem, hint=f"the adapter takes {', '.join(_PLAYERS)}")
        limits = params.get("env") or {}
        self._observation_limit, self._action_limit = limits.get("clip_observations"), limits.get("clip_actions")
        if algorithm == "a2c_discrete":
            choices = [spaces.Discrete(size) for _, size in linear_layers(tensors, "a2c_network.logits")]
            actions = choices[0] if "a2c_network.logits.weight" in tensors else spaces.Tuple(choices)
            self._action_limit = None
        else:
            last = linear_layers(tensors, "sac_network.actor." if algorithm == "sac" else "a2c_network.mu.")
            if not last:
                raise UsageError(f"{checkpoint} was not trained with `{algorithm}`", hint="check `config`")
            size = last[-1][1] // 2 if algorithm == "sac" else last[-1][1]
            limit = np.inf if self._action_limit is None else float(self._action_limit)
            low, high = (np.full(size, each, np.float32) for each in action_bounds or (-limit, limit))
            if algorithm != "sac" and params["config"].get("clip_actions", True) and not np.isfinite(high - low).all():
                problem = (
                    "with `clip_actions`, rl_games scales actions to the environment's bounds, which are not given"
                )
                raise UsageError(problem, hint="add `action_bounds: [LOW, HIGH]` to `args`")
            actions = spaces.Box(low, high)
        described = {"observation_space": spaces.Box(-np.inf, np.inf, tuple(observations)), "action_space": actions}
        params["config"] |= {"env_name": "", "env_info": described, "device_name": "cpu", "player": {}}
        with accounted_for():  # SAC copies its critics into their targets.
            self._player = getattr(players, _PLAYERS[algorithm])(params)
        self._player.has_batch_dimension = True
        self.model = self._player.model
        load_tensors_into(self.model, tensors, f"the checkpoint {checkpoint}", "check `config` and `observations`")

    def forward(self, obs: torch.Tensor, *state: torch.Tensor) -> Any:
        self._player.states = list(state) or None
        action = self._player.get_action(_clipped(obs, self._observation_limit), is_deterministic=True)
        following, self._player.states = self._player.states, None
        return _clipped(action, self._action_limit), following


def _clipped(value: torch.Tensor, limit: float | None) -> torch.Tensor:
    return value if limit is None else value.clamp(-float(limit), float(limit))


def _tensors(content: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of the player's model. Older versions and SAC save its parts apart."""
    parts = {"model": "", "running_mean_std": "running_mean_std."} | {
        each: f"sac_network.{each}." for each in _SAC_PARTS
    }
    found = {parts[key]: content[key] for key in parts if isinstance(content.get(key), Mapping)}
    return {prefix + unwrapped(str(name)): tensor for prefix, part in found.items() for name, tensor in part.items()}


def _observations(tensors: Mapping[str, Any], params: Mapping[str, Any]) -> list[int] | None:
    if any(name.startswith("running_mean_std.running_mean_std.") for name in tensors):
        raise UsageError("the adapter for rl_games takes one observation tensor, and this policy takes a dict")
    if (mean := tensors.get("running_mean_std.running_mean")) is not None:
        return list(mean.shape)
    if any("cnn." in name for name in tensors):
        return None
    layers = linear_layers(tensors, "a2c_network.actor_mlp.") or linear_layers(tensors, "sac_network.actor.")
    memory = _memory(tensors)
    if memory and (
        not layers or params.get("network", {}).get("rnn", {}).get("before_mlp", _comes_first(memory, layers))
    ):
        return [memory.inputs]
    return [layers[0][0]] if layers else None


def _memory(tensors: Mapping[str, Any]) -> Recurrent | None:
    return Recurrent.under(tensors, "a2c_network.rnn.rnn.") or Recurrent.under(tensors, "a2c_network.a_rnn.rnn.")


def _comes_first(memory: Recurrent, layers: Sequence[tuple[int, int]]) -> bool:
    return layers[0][0] == memory.size


def _usual_config(path: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
    layers = linear_layers(tensors, "a2c_network.actor_mlp.")
    discrete = "a2c_network.logits.weight" in tensors
    if not layers or any("cnn." in name for name in tensors) or not (discrete or "a2c_network.mu.weight" in tensors):
        raise UsageError(f"{path} does not hold the settings of its network", hint="add `--config FILE.yaml`")
    default = {"name": "default"}
    continuous = {
        "mu_activation": todo("None", NOT_HELD),
        "sigma_activation": "None",
        "mu_init": default,
        "sigma_init": {"name": "const_initializer", "val": 0},
        "fixed_sigma": "a2c_network.sigma" in tensors,
    }
    network = {
        "name": "actor_critic",
        "separate": any(name.startswith("a2c_network.critic_mlp.") for name in tensors),
        "space": {"discrete": {}} if discrete else {"continuous": continuous},
        "mlp": {"units": [size for _, size in layers], "activation": todo("elu", NOT_HELD), "initializer": default},
    }
    if memory := _memory(tensors):
        network["rnn"] = {
            "name": memory.kind,
            "units": memory.size,
            "layers": memory.layers,
            "layer_norm": any("layer_norm." in name for name in tensors),
            "before_mlp": todo(_comes_first(memory, layers), "the layers' sizes suggest it"),
        }
    config = {
        "normalize_input": "running_mean_std.running_mean" in tensors,
        "normalize_value": "value_mean_std.running_mean" in tensors,
        "clip_actions": todo(True, NOT_HELD),
    }
    params = {
        "algo": {"name": "a2c_discrete" if discrete else "a2c_continuous"},
        "model": {"name": "discrete_a2c" if discrete else "continuous_a2c_logstd"},
        "env": {"clip_observations": todo(None, f"the wrapper's limit, if any; {NOT_HELD}")},
    }
    return {"params": params | {"network": network, "config": config}}
