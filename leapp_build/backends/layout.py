"""How a graph looks from outside as a torch module: its arguments and the attributes that hold its weights."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from leapp_build.aten.tensors import to_tensor
from leapp_build.backends.base import ExportJob
from leapp_build.errors import Diagnostic
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array, numpy_dtype

_GLOBALS = ("self", "torch", "ops", "math", "operator", "inf", "nan", "annotate", "Tensor", "List", "Optional", "fork")
_ARGUMENTS = {*keyword.kwlist, *_GLOBALS, *dir(builtins), "NoneType", "CONSTANTS", "device"} - {"input"}
_ATTRIBUTES = {*keyword.kwlist, *dir(nn.Module()), "graph", "code", "meta", "save", "define", "recompile"}


def argument_names(graph: Graph) -> list[str]:
    """The inputs' names, changed only where they cannot name an argument."""
    names: dict[str, None] = {}
    for port in graph.inputs:
        name = re.sub(r"[^A-Za-z0-9_]", "_", port.name)
        name = name if name[:1].isalpha() else f"input_{name}"
        names[_free(name, _ARGUMENTS, names)] = None
    return list(names)


def weight_paths(graph: Graph) -> list[str]:
    """The weights' names, changed only where a module cannot have such an attribute, or has it already."""
    modules: dict[tuple[str, ...], str] = {(): ""}
    taken: dict[str, set[str]] = {}

    def child(parent: str, wanted: str) -> str:
        siblings = taken.setdefault(parent, set())
        siblings.add(name := _free(re.sub(r"[^A-Za-z0-9_]", "_", wanted) or "_", _ATTRIBUTES, siblings))
        return f"{parent}.{name}".removeprefix(".")

    paths = []
    for weight in graph.weights:
        parts = tuple(weight.name.split("."))
        for depth in range(1, len(parts)):
            if parts[:depth] not in modules:
                modules[parts[:depth]] = child(modules[parts[: depth - 1]], parts[depth - 1])
        paths.append(child(modules[parts[:-1]], parts[-1]))
    return paths


def weight_tensors(graph: Graph, weights: Mapping[str, Array]) -> dict[str, torch.Tensor]:
    """By path, with the strides that the shape alone gives: NumPy's are arbitrary on an axis of size 1."""
    flat = [to_tensor(np.require(weights[weight.name], None, ["C", "W"]).reshape(-1)) for weight in graph.weights]
    paths = weight_paths(graph)
    return {path: each.view(weight.shape) for path, each, weight in zip(paths, flat, graph.weights, strict=True)}


def _free(name: str, reserved: Container[str], taken: Container[str]) -> str:
    while name in reserved or name in taken:
        name += "_"
    return name


def zeros(dtype: str, shape: Sequence[int]) -> torch.Tensor:
    """Unlike `torch.zeros`, these cost no memory until they are written."""
    return to_tensor(np.zeros(shape, numpy_dtype(dtype)))


def blank_module(graph: Graph, new_module: Callable[[], nn.Module] = nn.Module) -> nn.Module:
    """A tree of modules with zeros at each weight's path. A constant that the user never named is a buffer."""
    root = new_module()
    for weight, path in zip(graph.weights, weight_paths(graph), strict=True):
        *parents, name = path.split(".")
        owner = root
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, new_module())
            owner = getattr(owner, parent)
        if weight.named:
            owner.register_parameter(name, nn.Parameter(zeros(weight.dtype, weight.shape), requires_grad=False))
        else:
            owner.register_buffer(name, zeros(weight.dtype, weight.shape))
    return root.eval()


def cannot_lower(backend: str, job: ExportJob, index: int, error: object) -> Diagnostic:
    return Diagnostic(
        f"the `{backend}` backend cannot export `{job.graph.all_ops()[index].target}`",
        where=job.where(index),
        hint="write this step with other operators, or choose another backend",
        details="\n".join(str(error).strip().splitlines()[:6]),
    )
