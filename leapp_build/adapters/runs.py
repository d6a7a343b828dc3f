"""What the adapters for reinforcement learning share: a run's settings, and the layers that its tensors show."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from leapp_build.adapters.base import Drafted, Source, Variable
from leapp_build.errors import Location, UsageError, missing_file_hint

Config = str | Mapping[str, Any]
"""The path of a YAML or JSON file, or the settings themselves."""

NOT_HELD = "the checkpoint does not hold it"


class _Loader(yaml.SafeLoader):
    """Isaac Lab and mjlab dump Python objects among their settings. Those are read as plain data."""

    def plain(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return tuple(items) if tag == "tuple" else items
        return node.value or tag.removeprefix("name:")


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.plain)


def plain_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def read_config(config: Config) -> dict[str, Any]:
    if not isinstance(config, str):
        return copy.deepcopy(dict(config))
    try:
        settings = plain_yaml(Path(config).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {config}: {error.strerror}", hint=missing_file_hint(config)) from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = Location(config, mark.line + 1 if mark else 0)
        raise UsageError(f"this is not valid YAML: {getattr(error, 'problem', error)}", where=where) from error
    if not isinstance(settings, dict):
        raise UsageError(f"{config} holds no settings", hint="name the YAML file that training was configured with")
    return settings


def find_config(source: Source, *keys: str) -> str | None:
    """`--config`, or the run's own file: beside the checkpoint or one folder up, with one of these keys."""
    if source.config:
        if read_config(source.config).keys().isdisjoint(keys):
            problem = f"{source.config} does not configure the run of {source.name}: it has no `{keys[0]}`"
            raise UsageError(problem, hint="name the agent's settings, such as params/agent.yaml")
        return source.config
    folder = Path(source.name).parent
    folders = [folder, *([folder.parent] if folder.name in ("nn", "checkpoints") else [])]
    places = (each / name for each in folders for name in ("params/agent.yaml", "agent.yaml", "config.yaml"))
    found = (place.as_posix() for place in places if place.is_file())
    return next((path for path in found if not read_config(path).keys().isdisjoint(keys)), None)


def pipeline_name(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_").lower() or "policy"


def linear_layers(tensors: Mapping[str, Any], prefix: str = "") -> list[tuple[int, int]]:
    """The input and output size of each, in the order saved."""
    weights = (tensor for name, tensor in tensors.items() if name.startswith(prefix) and name.endswith(".weight"))
    return [(weight.shape[1], weight.shape[0]) for weight in weights if weight.ndim == 2]


@dataclass(frozen=True)
class Recurrent:
    kind: str
    inputs: int
    size: int
    layers: int

    @staticmethod
    def under(tensors: Mapping[str, Any], prefix: str) -> Recurrent | None:
        if (first := tensors.get(f"{prefix}weight_ih_l0")) is None:
            return None
        size = tensors[f"{prefix}weight_hh_l0"].shape[1]
        layers = sum(name.startswith(f"{prefix}weight_hh_l") for name in tensors)
        return Recurrent("lstm" if first.shape[0] == 4 * size else "gru", first.shape[1], size, layers)


def zero_state(*memories: Recurrent | None) -> list[torch.Tensor]:
    shapes = (((each.layers, 1, each.size),) * (1 + (each.kind == "lstm")) for each in memories if each)
    return [torch.zeros(shape) for group in shapes for shape in group]


def reference(code: Any) -> str:
    return f"{code.__module__}:{code.__name__}"


def one_node(policy: type, args: Mapping[str, Any], inputs: Mapping[str, Any], state: Sequence[Any] = ()) -> Drafted:
    """`state` has an example of each value that the policy takes and returns after the rest."""
    names = ["hidden", "cell"] if len(state) <= 2 else [f"hidden_{index}" for index in range(len(state))]
    shapes = {name: {"shape": list(value.shape)} for name, value in zip(names, state, strict=False)}
    node: dict[str, Any] = {
        "module": reference(policy),
        "args": {**args, "checkpoint": Variable("checkpoint")},
        "inputs": inputs,
    }
    node |= ({"state": shapes} if shapes else {}) | {"outputs": ["action", *shapes]}
    return Drafted("policy", {"nodes": {"policy": node}}, variables={"checkpoint": args["checkpoint"]})
