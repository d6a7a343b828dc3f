"""What a model from elsewhere may do that one of ours never does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from leapp_build.backends.prebuilt.ports import FilePort
from leapp_build.errors import Diagnostic

_MARKED = r"^({0})[_.]|[_.]({0})(?=[_.]?\d*$)|(?<=^[hc])_?({1})$"
_BEFORE = re.compile(_MARKED.format("in|input|prev|past|old|initial", "0|x|in"))
_AFTER = re.compile(_MARKED.format("out|output|next|new|present", "n|1|y|out"))
_NO_STATE = re.compile(r"x|y|obs|observations?|data|image|tensor|model|\d*")


def random_warning(path: Path, operators: Sequence[str]) -> list[Diagnostic]:
    named = ", ".join(f"`{name}`" for name in operators)
    problem = f"{path} draws random numbers ({named}), so its outputs cannot be repeated or verified"
    hint = "export the policy's deterministic path, such as the mean action, in eval mode"
    return [Diagnostic(problem, hint=hint, level="warning")] if operators else []


def hidden_state_warning(path: Path, runtime: str) -> Diagnostic:
    problem = f"{path} hides state inside itself: our `reset()` loads it anew, but other readers cannot reset it"
    hint = f"export it with `module: {path.as_posix()}` and a backend, which turns that state into feedback ports"
    return Diagnostic(problem, hint=hint if runtime == "jit" else "", level="warning")


def state_pairs(inputs: Sequence[FilePort], outputs: Sequence[FilePort]) -> dict[str, tuple[FilePort, FilePort]]:
    """The ports that are named like a state before and after a tick, as `h_in` and `h_out`, by the state's name."""
    after = {_AFTER.sub("", port.name): port for port in outputs if _AFTER.search(port.name)}
    pairs = {}
    for port in inputs:
        name = _BEFORE.sub("", port.name)
        if name in after and not _NO_STATE.fullmatch(name) and _form(port) == _form(after[name]):
            pairs[name] = (port, after[name])
    return pairs


def _form(port: FilePort) -> tuple[str | None, list[int]]:
    return port.dtype, [size if isinstance(size, int) else 1 for size in port.shape or ()]
