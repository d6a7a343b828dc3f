"""Drafts a declared node for `leapp init`: its ports from the signature, and shapes that its weights suggest."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from leapp_build.adapters.checkpoints.fitting import find_weights
from leapp_build.errors import TraceError, UsageError
from leapp_build.ir.file_kinds import WEIGHTS, FileKind, advice, file_kind
from leapp_build.signatures import signature_of
from leapp_build.tools.init.scaffold import Draft
from leapp_build.trace.declared.signature import tuple_layout
from leapp_build.trace.loading import resolve, script_on_cpu, user_code
from leapp_build.trees import leaves, map_leaves

_INFERENCE_METHOD = "act_inference"
"""The method to call on rsl_rl's policies, whose `forward` only raises."""
_NOT_A_TENSOR = re.compile(r"(<class ')?(bool|int|float|str)('>)?")
_STATE_NAME = re.compile(r"hidden|cell|state|memory|carry|^([hc]x?|hc)(_?in|_?\d)?$")
_IMAGE_SIDES = (64, 84, 224, 128, 96, 32, 28)
_MOST_TRIES = 3000

Shape = tuple[int, ...]


def draft_node(model: str, weights: str | None = None) -> Draft:
    """`model` is `module:Class`, `module:function` or the path of a TorchScript file."""
    if Path(model).is_file():
        module = _load_script(model)
        arguments = module.forward.schema.arguments[1:]
        required = {each.name.replace(".", "_"): str(each.type) for each in arguments if not each.has_default_value()}
        return _with_ports(Draft(), required, module)

    found = resolve(model, "`leapp init`", None)
    if not inspect.isclass(found):
        if not (required := _required(found)):
            hint = f"name a class; for annotated code, write a pipeline with `entry: {model}`"
            raise UsageError(f"`{model}` takes no input, so there is no node to draft", hint=hint)
        return _with_ports(Draft(is_function=True), required, found)

    call = _INFERENCE_METHOD if hasattr(found, _INFERENCE_METHOD) else None
    method = getattr(found, call or "forward", found.__call__)
    draft = Draft(call=call, needs_weights=True, missing_args=tuple(_required(found)))
    required = dict(list(_required(method).items())[1:])
    if draft.missing_args:
        return _with_ports(draft, required, None)
    with user_code(f"creating `{model}`", None):
        instance = found()
    has_weights = isinstance(instance, torch.nn.Module) and bool(instance.eval().state_dict())
    if weights and isinstance(instance, torch.nn.Module):
        try:
            draft = replace(draft, weights_at=find_weights(instance, weights))
        except TraceError as error:
            draft = replace(draft, weights_problem=" ".join(str(error).replace("\nhelp:", ";").split()))
    return _with_ports(replace(draft, needs_weights=has_weights), required, instance)


def _load_script(path: str) -> Any:
    if (kind := file_kind(Path(path))) is FileKind.TORCHSCRIPT:
        return script_on_cpu(path).eval()
    if kind in WEIGHTS:
        hint = f"name its class: `leapp init module:Class --weights {path}`"
        raise UsageError(f"{path} is not a TorchScript file, but {kind.value} that no adapter knows", hint=hint)
    hint = advice(kind, path, "`leapp init --help` lists what it takes")
    raise UsageError(f"{path} is not a TorchScript file: it is {kind.value}", hint=hint)


def _required(function: Callable[..., Any]) -> dict[str, str]:
    """The annotation of each parameter that has no default."""
    try:
        parameters = signature_of(function).parameters.values()
    except ValueError:
        return {}
    named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return {each.name: str(each.annotation) for each in named if each.default is each.empty}


def _with_ports(draft: Draft, required: Mapping[str, str], model: Any) -> Draft:
    others = tuple(name for name, annotation in required.items() if _NOT_A_TENSOR.fullmatch(annotation))
    layouts = {name: tuple_layout(text) for name, text in required.items() if name not in others} or {"input": None}
    ports = [_members(name, layout) for name, layout in layouts.items()]
    names = list(leaves(ports))
    draft = replace(draft, missing_call_args=others, inputs={name: [1, 1] for name in names})
    if model is None or others:
        return draft
    for shapes in itertools.islice(_combinations(list(_candidates(model)), len(names)), _MOST_TRIES):
        # oneDNN's LSTM takes an input of any size, and tracing leaves out the check in nn.LSTM.
        with contextlib.suppress(Exception), torch.no_grad(), torch.backends.mkldnn.flags(enabled=False):
            # A failed try could leave state of the wrong shape in the model.
            fresh = copy.deepcopy(model) if _has_buffers(model) else model
            given = dict(zip(names, shapes, strict=True))
            arguments = map_leaves(str, {name: torch.ones(shape) for name, shape in given.items()}.get, ports)
            return _with_result(draft, given, (getattr(fresh, draft.call) if draft.call else fresh)(*arguments))
    return draft


def _members(name: str, layout: Any) -> Any:
    """The names of the ports that fill a tuple, nested as it is."""
    return name if layout is None else tuple(_members(f"{name}_{at}", each) for at, each in enumerate(layout))


def _has_buffers(model: Any) -> bool:
    return isinstance(model, torch.nn.Module) and any(True for _ in model.buffers())


def _candidates(model: Any) -> Iterator[Shape]:
    """Likeliest first: what the first layer takes, then recurrent state, then the other layers' sizes."""
    weights = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
    first: list[Shape] = []
    recurrent: list[Shape] = []
    for name, weight in weights.items():
        if layer := re.search(r"weight_hh(_l(\d+))?", name):
            size = weight.shape[1]
            recurrent += [(int(layer[2]) + 1, 1, size)] if layer[1] else [(1, size)]
        elif weight.ndim == 4 and not first:
            first += [(1, weight.shape[1], side, side) for side in _IMAGE_SIDES]
        elif weight.ndim == 2:
            first.append((1, weight.shape[1]))
    buffers = model.buffers() if isinstance(model, torch.nn.Module) else ()
    flat = [(1, each.shape[-1]) for each in buffers if each.ndim]
    likely = [*first[:1], *reversed(recurrent), *first[1:], *flat]
    yield from list(dict.fromkeys([*likely, *((1, *shape) for shape in likely if len(shape) == 2)]))[:24]


def _combinations(shapes: Sequence[Shape], count: int) -> Iterator[tuple[Shape, ...]]:
    """Combinations of input shapes to try, likeliest first."""
    for last, newest in enumerate(shapes):
        yield from (each for each in itertools.product(shapes[: last + 1], repeat=count) if newest in each)


def _with_result(draft: Draft, shapes: dict[str, Shape], result: Any) -> Draft:
    if isinstance(result, Mapping):
        keys = [str(key) for key, value in result.items() if isinstance(value, torch.Tensor)]
        draft = replace(draft, selects={re.sub(r"\W", "_", key): key for key in keys})
        return replace(draft, inputs={name: list(shape) for name, shape in shapes.items()}, ran=True)
    returned = [tuple(each.shape) for each in leaves(result) if each is not None]
    outputs = ["output" if index == 0 else f"output_{index}" for index in range(len(returned))]
    carried = {name: shape for name, shape in list(shapes.items())[1:] if _STATE_NAME.search(name.lower())}
    state = {}
    for index, shape in enumerate(returned[1:], 1):
        if name := next((name for name, own in carried.items() if own == shape and name not in state), None):
            outputs[index], state[name] = name, list(shape)
    inputs = {name: list(shape) for name, shape in shapes.items() if name not in state}
    return replace(draft, inputs=inputs, state=state, outputs=tuple(outputs), ran=True)
