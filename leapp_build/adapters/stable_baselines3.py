"""A model that Stable-Baselines3 saved, run by its policy's own `predict`."""

from __future__ import annotations

import base64
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from leapp_build.adapters.base import Adapter, Drafted, Framework, Source, todo
from leapp_build.adapters.checkpoints.files import read_checkpoint
from leapp_build.adapters.checkpoints.fitting import load_tensors_into
from leapp_build.adapters.checkpoints.statistics import accounted_for
from leapp_build.adapters.runs import one_node
from leapp_build.errors import UsageError, missing_file_hint
from leapp_build.ir.file_kinds import FileKind, file_kind
from leapp_build.ir.recipe import Checkpoint

STABLE_BASELINES3 = Framework("stable_baselines3", "stable-baselines3", (2, 0), (2,))

_PLAIN = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer))"
    r"|numpy\.random\.(_pickle\.__\w+_ctor|_pcg64\.PCG64|bit_generator\.(__pyx_unpickle_)?SeedSequence)"
    r"|collections\.OrderedDict"
)
_LIBRARIES = re.compile(r"(stable_baselines3|sb3_contrib|gymnasium\.spaces|torch\.nn\.modules|torch\.optim)(\.\w+)*")
_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde")


class StableBaselines3(Adapter):
    def recognises(self, source: Source) -> bool:
        return source.kind is FileKind.STABLE_BASELINES

    def draft(self, source: Source) -> Drafted:
        STABLE_BASELINES3.require()
        args: dict[str, Any] = {"checkpoint": source.name}
        found = source.config or _normaliser_of(Path(source.name))
        if found or (normalised := _was_normalised(_settings(source.name))):
            args["vec_normalize"] = found or todo(None, "the file from `VecNormalize.save`, which training used")
        elif normalised is None:
            args["vec_normalize"] = todo(False, "the file from `VecNormalize.save`, if training used one")
        try:
            policy = Policy(source.name, found or False)
        except _UntrustedError as error:
            if not source.trusted:
                raise UsageError(
                    *(each.message for each in error.diagnostics), hint="if you trust it, add --trust"
                ) from error
            policy, args["weights_only"] = Policy(source.name, found or False, weights_only=False), False
        space = policy.normalizer.observation_space if policy.normalizer else policy.policy.observation_space
        spaces = space.spaces if isinstance(getattr(space, "spaces", None), dict) else {"obs": space}
        inputs = {_port(key): _declared(each) for key, each in spaces.items()}
        shape = getattr(policy.policy, "lstm_hidden_state_shape", None)
        return one_node(Policy, args, inputs, [np.zeros(shape)] * 2 if shape else [])


class Policy(torch.nn.Module):
    """`VecNormalize.normalize_obs` and the deterministic `predict`, which clips or scales to the action space."""

    def __init__(
        self, checkpoint: str, vec_normalize: str | Literal[False] | None = None, weights_only: bool = True
    ) -> None:
        super().__init__()
        STABLE_BASELINES3.require()
        if (kind := file_kind(_existing(checkpoint))) is not FileKind.STABLE_BASELINES:
            raise UsageError(f"{checkpoint} is {kind.value}", hint="name the .zip file from `model.save`")
        saved, data = _settings(checkpoint), {}
        if vec_normalize is None and _was_normalised(saved):
            hint = (
                "name the file from its `save` in `args.vec_normalize`, or give `false` if it left observations alone"
            )
            raise UsageError(f"{checkpoint} was trained inside a `VecNormalize`, and does not hold it", hint=hint)
        for key in filter(saved.__contains__, _NEEDED):
            text = saved[key].get(":serialized:") if isinstance(saved[key], dict) else None
            data[key] = _unpickled(base64.b64decode(text), checkpoint, weights_only) if text else saved[key]
        given = ({"use_sde": True} if data.get("use_sde") else {}) | data["policy_kwargs"]
        with accounted_for():  # It copies its critics into their targets.
            self.policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **given)
        tensors = read_checkpoint(Checkpoint(checkpoint, weights_only=weights_only))
        load_tensors_into(self.policy, tensors, f"the policy in {checkpoint}", "install the version that saved it")
        self.normalizer = vec_normalize and _unpickled(
            _existing(vec_normalize).read_bytes(), vec_normalize, weights_only
        )
        if self.normalizer and not hasattr(type(self.normalizer), "normalize_obs"):
            raise UsageError(f"{vec_normalize} is not from `VecNormalize.save`")
        if self.normalizer:
            # Without an environment to pass them on to, looking up a missing attribute would never end.
            self.normalizer.class_attributes = {}
        keys = getattr(self.policy.observation_space, "spaces", None)
        self._keys = {_port(key): key for key in keys} if isinstance(keys, dict) else None

    def forward(self, *, hidden: np.ndarray | None = None, cell: np.ndarray | None = None, **ports: np.ndarray) -> Any:
        obs = {key: ports[port] for port, key in self._keys.items()} if self._keys else ports["obs"]
        obs = self.normalizer.normalize_obs(obs) if self.normalizer else obs
        return self.policy.predict(obs, None if hidden is None else (hidden, cell), deterministic=True)


def _settings(checkpoint: str) -> Any:
    with zipfile.ZipFile(checkpoint) as archive:
        return json.loads(archive.read("data"))


def _was_normalised(settings: Any) -> bool | None:
    """The raw observation is kept only then, except by an off-policy algorithm, of which it tells nothing."""
    if settings.get("_last_original_obs") is None:
        return False
    return None if "buffer_size" in settings else True


class _UntrustedError(UsageError):
    pass


def _unpickled(content: bytes, file: str, weights_only: bool) -> Any:
    """The library pickles its spaces and classes. Those are all that may be made, unless the user trusts the file."""
    from gymnasium import Space
    from stable_baselines3.common.running_mean_std import RunningMeanStd
    from stable_baselines3.common.vec_env import VecNormalize

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            module = re.sub(r"^gym\.spaces", "gymnasium.spaces", module)
            if not weights_only or _PLAIN.fullmatch(f"{module}.{name}"):
                return super().find_class(module, name)
            found = super().find_class(module, name) if _LIBRARIES.fullmatch(module) and "." not in name else None
            harmless = (Space, torch.nn.Module, torch.optim.Optimizer, VecNormalize, RunningMeanStd)
            if isinstance(found, type) and issubclass(found, harmless):
                return found
            problem = f"{file} holds Python objects ({module}.{name}), and loading those can run any code"
            raise _UntrustedError(problem, hint="if you trust the file, add `weights_only: false` to `args`")

    try:
        return Unpickler(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise UsageError(f"{file} is not a whole pickle: {error}") from error


def _existing(path: str) -> Path:
    if not Path(path).is_file():
        raise UsageError(f"{path} does not exist", hint=missing_file_hint(path))
    return Path(path)


def _normaliser_of(model: Path) -> str | None:
    """Where `CheckpointCallback`, Isaac Lab and RL Zoo put it."""
    by_step = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", model.stem)
    names = (
        [f"{by_step}.pkl"]
        if by_step != model.stem
        else [f"{model.stem}_vecnormalize.pkl", f"{model.stem}/vecnormalize.pkl"]
    )
    if len(list(model.parent.glob("*.zip"))) == 1:
        names += ["vecnormalize.pkl", "vec_normalize.pkl"]
    return next((path.as_posix() for name in names if (path := model.parent / name).is_file()), None)


def _port(key: str) -> str:
    return re.sub(r"\W", "_", key)


def _declared(space: Any) -> dict[str, Any]:
    dtype = "float32" if space.dtype.kind == "f" else space.dtype.name
    port: dict[str, Any] = {"shape": [1, *space.shape]} | ({} if dtype == "float32" else {"dtype": dtype})
    if (choices := getattr(space, "nvec", getattr(space, "n", None))) is not None and dtype == "int64":
        port["range"] = [0, int(np.min(choices)) - 1]
    return port
