"""Finds backends by name: ours, and those that other packages register as entry points."""

from __future__ import annotations

import functools
import pkgutil

from leapp_build.backends.base import Backend
from leapp_build.errors import UsageError, did_you_mean

GROUP = "leapp_build.backends"
BUILT_IN = {
    name: f"{GROUP}.{place}"
    for place, names in {
        "onnx:OnnxDynamo": ("onnx", "onnx-dynamo"),
        "onnx:OnnxTorchScript": ("onnx-torchscript",),
        "torchscript:JitScript": ("jit", "jit-script"),
        "torchscript:JitTrace": ("jit-trace",),
        "pt2:ExportedProgram": ("pt2", "exported-program"),
        "executorch:ExecuTorch": ("executorch", "pte"),
        "prebuilt:Prebuilt": ("none",),
    }.items()
    for name in names
}
"""These need no search through the installed packages, which would take an eighth of an unchanged build."""


@functools.cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name.lower(): f"{point.module}:{point.attr or ''}" for point in entry_points(group=GROUP)}


def backend_names() -> list[str]:
    """Aliases included."""
    return sorted(_plug_ins() | BUILT_IN)


@functools.cache
def find_backend(name: str) -> Backend:
    place = BUILT_IN.get(name.lower()) or _plug_ins().get(name.lower())
    if place is None:
        raise UsageError(f"there is no backend named `{name}`", hint=did_you_mean(name.lower(), backend_names()))
    try:
        backend = pkgutil.resolve_name(place)()
    except Exception as error:
        problem = f"the backend `{name}` ({place}) failed to load: {error}"
        raise UsageError(problem, hint="reinstall or remove the package that provides it") from error
    if not isinstance(backend, Backend):
        raise UsageError(f"the backend `{name}` ({place}) is not a subclass of leapp_build.backends.base.Backend")
    return backend
