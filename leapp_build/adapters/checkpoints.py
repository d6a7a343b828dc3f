"""Loads a declared node's checkpoint, and says which `key` or `prefix` would fit one that does not."""

from __future__ import annotations

import inspect
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from leapp_build.errors import Diagnostic, TraceError, did_you_mean, missing_file_hint
from leapp_build.ir.recipe import Checkpoint

Tensors = Mapping[str, torch.Tensor]

_NORMALISER = re.compile(r"normali[sz]|(obs|input|state)\w*[._](norm|rms|mean|std|var)|running_mean_std|scaler", re.I)
_DEEPEST_KEY = 4


def load_checkpoint(module: Any, checkpoint: Checkpoint, subject: str) -> list[Diagnostic]:
    """Every tensor of the module must come from the file. Returns warnings."""
    title = f"the checkpoint {checkpoint.path} of {subject}"
    if not isinstance(module, torch.nn.Module):
        problem = f"{title} has nowhere to go: `{type(module).__name__}` is not a module"
        raise TraceError(problem, where=checkpoint.where, hint="let `module` give a torch.nn.Module")
    content = _read(checkpoint, title)
    own = module.state_dict()
    chosen = _select(content, checkpoint.key)
    if chosen is None:
        keys = [key for key, _ in _sections(content) if key]
        hint = _suggestion(content, own, checkpoint) or did_you_mean(checkpoint.key or "", keys)
        raise TraceError(f"{title} has no tensors under the key `{checkpoint.key}`", where=checkpoint.where, hint=hint)
    given = _strip(chosen, checkpoint.prefix or "")

    misshapen = [
        f"{name} is {list(tensor.shape)} in the file and {list(own[name].shape)} in the module"
        for name, tensor in given.items()
        if _is_dense(tensor) and _is_dense(own.get(name)) and tensor.shape != own[name].shape
    ]
    missing, unexpected = [name for name in own if name not in given], [name for name in given if name not in own]
    try:
        # Load hooks may rename keys or resize buffers, so the module has the last word.
        lenient = "strict" in inspect.signature(module.load_state_dict).parameters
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

    if missing or unexpected or misshapen:
        lists = {"missing from the file": missing, "not in the module": unexpected, "another shape": misshapen}
        details = "\n".join(f"{label}: {listed(names)}" for label, names in lists.items() if names)
        hint = _suggestion(content, own, checkpoint) or (
            "check that `args` builds the architecture that was trained"
            + (", normaliser included" if any(map(_NORMALISER.search, unexpected)) else "")
        )
        raise TraceError(Diagnostic(f"{title} does not fit its module", checkpoint.where, hint, details=details))
    return list(_left_out(content, given, checkpoint, title))


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def is_torchscript(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _read(checkpoint: Checkpoint, title: str) -> Any:
    """Mapped into memory where the format allows, so that loading costs the module's own size only."""
    path = Path(checkpoint.path)
    if not path.is_file():
        problem = f"{title} " + ("is a folder" if path.is_dir() else "does not exist")
        raise TraceError(problem, where=checkpoint.where, hint=missing_file_hint(checkpoint.path))
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise TraceError(f"{title} is a Git LFS pointer", where=checkpoint.where, hint="run `git lfs pull`")
    try:
        if start[8:9] == b"{":
            from safetensors.torch import load_file

            return load_file(path)
        if not start.startswith((b"PK", b"\x80")):
            raise ValueError("it is neither safetensors nor a torch file" if start else "it is empty")
        zipped = start.startswith(b"PK")
        if zipped and is_torchscript(path):
            return torch.jit.load(str(path), map_location="cpu").state_dict()
        return torch.load(str(path), map_location="cpu", weights_only=checkpoint.weights_only, mmap=zipped)
    except (ImportError, AttributeError):
        raise  # From the classes that the user chose to unpickle.
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            problem = f"{title} holds Python objects ({found[1]}), and loading those can run any code"
            hint = "save only the state_dict or, if you trust the file, set `weights_only: false` under `weights`"
        else:
            problem = f"{title} is incomplete or damaged: {str(error).partition(chr(10))[0] or type(error).__name__}"
            hint = "if it is still being written, build again once that has finished"
        raise TraceError(problem, where=checkpoint.where, hint=hint) from error


def _sections(content: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Each mapping in the checkpoint under its dotted key, the whole first."""
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if isinstance(content, Mapping):
        yield key, content
    if isinstance(content, Mapping | list | tuple) and depth < _DEEPEST_KEY:
        for name, inner in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _sections(inner, f"{key}.{name}" if key else str(name), depth + 1)


def _select(content: Any, key: str | None) -> Mapping[Any, Any] | None:
    return next((section for name, section in _sections(content) if name == (key or "")), None if key else {})


def _strip(tensors: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    names = {str(name): tensor for name, tensor in tensors.items()}
    if prefix and any(name.startswith(prefix + ".") for name in names):
        prefix += "."
    return {name.removeprefix(prefix): tensor for name, tensor in names.items() if name.startswith(prefix)}


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)


def _identity(tensor: torch.Tensor) -> tuple[int, torch.Size]:
    """Tied weights share it, and a file may hold just one of them."""
    return tensor.data_ptr(), tensor.shape


def find_weights(module: torch.nn.Module, path: str) -> dict[str, str]:
    """The `key` and `prefix` to load this file with, where just one choice fits the whole module."""
    own = module.state_dict()
    whole = [place for place, count in _fits(_read(Checkpoint(path), path), own).items() if count == len(own)]
    if len(whole) != 1:
        return {}
    return {name: value for name, value in zip(("key", "prefix"), whole[0], strict=True) if value}


def _fits(content: Any, own: Tensors) -> Counter[tuple[str, str]]:
    """How many of the module's tensors lie under each `key` and `prefix`, with their shapes."""
    fits: Counter[tuple[str, str]] = Counter()
    for key, section in _sections(content):
        for name, tensor in section.items():
            parts = str(name).split(".")
            for cut in range(len(parts)):
                rest = ".".join(parts[cut:])
                if _is_dense(tensor) and _is_dense(own.get(rest)) and own[rest].shape == tensor.shape:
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
    for _, section in _sections(content):
        first = str(next(iter(section), ""))
        for prefix in (name.removesuffix(first) for name in own if name.endswith(f".{first}")):
            if all(f"{prefix}{name}" in own for name in section):
                return f"the file fits the submodule `{prefix[:-1]}`: name that class, or load the file in a factory"
    return ""


def _left_out(content: Any, given: Tensors, checkpoint: Checkpoint, title: str) -> Iterator[Diagnostic]:
    """`key` and `prefix` leave out critics and optimisers on purpose, and normalisers by mistake."""
    taken = {id(tensor) for tensor in given.values()}
    names = [
        f"{key}.{name}" if key else str(name)
        for key, section in _sections(content)
        for name, tensor in section.items()
        if isinstance(tensor, torch.Tensor) and id(tensor) not in taken
    ]
    suspects = [name for name in names if _NORMALISER.search(name) and not re.search("critic|privileged|value", name)]
    if suspects and not any(map(_NORMALISER.search, given)):
        problem = f"{title} holds what looks like a normaliser, which is never used: {listed(suspects)}"
        hint = "if the policy was trained on normalised inputs, make the normaliser a part of the module"
        yield Diagnostic(problem, checkpoint.where, hint, "warning")
