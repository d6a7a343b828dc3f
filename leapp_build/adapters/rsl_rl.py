"""A checkpoint of rsl_rl, run by the installed version's own actor. The checkpoint may be another version's."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from leapp_build.adapters.base import Adapter, Drafted, Framework, Source, todo
from leapp_build.adapters.checkpoints.files import read_checkpoint
from leapp_build.adapters.checkpoints.fitting import load_tensors_into, unwrapped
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

RSL_RL = Framework("rsl_rl", "rsl-rl-lib", (2, 3), (6,))

_SECTIONS = ("student_state_dict", "actor_state_dict", "model_state_dict")
_OLD_NAMES = {
    r"(actor|student)\.": "mlp.",
    r"(actor|student)_obs_normalizer\.": "obs_normalizer.",
    r"memory_[as]\.": "rnn.",
    r"(actor|student)_cnns\.": "cnns.",
}
_NOISE = re.compile(r"(distribution\.)?(log_)?std(_param)?")
_NOT_THE_ACTOR = re.compile(r"critic|teacher|memory_[ct]\.")


class RslRl(Adapter):
    def recognises(self, source: Source) -> bool:
        content = source.checkpoint
        # Many a training loop saves a `model_state_dict`, but not with both an actor and this count.
        is_a_run = "iter" in content or any(key in content for key in _SECTIONS[:2]) or "infos" in content
        return is_a_run and bool(linear_layers(_actor_tensors(content), "mlp."))

    def draft(self, source: Source) -> Drafted:
        RSL_RL.require()
        tensors = _actor_tensors(source.checkpoint)
        path = find_config(source, "actor", "student", "policy")
        if path is None and any(name.startswith("cnns.") for name in tensors):
            raise UsageError(f"{source.name} does not hold its encoders' strides", hint="add `--config agent.yaml`")
        args: dict[str, Any] = {"checkpoint": source.name, "config": path or _usual_config(source.checkpoint)}
        first = {
            found[1]: each for name, each in tensors.items() if (found := re.fullmatch(r"cnns\.(.+)\.0\.weight", name))
        }
        images = {name: [1, weight.shape[1], 64, 64] for name, weight in first.items()}
        if images:
            args["images"] = {
                name: todo(shape[1:], f"channels, height, width; {NOT_HELD}") for name, shape in images.items()
            }
        inputs = {"obs": {"shape": todo([1, 1], NOT_HELD) if (size := _observations(tensors)) is None else [1, size]}}
        inputs |= {name: {"shape": todo(shape, "as under `images`")} for name, shape in images.items()}
        state = zero_state(Recurrent.under(tensors, "rnn.rnn."))
        return one_node(Policy, args, inputs, state)


class Policy(torch.nn.Module):
    """What `get_inference_policy` returns, and then the environment wrapper's `clip_actions`.

    `obs` is the actor's flat observation groups, joined in order. `images` gives the shape of each other group.
    """

    def __init__(self, checkpoint: str, config: Config, images: Mapping[str, Sequence[int]] | None = None) -> None:
        super().__init__()
        self._version = RSL_RL.require()[0]
        content = read_checkpoint(Checkpoint(checkpoint))
        tensors, settings = _actor_tensors(content), read_config(config)
        if not linear_layers(tensors, "mlp."):
            raise UsageError(f"{checkpoint} is not a checkpoint of rsl_rl", hint="name a model_N.pt of the run")
        role = "student" if "student_state_dict" in content else "actor"
        own = next((each for key in (role, "policy") if isinstance(each := settings.get(key), Mapping) and each), {})
        if "activation" not in own and not own.get("network_cfg"):
            raise UsageError(f"the settings for {checkpoint} have no `{role}.activation`", hint=f"add it: {NOT_HELD}")
        self.memory = Recurrent.under(tensors, "rnn.rnn.")
        self.clip_actions = settings.get("clip_actions")
        self.normalizer: torch.nn.Module = torch.nn.Identity()
        if self._version >= 4:
            self.actor, tensors = _model(tensors, own, images or {})
        else:
            self.actor, self.normalizer, tensors = _actor_critic(self._version, tensors, own)
        load_tensors_into(self, tensors, f"the checkpoint {checkpoint}", "check that `config` is this run's")

    def forward(self, obs: torch.Tensor, *, hidden: Any = None, cell: Any = None, **images: torch.Tensor) -> Any:
        memory = getattr(self.actor, "rnn" if self._version >= 4 else "memory_a", None)
        attribute = "hidden_states" if hasattr(memory, "hidden_states") else "hidden_state"
        if memory is not None:
            setattr(memory, attribute, hidden if cell is None else (hidden, cell))
        given = self.normalizer(obs) if self._version == 2 else {"obs": obs, **images}
        action = self.actor(given) if self._version >= 4 else self.actor.act_inference(given)
        if self.clip_actions is not None:
            action = action.clamp(-float(self.clip_actions), float(self.clip_actions))
        if memory is None:
            return action
        following = getattr(memory, attribute)
        setattr(memory, attribute, None)
        return action, following


def _actor_tensors(content: Any) -> dict[str, Any]:
    """Under the names that they have from version 4 on."""
    section: Any = next((content[key] for key in _SECTIONS if isinstance(content.get(key), Mapping)), {})
    tensors = {f"obs_normalizer.{name}": each for name, each in content.get("obs_norm_state_dict", {}).items()}
    for name, tensor in section.items():
        name = unwrapped(str(name))
        for old, new in _OLD_NAMES.items():
            name = re.sub(f"^{old}", new, name)
        if not _NOT_THE_ACTOR.match(name):
            tensors[name] = tensor
    return tensors


def _observations(tensors: Mapping[str, Any]) -> int | None:
    if (mean := tensors.get("obs_normalizer._mean")) is not None:
        return int(mean.shape[-1])
    if any(name.startswith("cnns.") for name in tensors):
        return None
    memory = Recurrent.under(tensors, "rnn.rnn.")
    return memory.inputs if memory else linear_layers(tensors, "mlp.")[0][0]


def _usual_config(content: Mapping[str, Any]) -> dict[str, Any]:
    tensors = _actor_tensors(content)
    own: dict[str, Any] = {"activation": todo("elu", NOT_HELD)}
    if "mlp.input_layer.weight" in tensors:
        raise UsageError("the checkpoint does not hold the settings of its network", hint="add `--config agent.yaml`")
    if "distribution.range_scale" in tensors:
        own["distribution_cfg"] = {"class_name": "SquashedGaussianDistribution"}
        half, middle = tensors["distribution.range_scale"], tensors["distribution.range_offset"]
        own["distribution_cfg"]["action_range"] = [(middle - half).tolist(), (middle + half).tolist()]
    elif not any(map(_NOISE.fullmatch, tensors)):
        question = "the policy has no `std`, so check its distribution; null is none"
        own["distribution_cfg"] = todo({"class_name": "HeteroscedasticGaussianDistribution"}, question)
    role = "student" if "student_state_dict" in content else "actor"
    return {role: own, "clip_actions": todo(None, f"the wrapper's limit, if any; {NOT_HELD}")}


def _model(tensors: dict[str, Any], own: Mapping[str, Any], images: Mapping[str, Sequence[int]]) -> tuple[Any, Any]:
    from rsl_rl.utils import resolve_callable
    from tensordict import TensorDict

    layers, memory = linear_layers(tensors, "mlp."), Recurrent.under(tensors, "rnn.rnn.")
    named = own.get("class_name") or ""
    usual = "CNNModel" if images else "RNNModel" if memory else "MLPModel"
    model = resolve_callable(usual if re.fullmatch(r"|(ActorCritic|StudentTeacher)(Recurrent)?", named) else named)
    given = {key: value for key, value in own.items() if value is not None and key != "class_name"}
    given |= {"hidden_dims": [size for _, size in layers[:-1]], "obs_normalization": "obs_normalizer._mean" in tensors}
    if memory:
        given |= {"rnn_type": memory.kind, "rnn_hidden_dim": memory.size, "rnn_num_layers": memory.layers}
    taken = inspect.signature(model).parameters
    if any(map(_NOISE.fullmatch, tensors)) and _is_gaussian(given.get("distribution_cfg")):
        # Its mean is the network's output, and each version names its deviation in another way.
        tensors = {name: tensor for name, tensor in tensors.items() if not _NOISE.fullmatch(name)}
        given = {key: value for key, value in given.items() if key not in ("distribution_cfg", "stochastic")}
    elif given.get("state_dependent_std") and "distribution_cfg" in taken:
        given.setdefault("distribution_cfg", {"class_name": "HeteroscedasticGaussianDistribution"})
    if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        given = {key: value for key, value in given.items() if key in taken}

    def build(observations: int, actions: int) -> Any:
        shapes = {"obs": [observations], **images}
        obs = TensorDict({name: torch.zeros(1, *shape) for name, shape in shapes.items()}, batch_size=[1])
        return model(obs, {"actor": list(shapes)}, "actor", actions, **read_config(given))

    # An encoder adds to the first layer, and some distributions take several numbers for each action.
    probe = linear_layers(
        build(1, 1 if "distribution.range_scale" not in tensors else layers[-1][1] // 2).state_dict(), "mlp."
    )
    actions = layers[-1][1] // (probe[-1][1] if "distribution.range_scale" not in tensors else 2)
    actor = build(_observations(tensors) or max(1, layers[0][0] - probe[0][0] + 1), actions)
    return actor, {f"actor.{name}": tensor for name, tensor in tensors.items()}


def _is_gaussian(distribution: Mapping[str, Any] | None) -> bool:
    return (
        re.split("[.:]", (distribution or {}).get("class_name", "GaussianDistribution"))[-1] == "GaussianDistribution"
    )


def _actor_critic(version: int, tensors: dict[str, Any], own: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Versions 2 and 3 have one module for the actor and the critic, and 2 keeps the normaliser in its runner."""
    from rsl_rl import modules

    layers, memory = linear_layers(tensors, "mlp."), Recurrent.under(tensors, "rnn.rnn.")
    size, normalised = _observations(tensors), "obs_normalizer._mean" in tensors
    usual = re.fullmatch(r"|(ActorCritic|StudentTeacher)(Recurrent)?|(MLP|RNN)Model", own.get("class_name") or "")
    if size is None or not usual or not _is_gaussian(own.get("distribution_cfg")):
        problem = f"with rsl_rl {version}, the adapter takes only the library's own MLP and recurrent Gaussian policies"
        raise UsageError(problem, hint="install a newer rsl-rl-lib, or run `leapp init module:Class --weights FILE`")
    given = {
        "actor_hidden_dims": [each for _, each in layers[:-1]],
        "critic_hidden_dims": [1],
        "activation": own["activation"],
    }
    if memory:
        given |= {"rnn_type": memory.kind, "rnn_hidden_dim": memory.size, "rnn_num_layers": memory.layers}
    model = modules.ActorCriticRecurrent if memory else modules.ActorCritic
    names = {"mlp.": "actor.actor.", "rnn.": "actor.memory_a.", "obs_normalizer.": "actor.actor_obs_normalizer."}
    normalizer = torch.nn.Identity()
    if version == 2:
        actor, names["obs_normalizer."] = model(size, 1, layers[-1][1], **given), "normalizer."
        normalizer = modules.EmpiricalNormalization(size) if normalised else normalizer
    else:
        twice = {"state_dependent_std": True} if own.get("state_dependent_std") else {}
        obs, groups = {"obs": torch.zeros(1, size)}, {"policy": ["obs"], "critic": ["obs"]}
        actor = model(
            obs, groups, layers[-1][1] // (1 + len(twice)), actor_obs_normalization=normalised, **given, **twice
        )
    for name in ("critic", "memory_c", "std"):
        if hasattr(actor, name):
            delattr(actor, name)
    kept = {name.partition("."): tensor for name, tensor in tensors.items() if not _NOISE.fullmatch(name)}
    return actor, normalizer, {names.get(top + dot, top + dot) + rest: each for (top, dot, rest), each in kept.items()}
