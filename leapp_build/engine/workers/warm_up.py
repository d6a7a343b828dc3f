"""What warm processes load, once, for the workers that are forked from them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterable, Iterator

from leapp_build.backends.base import Backend
from leapp_build.engine.workers.job import Preloads

TRACING: Preloads = ("torch", "trace")

_JIT_SWITCH = "PYTORCH_JIT"
_MODULES = {
    "trace": [
        *(f"leapp_build.trace.{name}" for name in ("declared.tracer", "annotated.entry", "probes.reruns")),
        *(f"leapp_build.{name}" for name in ("api.alias", "engine.inputs.hooks")),
        "safetensors.torch",
    ],
    "replay": ["onnxruntime", "leapp_build.checks.recorded"],
    "precision": ["leapp_build.checks.budget"],
    "files": ["onnxruntime", "leapp_build.validate.node", "leapp_build.validate.loop", "leapp_build.bundle.assemble"],
}


def for_lowering(backend: Backend) -> Preloads:
    return ("torch", f"lower:{backend.name}")


def for_running(backends: Iterable[Backend], *, torch: bool = False) -> Preloads:
    return ("torch", "files") if torch or any(backend.binds_with_torch for backend in backends) else ("files",)


def for_binding(backend: Backend) -> Preloads:
    return (*for_running([backend]), f"bind:{backend.name}")


def warm_up(name: str) -> None:
    with _without_gpus():
        _load(name)


@contextlib.contextmanager
def _without_gpus() -> Iterator[None]:
    """torch's exporter asks whether there is a GPU. Once a process has asked the driver, CUDA fails in its forks."""
    modules = [sys.modules.get(f"torch.{name}") for name in ("cuda", "accelerator")]
    real = {module: module.is_available for module in modules if module}
    hidden = True
    for module, ask in real.items():
        # Modules that load meanwhile may keep this function, so it gives the real answer later.
        vars(module)["is_available"] = functools.wraps(ask)(lambda ask=ask: not hidden and ask())
    try:
        yield
    finally:
        hidden = False
        for module, ask in real.items():
            vars(module)["is_available"] = ask


def _load(name: str) -> None:
    from leapp_build.backends.registry import backend_names, find_backend

    importlib.import_module("leapp_build.engine.workers.worker")
    importlib.import_module("leapp_build.engine.jobs")
    kind, _, backend = name.partition(":")
    for module in _MODULES.get(kind, ()):
        importlib.import_module(module)
    if kind == "torch":
        _import_torch()
    elif kind == "files":
        os.environ.pop(_JIT_SWITCH, None)  # A prebuilt TorchScript file makes its job import torch.
    elif kind in ("replay", "precision"):
        backend_names()  # The search lists every folder on the path, which a watched job would take for inputs.
    elif kind == "lower":
        find_backend(backend).warm_up()
    elif kind == "bind":
        find_backend(backend).warm_up_binding()


def _import_torch() -> None:
    """Imported under `PYTORCH_JIT=0`, torch could load no TorchScript file. The user's code still finds it off."""
    asked = os.environ.pop(_JIT_SWITCH, None)
    # More would start OpenMP's pool, which does not survive a fork, and make results depend on the machine.
    importlib.import_module("torch").set_num_threads(1)
    if asked is not None:
        from leapp_build.aten.private.export import reread_torchscript_switch

        os.environ[_JIT_SWITCH] = asked
        reread_torchscript_switch()
