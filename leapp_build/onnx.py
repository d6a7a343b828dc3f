"""Export one model to ONNX in one call, with the stages of a build and no project."""

from __future__ import annotations

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import onnx
import torch
from torch.export import ExportedProgram

from leapp_build.aten.capture import capture, flat_tensors
from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private.export import operator_name
from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx import OnnxBackend, OnnxDynamo, OnnxTorchScript
from leapp_build.backends.onnx.options import DEFAULT_OPSET
from leapp_build.backends.onnx.translate.simplify import can_simplify
from leapp_build.backends.onnx.write.audit import audit_model, record_audit, weight_name
from leapp_build.errors import ExportError, UsageError, ValidationError, did_you_mean
from leapp_build.ir.target import Target
from leapp_build.ir.verdict import Tolerance
from leapp_build.runtime.models import load_model
from leapp_build.validate.compare import compare
from leapp_build.validate.tolerances import for_dtypes, halves_behind

__all__ = [
    *("VerificationError", "VerificationResult", "WeightStatus"),
    *("check_model_weights", "export", "is_supported", "match_input_parameters", "verify"),
]

_BACKENDS = {"onnx": OnnxDynamo(), "onnx-dynamo": OnnxDynamo(), "onnx-torchscript": OnnxTorchScript()}


class VerificationError(ValidationError):
    """An ONNX model does not give the expected outputs."""


@dataclass(frozen=True)
class VerificationResult:
    """True when every output agrees."""

    errors: Mapping[str, float]
    """The largest absolute difference of each output."""
    mismatches: tuple[str, ...]
    """A sentence for each output that disagrees."""

    @property
    def ok(self) -> bool:
        return not self.mismatches

    @property
    def max_abs_error(self) -> float:
        return max(self.errors.values(), default=0.0)

    def __bool__(self) -> bool:
        return self.ok


class WeightStatus(NamedTuple):
    name: str
    status: str
    """`matched`, `transposed`, `folded`, `constant` or `unknown`."""
    shape: tuple[int, ...]
    original_shape: tuple[int, ...] | None


def export(
    model: Callable[..., Any] | ExportedProgram,
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    verify: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    backend: str = "onnx",
    onnxruntime: str | None = None,
    **options: Any,
) -> onnx.ModelProto | None:
    """Write the model to the path or binary file `f`, or return it if there is none.

    `options` are the backend's `backend_params`. A failure, that of `verify` included, leaves `f` as it was.
    """
    exporter = _backend(backend)
    for name in sorted(options.keys() - exporter.params.keys()):
        raise UsageError(f"`{exporter.name}` has no option `{name}`", hint=did_you_mean(name, exporter.params))
    path = Path(f) if isinstance(f, (str, os.PathLike)) else None
    if path and not path.parent.is_dir():
        raise UsageError(f"cannot write {path}, because its folder does not exist")
    if path and not options.get("external_data_location"):
        options["external_data_location"] = f"{path.name.lstrip('.')}.data"
    captured = capture(model, args, kwargs or {}, input_names, output_names, dynamic_axes or {}, dynamic_shapes)
    if missing := [each.name for each in captured.graph.weights if each.name not in captured.weights]:
        raise UsageError(f"`{missing[0]}` is on the meta device and has no values", hint="load the weights first")
    job = ExportJob(captured.graph, options, Target(onnxruntime=onnxruntime), captured.origins)
    with tempfile.TemporaryDirectory(dir=path and path.parent, prefix=".leapp-") as scratch:
        lowered, folder = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
        exporter.lower(job, lowered)
        saved = exporter.bind(job, lowered, captured.weights, path.stem if path else "model", folder)
        for note in saved.notes:
            warnings.warn(str(note), stacklevel=2)
        if verify:
            inputs, expected = captured.example()
            names, halves = list(saved.outputs.values()), set[str]().union(*halves_behind(captured.graph).values())
            _check(folder / saved.files[0], inputs, expected, names, Tolerance.given(rtol, atol), True, halves)
        sides = [name for name in saved.files[1:] if name != saved.parameters.get("weights_path")]
        if path:
            for name in sides:
                (folder / name).replace(path.with_name(name))
            (folder / saved.files[0]).replace(path)
        elif sides:
            raise ExportError("this model keeps its weights in a side file", hint="give a path as `f`")
        elif f is None:
            return onnx.load_model_from_string((folder / saved.files[0]).read_bytes())
        elif not isinstance(f, (str, os.PathLike)):
            with (folder / saved.files[0]).open("rb") as file:
                shutil.copyfileobj(file, f)
    return None


def verify(
    model: onnx.ModelProto | str | os.PathLike[str],
    expected: Any,
    example_inputs: Any,
    *,
    input_names: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    raise_on_mismatch: bool = False,
) -> VerificationResult:
    """Run `model` in ONNX Runtime and compare it with `expected`, a tensor or any nesting of them.

    `example_inputs` maps input names to tensors, or lists them in the order of `input_names`, by default the model's.
    """
    graph = _proto(model).graph
    stored = {tensor.name for tensor in graph.initializer}
    names = [each.name for each in graph.input if each.name not in stored]
    if not isinstance(example_inputs, Mapping) or (input_names and not example_inputs.keys() >= set(input_names)):
        given = flat_tensors(example_inputs)
        if len(given) != len(input_names or names):
            raise UsageError(f"{len(given)} inputs are given, but the model takes {list(input_names or names)}")
        example_inputs = dict(zip(input_names or names, given, strict=True))
    if missing := [name for name in names if name not in example_inputs]:
        raise UsageError(f"no value is given for the input `{missing[0]}`")
    inputs, outputs = [example_inputs[name] for name in names], [each.name for each in graph.output]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx") if isinstance(model, onnx.ModelProto) else Path(model)
        if isinstance(model, onnx.ModelProto):
            path.write_bytes(model.SerializeToString())
        return _check(path, inputs, expected, outputs, Tolerance.given(rtol, atol), raise_on_mismatch)


def is_supported(target: Any, *, opset_version: int = DEFAULT_OPSET, backend: str = "onnx") -> bool:
    """Whether an operator (`torch.ops.aten.relu.default`, `torch.relu`, `"aten.relu"`) has a way into ONNX.

    A particular call may still need a newer opset or a fixed size, which `export` then says.
    """
    name = target.replace("::", ".") if isinstance(target, str) else operator_name(target)
    if name is None or (name.startswith("torch.") and not name.startswith("torch.sym_")):
        name = f"aten.{getattr(target, '__name__', str(name).removeprefix('torch.'))}"
    try:
        found: Any = resolve_target(name if "." in name else f"aten.{name}")
    except (AttributeError, RuntimeError):
        return False
    overloads = [f"{found}.{each}" for each in found.overloads()] if hasattr(found, "overloads") else [name]
    exporter = _backend(backend).exporter
    return name == "operator.getitem" or any(
        exporter.translates(each, opset_version) or can_simplify(each) for each in overloads
    )


def check_model_weights(model: torch.nn.Module, proto: onnx.ModelProto | str | os.PathLike[str]) -> list[WeightStatus]:
    """How each initializer relates to the module's tensors. A `ModelProto` also gets this in its `metadata_props`."""
    loaded = _proto(proto)
    audit = audit_model(loaded, {name: to_array(tensor) for name, tensor in _tensors_of(model).items()})
    record_audit(loaded, audit)
    return [WeightStatus(each.name, each.status, each.shape, each.original_shape) for each in audit]


def match_input_parameters(
    model: torch.nn.Module, names: Sequence[str], args: Sequence[Any] | None = None
) -> dict[str, torch.Tensor]:
    """The tensor for each input of a `weights_as_inputs` model: `args` for the first names, then the module's.

    Without `args`, the names before the first weight are left out.
    """
    tensors = _tensors_of(model)
    given = [] if args is None else [to_tensor(x) if isinstance(x, np.ndarray) else x for x in flat_tensors(args)]
    is_weight = [weight_name(name, tensors) in tensors for name in names]
    first = len(given) if args is not None else is_weight.index(True) if any(is_weight) else 0
    for name, known in zip(names[first:], is_weight[first:], strict=True):
        if not known:
            raise UsageError(f"the module has no tensor named `{name}`", hint=did_you_mean(name, tensors))
    weights = {name: tensors[weight_name(name, tensors)].detach() for name in names[first:]}
    return dict(zip(names, given, strict=False)) | weights


def _backend(name: str) -> OnnxBackend:
    if name not in _BACKENDS:
        raise UsageError(f"`{name}` is not an ONNX backend", hint=did_you_mean(name, _BACKENDS))
    return _BACKENDS[name]


def _proto(model: onnx.ModelProto | str | os.PathLike[str]) -> onnx.ModelProto:
    return model if isinstance(model, onnx.ModelProto) else onnx.load(Path(model), "protobuf", load_external_data=False)


def _tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers and plain tensor attributes, tied ones under each of their names."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules(remove_duplicate=False)
        for name, value in (
            *module.named_parameters(recurse=False, remove_duplicate=False),
            *module.named_buffers(recurse=False, remove_duplicate=False),
            *vars(module).items(),
        )
        if isinstance(value, torch.Tensor)
    }


def _check(
    path: Path,
    inputs: Sequence[Any],
    expected: Any,
    names: Sequence[str],
    tolerance: Tolerance,
    raises: bool,
    computed_in: Collection[str] = (),
) -> VerificationResult:
    fed, wanted = (
        [to_array(each) if isinstance(each, torch.Tensor) else np.asarray(each) for each in side]
        for side in (inputs, flat_tensors(expected))
    )
    model = load_model("onnx", path)
    try:
        found = model(fed)
    except Exception as error:
        raise VerificationError(f"ONNX Runtime cannot run the model on these inputs: {error}") from error
    differences = {
        name: compare(got, want, for_dtypes(tolerance, {want.dtype.name, *computed_in}, [want]))
        for name, got, want in zip(names, found, wanted, strict=False)
    }
    mismatches = [f"`{name}` {each.problem}" for name, each in differences.items() if each.problem]
    if len(wanted) != len(names):
        mismatches.insert(0, f"the model has {len(names)} outputs, expected {len(wanted)}")
    if mismatches and raises:
        raise VerificationError(*mismatches)
    return VerificationResult({name: each.error for name, each in differences.items()}, tuple(mismatches))
