"""Checks a TorchScript or pt2 file that was exported elsewhere."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from leapp_build.aten.private import script
from leapp_build.backends.base import ExportJob
from leapp_build.backends.prebuilt.hazards import hidden_state_warning, random_warning
from leapp_build.errors import ExportError
from leapp_build.ir.files import Model
from leapp_build.runtime.models import load_model
from leapp_build.runtime.torch_models import TorchModel


def describe(path: Path, runtime: str, job: ExportJob, node: str) -> Model:
    loaded = load_model(runtime, path)
    assert isinstance(loaded, TorchModel)
    if runtime == "jit":
        check_arguments(path, loaded.module, [port.name for port in job.graph.inputs], node)
    drawing = script.random_operators(loaded.module) if runtime == "jit" else _random_operators(loaded.module)
    notes = [*([hidden_state_warning(path, runtime)] if loaded.hides_state else []), *random_warning(path, drawing)]
    return replace(job.model(runtime, path.name), notes=tuple(notes), repeatable=not drawing)


def check_arguments(path: Path, module: Any, ports: list[str], node: str) -> None:
    """A runtime passes each port as one argument."""
    arguments = module.forward.schema.arguments[1:]
    nested = [each for each in arguments[: len(ports)] if str(each.type).startswith(("Tuple", "List", "Dict"))]
    if nested or not sum(not each.has_default_value() for each in arguments) <= len(ports) <= len(arguments):
        theirs = ", ".join(f"`{each.name}: {each.type}`" for each in arguments) or "nothing"
        ours = ", ".join(f"`{port}`" for port in ports) or "none"
        hint = f"give the node one input for each tensor; or export the file anew, with `module: {path.as_posix()}`"
        raise ExportError(f"{path} takes {theirs}, but the inputs of `{node}` are {ours}", hint=hint)


def _random_operators(module: Any) -> list[str]:
    found = []
    for graph in (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in graph.nodes:
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                given = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
                named = given.kwargs if given else {}
                if all(named.get(switch, True) for switch in ("train", "training", "dropout", "dropout_p")):
                    found.append(str(node.target).split(".")[1])
    return list(dict.fromkeys(found))
