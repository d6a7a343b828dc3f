"""The `backend_params` of the ONNX backends, and what a target runtime allows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from leapp_build.backends.base import ExportJob
from leapp_build.errors import ExportError

OLDEST_OPSET = 13
DEFAULT_OPSET = 20
_FILE_NAME = r"^[^/\\:.][^/\\:]*$"
# The newest opset that each ONNX Runtime reads, by the first release to read it. It reads that opset's IR version too.
_RUNTIME_OPSETS = {
    (1, 6): 13,
    (1, 8): 14,
    (1, 9): 15,
    (1, 11): 16,
    (1, 12): 17,
    (1, 14): 18,
    (1, 15): 19,
    (1, 17): 20,
    (1, 18): 21,
    (1, 21): 22,
    (1, 23): 23,
    (1, 24): 25,
    (1, 25): 26,
    (1, 32): 28,
}
_FIRST_WITH_FUNCTIONS = (1, 12)


def _flag(default: bool, description: str) -> dict[str, Any]:
    return {"type": "boolean", "default": default, "description": description}


def _names(description: str, example: list[str]) -> dict[str, Any]:
    shape = {"type": ["array", "boolean"], "items": {"type": "string"}}
    return {**shape, "default": False, "description": description, "examples": [example]}


_SHARED_PARAMS: Mapping[str, Mapping[str, Any]] = {
    "opset_version": {
        "type": ["integer", "null"],
        "minimum": OLDEST_OPSET,
        "default": DEFAULT_OPSET,
        "description": "The file's opset. `target.onnxruntime` lowers the default to what that runtime reads.",
        "examples": [13, 17, 20],
    },
    "do_constant_folding": _flag(True, "Store the result of operations that depend on no input."),
    "check_model": _flag(True, "Run onnx.checker on the saved file."),
    "skip_validation": _flag(False, "LEAPP's name for `check_model: false`. The build still validates the outputs."),
    "external_data": {
        "type": ["boolean", "null"],
        "default": None,
        "description": "Keep the weights in a side file. By default, only a model near 2 GiB does.",
    },
    "external_data_location": {
        "type": ["string", "null"],
        "pattern": _FILE_NAME,
        "default": None,
        "description": "The side file's name, without a folder. The default is `<node>.onnx.data`.",
        "examples": ["policy.onnx.weights"],
    },
    "weights_as_inputs": _flag(False, "Take the weights as trailing inputs, and store their values beside the model."),
    "modules_as_functions": _names(
        "The submodules to keep as local functions, by path or class name. `true` keeps all.", ["actor", "Linear"]
    ),
    "aten_as_function": _names("The operators to keep as local functions. `true` keeps all.", ["aten.gelu"]),
    "report": _flag(False, "Add to the build's report which ONNX operators each torch operator became."),
}
DYNAMO_PARAMS = {
    **_SHARED_PARAMS,
    "optimize": _flag(True, "Fold constants and merge repeated operations."),
    "verify": _flag(False, "Also compare the translation with torch on made-up weights, and warn if they differ."),
}
TORCHSCRIPT_PARAMS = {
    **_SHARED_PARAMS,
    "prescript": _flag(False, "Accepted for LEAPP's sake: the exporter always receives TorchScript, never Python."),
}


@dataclass(frozen=True)
class Options:
    opset_version: int = DEFAULT_OPSET
    do_constant_folding: bool = True
    check_model: bool = True
    skip_validation: bool = False
    external_data: bool | None = None
    external_data_location: str | None = None
    weights_as_inputs: bool = False
    modules_as_functions: Sequence[str] | bool = False
    aten_as_function: Sequence[str] | bool = False
    report: bool = False
    optimize: bool = True
    verify: bool = False
    runtime: tuple[int, int] | None = None
    """The oldest ONNX Runtime that must load the file."""

    @property
    def folds(self) -> bool:
        return self.optimize and self.do_constant_folding

    @staticmethod
    def of(job: ExportJob) -> Options:
        known = {field.name for field in fields(Options)} & DYNAMO_PARAMS.keys()
        given = {name: value for name, value in job.params.items() if name in known and value is not None}
        runtime = release(job.target.onnxruntime) if job.target.onnxruntime else None
        given["opset_version"] = _choose_opset(given.get("opset_version"), runtime)
        options = Options(**given, runtime=runtime)
        location = options.external_data_location
        if location is not None and not re.match(_FILE_NAME, location):
            raise ExportError(f"`external_data_location` is `{location}`", hint="give a file name without a folder")
        if runtime and runtime < _FIRST_WITH_FUNCTIONS and (options.modules_as_functions or options.aten_as_function):
            raise ExportError(
                f"ONNX Runtime {job.target.onnxruntime} cannot run local functions",
                hint="remove `modules_as_functions` and `aten_as_function`, or target 1.12 or later",
            )
        return options


def release(version: str) -> tuple[int, int]:
    if not (match := re.match(r"(\d+)\.(\d+)", version)):
        raise ExportError(f"`{version}` is not a version of ONNX Runtime", hint='write it like "1.16"')
    return int(match[1]), int(match[2])


def newest_opset(runtime: tuple[int, int]) -> int | None:
    if runtime > max(_RUNTIME_OPSETS):
        import onnx
        import onnxruntime

        # Such a target reads whatever the installed one does, and validation loads the model with that.
        if max(_RUNTIME_OPSETS) < release(onnxruntime.__version__) <= runtime:
            return max(onnx.defs.onnx_opset_version(), *_RUNTIME_OPSETS.values())
    return max((opset for first, opset in _RUNTIME_OPSETS.items() if first <= runtime), default=None)


def _choose_opset(asked: Any, runtime: tuple[int, int] | None) -> int:
    if asked is not None and not (isinstance(asked, (int, float)) and asked >= OLDEST_OPSET and asked % 1 == 0):
        raise ExportError(f"`opset_version` is {asked!r}", hint=f"give a whole number from {OLDEST_OPSET} up")
    if runtime is None:
        return int(asked or DEFAULT_OPSET)
    name = "ONNX Runtime {}.{}".format(*runtime)
    newest = newest_opset(runtime)
    if newest is None:
        raise ExportError(f"{name} cannot read opset {OLDEST_OPSET}, the oldest we write", hint="target 1.6 or later")
    if asked and asked > newest:
        raise ExportError(
            f"`opset_version` is {asked}, but the target, {name}, reads opsets up to {newest}",
            hint="lower or remove `opset_version`, or raise `target.onnxruntime`",
        )
    return int(asked or min(DEFAULT_OPSET, newest))
