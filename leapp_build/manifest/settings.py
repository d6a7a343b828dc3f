"""The settings that hold for one node: its own, then its pipeline's, then the code's, then `defaults`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leapp_build.backends.base import Backend
from leapp_build.backends.registry import backend_names, find_backend
from leapp_build.errors import Diagnostic, UsageError
from leapp_build.ir.target import Target
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.manifest.model import PipelineConfig, Settings
from leapp_build.manifest.problems import suggest_key

NO_BACKEND = "none"
DECLARED_BACKEND = "onnx"


@dataclass(frozen=True)
class NodeSettings:
    backend: str
    """The canonical name."""
    params: Mapping[str, Any] = field(default_factory=dict)
    target: Target = field(default_factory=Target)
    tolerances: Tolerances = field(default_factory=Tolerances)
    strict: bool = True
    deps: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    notes: tuple[Diagnostic, ...] = ()
    """Warnings about parameters that the backend ignores."""
    gpus: float = 0


def settings_for(
    pipeline: PipelineConfig, node: str, export_with: str | None = None, code_params: Mapping[str, Any] | None = None
) -> NodeSettings:
    """`export_with` and `code_params` are what the node's annotations asked for."""
    own = pipeline.nodes[node].settings if node in pipeline.nodes else Settings()
    levels = (pipeline.defaults, pipeline.settings, own)
    code_params = code_params or {}
    in_code = export_with or (NO_BACKEND if code_params.get("model_path") else None)
    last_resort = NO_BACKEND if pipeline.recipe else DECLARED_BACKEND
    overridden = own.backend or pipeline.settings.backend
    backend = find_backend(overridden or in_code or pipeline.defaults.backend or last_resort)

    given = {**levels[0].backend_params, **code_params, **levels[1].backend_params, **own.backend_params}
    meant_for_another = bool(overridden) or not in_code
    notes = tuple(
        Diagnostic(
            f"`{node}`: the `{backend.name}` backend has no parameter `{key}`, so it is ignored",
            hint=parameter_hint(str(key), [backend.name]),
            level="warning",
        )
        for key in code_params
        if key not in backend.params and not (meant_for_another and backends_taking(key))
    )
    # Only a warning if there are several `entry` pipelines, as another may use it. With one, `compose` refuses it.
    notes += tuple(
        Diagnostic(
            f"`{node}`: the `{backend.name}` backend has no parameter `{key}`, so that default is ignored",
            pipeline.unclaimed.places.get(f"backend_params.{key}"),
            "move it to the pipeline or node that it is meant for",
            "warning",
        )
        for key in pipeline.unclaimed.backend_params
        if key not in backend.params and not pipeline.only_entry and backend.name != NO_BACKEND
    )
    validation = merged_validation(levels)
    default = {key: float(validation[key]) for key in ("rtol", "atol") if key in validation}
    outputs = {name: Tolerance.given(**default | each) for name, each in sorted(validation["outputs"].items())}
    return NodeSettings(
        backend=backend.name,
        params={key: given[key] for key in sorted(backend.params) if key in given},
        target=merged_target(levels),
        tolerances=Tolerances(Tolerance.given(**default), outputs),
        strict=validation.get("strict", True),
        deps=tuple(sorted({each for level in levels for each in level.deps})),
        env=tuple(sorted({each for level in levels for each in level.env})),
        notes=notes,
        gpus=merged_gpus(levels),
    )


def merged_gpus(levels: Sequence[Settings]) -> float:
    return next((level.gpus for level in reversed(levels) if level.gpus is not None), 0)


def merged_validation(levels: Sequence[Settings]) -> dict[str, Any]:
    """`levels` go from the widest to the narrowest."""
    outputs: dict[str, dict[str, float]] = {}
    for level in levels:
        for name, tolerance in level.validation.get("outputs", {}).items():
            outputs.setdefault(name, {}).update({key: float(value) for key, value in tolerance.items()})
    return {key: value for level in levels for key, value in level.validation.items()} | {"outputs": outputs}


def merged_target(levels: Sequence[Settings]) -> Target:
    """`levels` go from the widest to the narrowest. A level's `target: null` drops what the wider ones say."""
    target = Target()
    for given in (level.target for level in levels if level.target):
        inherited = Target() if given == Target() else target
        target = Target(given.reader or inherited.reader, given.onnxruntime or inherited.onnxruntime)
    return target


def working_backends() -> dict[str, Backend]:
    """By name and alias. A broken plug-in is an error only for those who choose it."""
    found = {}
    for name in backend_names():
        with contextlib.suppress(UsageError):
            found[name] = find_backend(name)
    return found


def backends_taking(key: str) -> list[str]:
    return sorted({backend.name for backend in working_backends().values() if key in backend.params})


def parameter_hint(key: str, backends: Sequence[str]) -> str:
    """What to do about a parameter that none of these backends takes."""
    if owners := backends_taking(key):
        return (
            f"it is a parameter of {' and '.join(f'`{name}`' for name in owners)}: choose that `backend`, or remove it"
        )
    known = sorted({each for name in backends for each in find_backend(name).params})
    return suggest_key(key, known) or "remove it: this backend takes no parameters"
