"""Loads a declared node's checkpoint, and says which `key` or `prefix` would fit one that does not."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.checkpoints.files import read_checkpoint, sections
from leapp_build.adapters.checkpoints.statistics import NORMALISER, accounted_for
from leapp_build.errors import Diagnostic, Location, TraceError, did_you_mean, listed
from leapp_build.ir.recipe import Checkpoint
from leapp_build.signatures import signature_of

Tensors = Mapping[str, torch.Tensor]

_UNEXPECTED = "not in the module"
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|module)\.")
"""What `torch.compile` and `DistributedDataParallel` put into names."""


def load_checkpoint(module: Any, checkpoint: Checkpoint, subject: str) -> None:
    """Every tensor of the module must come from the file."""
    title = f"the checkpoint {checkpoint.path} of {subject}"
    if not isinstance(module, torch.nn.Module):
        problem = f"{title} has nowhere to go: `{type(module).__name__}` is not a module"
        raise TraceError(problem, where=checkpoint.where, hint="let `module` give a torch.nn.Module")
    content = read_checkpoint(checkpoint, title)
    own = module.state_dict()
    chosen = _select(content, checkpoint.key)
    if chosen is None:
        keys = [key for key, _ in sections(content) if key]
        hint = _suggestion(content, own, checkpoint) or did_you_mean(checkpoint.key or "", keys)
        raise TraceError(f"{title} has no tensors under the key `{checkpoint.key}`", where=checkpoint.where, hint=hint)
    if misfit := _load(module, _strip(chosen, checkpoint.prefix or "")):
        hint = _suggestion(content, own, checkpoint) or (
            "check that `args` builds the architecture that was trained"
            + (", normaliser included" if any(map(NORMALISER.search, misfit.get(_UNEXPECTED, ()))) else "")
        )
        raise _mismatch(title, misfit, hint, checkpoint.where)


def load_tensors_into(module: torch.nn.Module, tensors: Tensors, title: str, hint: str) -> None:
    """The same for tensors that an adapter has picked from the checkpoint, for a library that knows which it needs."""
    with accounted_for():
        misfit = _load(module, tensors)
    if misfit:
        raise _mismatch(title, misfit, hint, None)


def _mismatch(title: str, misfit: Mapping[str, list[str]], hint: str, where: Location | None) -> TraceError:
    details = "\n".join(f"{label}: {listed(names)}" for label, names in misfit.items())
    return TraceError(Diagnostic(f"{title} does not fit its module", where, hint, details=details))


def _load(module: torch.nn.Module, tensors: Tensors) -> dict[str, list[str]]:
    """The names that do not fit, by what is wrong with them."""
    own = module.state_dict()
    given = _as_named_in(own, tensors)
    misshapen = [
        f"{name} is {list(tensor.shape)} in the file and {list(own[name].shape)} in the module"
        for name, tensor in given.items()
        if _is_dense(tensor) and _is_dense(own.get(name)) and tensor.shape != own[name].shape
    ]
    missing, unexpected = [name for name in own if name not in given], [name for name in given if name not in own]
    try:
        # Load hooks may rename keys or resize buffers, so the module has the last word.
        lenient = "strict" in signature_of(module.load_state_dict).parameters
        outcome = module.load_state_dict(given, strict=False) if lenient else module.load_state_dict(given)
    except RuntimeError:
        if not misshapen:
            raise
    else:
        # An override of `load_state_dict` may return anything.
        missing, unexpected = getattr(outcome, "missing_keys", missing), getattr(outcome, "unexpected_keys", unexpected)
        misshapen = []
    loaded = {_identity(own[name]) for name in given if _is_dense(own.get(name))}
    missing = [name for name in missing if not _is_dense(own.get(name)) or _identity(own[name]) not in loaded]
    lists = {"missing from the file": missing, _UNEXPECTED: unexpected, "another shape": misshapen}
    return {label: names for label, names in lists.items() if names}


def _select(content: Any, key: str | None) -> Mapping[Any, Any] | None:
    return next((section for name, section in sections(content) if name == (key or "")), None if key else {})


def _strip(tensors: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    names = {str(name): _as_tensor(tensor) for name, tensor in tensors.items()}
    if not any(name.startswith(prefix) for name in names):
        bare = {unwrapped(name): tensor for name, tensor in names.items()}
        names = bare if len(bare) == len(names) else names
    if prefix and any(name.startswith(prefix + ".") for name in names):
        prefix += "."
    return {name.removeprefix(prefix): tensor for name, tensor in names.items() if name.startswith(prefix)}


def _as_tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value


def unwrapped(name: str) -> str:
    return _WRAPPER.sub("", name)


def _as_named_in(own: Tensors, given: Mapping[str, Any]) -> dict[str, Any]:
    """Either side may have been compiled or distributed. A name that could mean two tensors stays as it is."""
    lacking, spare = [name for name in own if name not in given], [name for name in given if name not in own]
    counts = Counter(map(unwrapped, [*lacking, *spare]))
    homes = {unwrapped(name): name for name in lacking if counts[unwrapped(name)] == 2}
    renamed = {name: homes.get(unwrapped(name), name) for name in spare}
    return {renamed.get(name, name): tensor for name, tensor in given.items()}


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)


def _identity(tensor: torch.Tensor) -> tuple[int, torch.Size]:
    """Tied weights share it, and a file may hold just one of them."""
    return tensor.data_ptr(), tensor.shape


def find_weights(module: torch.nn.Module, path: str) -> dict[str, str]:
    """The `key` and `prefix` to load this file with, where just one choice fits the whole module."""
    own = module.state_dict()
    fits = _fits(read_checkpoint(Checkpoint(path)), own)
    whole = [place for place, count in fits.items() if count == len(own)]
    if len(whole) != 1:
        return {}
    return {name: value for name, value in zip(("key", "prefix"), whole[0], strict=True) if value}


def _fits(content: Any, own: Tensors) -> Counter[tuple[str, str]]:
    """How many of the module's tensors lie under each `key` and `prefix`, with their shapes."""
    fits: Counter[tuple[str, str]] = Counter()
    shapes = {unwrapped(name): tuple(tensor.shape) for name, tensor in own.items() if _is_dense(tensor)}
    for key, section in sections(content):
        for name, tensor in section.items():
            parts = unwrapped(str(name)).split(".")
            for cut in range(len(parts)):
                is_array = _is_dense(tensor) or isinstance(tensor, np.ndarray)
                if is_array and shapes.get(".".join(parts[cut:])) == tuple(tensor.shape):
                    fits[key, "".join(f"{part}." for part in parts[:cut])] += 1
    return fits


def _suggestion(content: Any, own: Tensors, checkpoint: Checkpoint) -> str:
    fits = _fits(content, own)
    current = (checkpoint.key or "", (checkpoint.prefix or "").removesuffix(".") + "." * bool(checkpoint.prefix))
    best = max(fits.values(), default=0)
    if best <= fits[current]:
        return _outer_prefix(content, own) if not best else ""
    choices = [
        ", ".join(
            f"{name}: {value}"
            for name, value in zip(("path", "key", "prefix"), (checkpoint.path, *choice), strict=True)
            if value
        )
        for choice, count in fits.items()
        if count == best
    ]
    share = "" if best == len(own) else f" {best} of the module's {len(own)} tensors"
    return " or ".join(f"`weights: {{{choice}}}`" for choice in choices[:3]) + f" would fit{share}"


def _outer_prefix(content: Any, own: Tensors) -> str:
    for _, section in sections(content):
        first = str(next(iter(section), ""))
        for prefix in (name.removesuffix(first) for name in own if name.endswith(f".{first}")):
            if all(f"{prefix}{name}" in own for name in section):
                return f"the file fits the submodule `{prefix[:-1]}`: name that class, or load the file in a factory"
    return ""
