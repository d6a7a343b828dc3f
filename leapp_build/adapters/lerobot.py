"""A LeRobot policy folder, run by its own processors and `select_action`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.base import Adapter, Commented, Drafted, Framework, Source, todo
from leapp_build.adapters.checkpoints.statistics import accounted_for
from leapp_build.adapters.runs import one_node
from leapp_build.errors import Diagnostic, UsageError, listed

LEROBOT = Framework("lerobot", "lerobot", (0, 6), (0, 7))

_PLACES = (".", "pretrained_model", "checkpoints/last/pretrained_model")
_LANGUAGE = {
    "language_tokens": "observation.language.tokens",
    "language_mask": "observation.language.attention_mask",
}
_ON_A_CPU = {"device": "cpu", "pretrained_backbone_weights": None, "load_vlm_weights": False}
"""The folder has every weight, so none need be downloaded first."""


class LeRobot(Adapter):
    def recognises(self, source: Source) -> bool:
        return _policy_folder(Path(source.name)) is not None

    def draft(self, source: Source) -> Drafted:
        folder = Path(str(_policy_folder(Path(source.name))))
        parts, notes = _Parts(folder.as_posix()), []
        args: dict[str, Any] = {"checkpoint": folder.as_posix()}
        if lacking := parts.without_statistics():
            args["unnormalised"] = todo(lacking, "the folder has no statistics for these, so they pass as they are")
            problem = f"{folder} has no statistics for {listed(lacking)}, so LeRobot does not normalise them"
            notes.append(Diagnostic(problem, hint="check that it was trained so", level="warning"))
        inputs = {}
        for key, feature in parts.config.input_features.items():
            if ".empty_camera_" in key:  # The policy fills these in itself.
                continue
            port: Any = {"shape": list(feature.shape)}
            if feature.type.name == "VISUAL":
                channels, *size = feature.shape
                port = {"shape": [*size, channels], "dtype": "uint8"}
                if any("image" in each for each in parts.robots_keys) and key not in parts.robots_keys:
                    port = todo(port, "no camera is renamed to this one; remove it if training had no such camera")
            inputs[_port(parts.robots_keys.get(key, key))] = port
        if tokenizer := parts.tokenizer:
            shape, last = [tokenizer.max_length], len(tokenizer.input_tokenizer) - 1
            inputs["language_tokens"] = {"shape": shape, "dtype": "int64", "range": [0, last]}
            inputs["language_mask"] = Commented({"shape": shape, "dtype": "bool"}, "false where the task is padded")
        return replace(one_node(Policy, args, inputs), notes=tuple(notes))


class Policy(torch.nn.Module):
    """What `predict_action` does with one frame of a robot, in float32, and with token ids in place of the task."""

    def __init__(self, checkpoint: str, unnormalised: Sequence[str] = ()) -> None:
        super().__init__()
        parts = _Parts(checkpoint)
        from lerobot.policies.factory import get_policy_class

        if lacking := [key for key in parts.without_statistics() if key not in unnormalised]:
            problem = f"{checkpoint} has no statistics for {listed(lacking)}, so LeRobot would not normalise them"
            raise UsageError(problem, hint="if it was trained so, list them under `args.unnormalised`")
        if getattr(parts.config, "compile_model", False):
            torch.compiler.set_stance("force_eager")
        with accounted_for():
            policy = get_policy_class(parts.config.type).from_pretrained(checkpoint, config=parts.config, strict=True)
        self.policy, self._before, self._after = policy.float(), parts.before, parts.after
        self._before.steps = [step for step in self._before.steps if step is not parts.tokenizer]
        keys = (parts.robots_keys.get(key, key) for key in parts.config.input_features)
        self._keys = {_port(key): key for key in keys} | (_LANGUAGE if parts.tokenizer else {})

    def forward(self, **ports: np.ndarray) -> Any:
        from lerobot.policies.utils import prepare_observation_for_inference

        if unknown := ports.keys() - self._keys.keys():
            raise UsageError(f"the policy has no input `{min(unknown)}`", hint=f"it takes {listed(self._keys)}")
        frame = {self._keys[name]: value for name, value in ports.items()}
        frame = prepare_observation_for_inference(frame, torch.device("cpu"))
        return self._after(self.policy.select_action(self._before(frame)))


class _Parts:
    """All of the folder but its weights."""

    def __init__(self, folder: str) -> None:
        if _policy_folder(Path(folder)) != Path(folder):  # The library would look the name up on its hub.
            raise UsageError(f"{folder} is not a LeRobot policy", hint="name the folder that has its config.json")
        if not Path(folder, "policy_preprocessor.json").is_file():
            hint = f"convert it: `python -m lerobot.processor.migrate_policy_normalization --pretrained-path {folder}`"
            raise UsageError(f"{folder} has no policy_preprocessor.json, as before LeRobot 0.4", hint=hint)
        LEROBOT.require()
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import make_pre_post_processors
        from lerobot.processor import RenameObservationsProcessorStep, TokenizerProcessorStep

        self.config = PreTrainedConfig.from_pretrained(folder)
        vars(self.config).update({name: value for name, value in _ON_A_CPU.items() if hasattr(self.config, name)})
        on_cpu = {"device_processor": {"device": "cpu"}}
        with accounted_for():  # The files hold statistics of every column of the dataset.
            self.before, self.after = make_pre_post_processors(self.config, folder, preprocessor_overrides=on_cpu)
        self.tokenizer = next((step for step in self.before.steps if isinstance(step, TokenizerProcessorStep)), None)
        renames = (step.rename_map for step in self.before.steps if isinstance(step, RenameObservationsProcessorStep))
        self.robots_keys = {new: old for each in renames for old, new in each.items()}

    def without_statistics(self) -> list[str]:
        """The features that should be normalised, and that the library passes on without a word."""
        sides = ((self.before, self.config.input_features), (self.after, self.config.output_features))
        return [
            key
            for processor, features in sides
            for step in processor.steps
            for key, feature in features.items()
            if getattr(step, "norm_map", {}).get(feature.type, "IDENTITY") != "IDENTITY" and key not in step.stats
        ]


def _policy_folder(named: Path) -> Path | None:
    """The folder itself, or the policy of a checkpoint or of a training run."""
    for folder in (named / place for place in _PLACES):
        with suppress(OSError, ValueError):
            config = json.loads((folder / "config.json").read_bytes())
            if isinstance(config, dict) and {"type", "input_features"} <= config.keys():
                return folder
    return None


def _port(key: str) -> str:
    return re.sub(r"\W", "_", key.removeprefix("observation."))
