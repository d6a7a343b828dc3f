"""Loads one model file as a function on NumPy arrays.

Such a function never writes to its arguments, and its results share memory with nothing.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leapp_build.errors import BundleError, InvalidBundleError, UsageError, did_you_mean
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array, load_tensors, numpy_dtype
from leapp_build.runtime.sizes import zeros
from leapp_build.runtime.values import Function

Provider = str | tuple[str, dict[str, Any]]

RUNTIMES = ("onnx", "jit", "pt2", "pte")
_BFLOAT16 = "tensor(bfloat16)"
_ONNX_BFLOAT16 = 16
_MOST_BUFFERED = 4096
"""Up to this many elements in a port, copying into a bound buffer is quicker than passing the array."""


def reset_model(model: Function) -> None:
    """Only a prebuilt file can hide state from the spec's feedback edges."""
    if reset := getattr(model, "reset", None):
        reset()


def hides_state(model: Function | None) -> bool:
    return bool(getattr(model, "hides_state", False))


def load_model(
    runtime: str,
    path: Path | str,
    *,
    threads: int = 1,
    device: str = "cpu",
    providers: Sequence[Provider] | None = None,
    node: Node | None = None,
) -> Function:
    """Arguments and results are in the file's order. Given `node`, they are in its ports' order and must fit them."""
    if runtime not in RUNTIMES:
        raise InvalidBundleError(
            f"this runtime cannot run the backend `{runtime}` of {path}", hint="it runs onnx, jit, pt2 and pte"
        )
    try:
        if runtime == "onnx":
            return _load_onnx(Path(path), threads, providers or _providers_for(device), node)
        if runtime == "pte":
            from leapp_build.runtime.executorch_models import ExecuTorchModel

            return ExecuTorchModel(Path(path), threads, device)
        from leapp_build.runtime.torch_models import TorchModel

        return TorchModel(runtime, Path(path), threads, device)
    except (BundleError, UsageError):
        raise
    except ImportError as error:
        raise BundleError(f"{path} needs a package that is missing: {error}", hint="install it with pip") from error
    except Exception as error:
        raise InvalidBundleError(f"cannot load {path} as `{runtime}`: {error}") from error


def _providers_for(device: str) -> list[Provider]:
    kind, _, index = device.partition(":")
    if kind == "cpu":
        return ["CPUExecutionProvider"]
    if kind != "cuda" or not (index or "0").isdigit():
        raise UsageError(
            f"an ONNX model cannot run on the device `{device}`", hint="use cpu, cuda, cuda:N or providers"
        )
    # TF32 keeps 10 bits of a float32 product, which is not the model that was validated.
    return [("CUDAExecutionProvider", {"device_id": int(index or 0), "use_tf32": 0}), "CPUExecutionProvider"]


def _open_session(path: Path, threads: int, providers: Sequence[Provider]) -> Any:
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # The caller may have loaded it before we set that.
        onnxruntime.disable_telemetry_events()
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    available = onnxruntime.get_available_providers()
    for name in names:
        if name not in available:
            hint = "install onnxruntime-gpu" if name == "CUDAExecutionProvider" else did_you_mean(name, available)
            raise UsageError(f"this ONNX Runtime has no provider `{name}`", hint=hint)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Failures reach the caller as exceptions.
    # Idle threads would otherwise spin between ticks, and take cores from the next node and the rest of the robot.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(path), options, providers=list(providers), enable_fallback=False)
    if lost := [name for name in names if name not in session.get_providers()]:
        raise BundleError(f"the provider `{lost[0]}` failed to start for {path}", hint="check its driver and libraries")
    return session


def weights_file(model: Path) -> Path:
    """Where a model that was exported with `weights_as_inputs` has them."""
    return model.with_name(f"{model.name}.safetensors")


def _load_onnx(path: Path, threads: int, providers: Sequence[Provider], node: Node | None) -> Function:
    session = _open_session(path, threads, providers)
    stored = load_tensors(weights_file(path)) if weights_file(path).is_file() else {}
    weights = {each.name: stored[each.name] for each in session.get_inputs() if each.name in stored}
    inputs, outputs = [each for each in session.get_inputs() if each.name not in weights], session.get_outputs()
    if node is not None:
        inputs = in_port_order(inputs, node.inputs, f"{path.name} and the spec disagree on the inputs of `{node.name}`")
        outputs = in_port_order(
            outputs, node.outputs, f"{path.name} and the spec disagree on the outputs of `{node.name}`"
        )
    input_names, output_names = [*(each.name for each in inputs), *weights], [each.name for each in outputs]
    if any(each.type == _BFLOAT16 for each in (*session.get_inputs(), *outputs)):
        model = _through_ort_values(session, input_names, output_names)
    elif node is not None and not weights and _suits_buffers(session, node, outputs):
        model = BufferedModel(session, node, input_names, output_names)
    else:
        model = _through_arrays(session, input_names, output_names)
    return (lambda arrays: model([*arrays, *weights.values()])) if weights else model


def in_port_order(arguments: Sequence[Any], ports: Sequence[Port], problem: str) -> list[Any]:
    """The file's argument for each port: by name if all names agree, else all by position.

    This is the rule of LEAPP's runtime, which stored bundles rely on. The build's `match_ports` mixes the two ways,
    and then writes the spec in the file's order.
    """
    by_name = {argument.name: argument for argument in arguments}
    if len(arguments) != len(ports):
        raise InvalidBundleError(f"{problem}: {list(by_name)} against {[port.name for port in ports]}")
    if by_name.keys() == {port.name for port in ports}:
        arguments = [by_name[port.name] for port in ports]
    for argument, port in zip(arguments, ports, strict=True):
        if (dtype := _dtype_name(argument.type)) != port.dtype:
            raise InvalidBundleError(f"{problem}: `{port.name}` is {dtype} against {port.dtype}")
    return list(arguments)


def _dtype_name(onnx_type: str) -> str:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)


def _through_arrays(session: Any, input_names: list[str], output_names: list[str]) -> Function:
    return lambda arrays: session.run(output_names, dict(zip(input_names, arrays, strict=True)))


def _suits_buffers(session: Any, node: Node, outputs: Sequence[Any]) -> bool:
    """Only on the CPU: other providers copy a bound input once, when it is bound, and would miss later values."""
    ports = (*node.inputs, *node.outputs)
    return (
        session.get_providers() == ["CPUExecutionProvider"]
        and all(not port.dynamic and 0 < math.prod(port.shape) <= _MOST_BUFFERED for port in ports)
        and [tuple(each.shape) for each in outputs] == [port.shape for port in node.outputs]
        and not {each.name for each in outputs} & {each.name for each in session.get_inputs()}
    )


class BufferedModel:
    """Copying small values through buffers that are bound once costs much less than wrapping them on each call."""

    def __init__(self, session: Any, node: Node, input_names: list[str], output_names: list[str]) -> None:
        self._session, self._names = session, (input_names, output_names)
        self._arguments, self._results = list(map(zeros, node.inputs)), list(map(zeros, node.outputs))
        self._run = self.bind(self._arguments, self._results)

    def bind(self, arguments: Sequence[Array], results: Sequence[Array]) -> Callable[[], None]:
        """A call that runs the model on these buffers, which the caller must keep alive."""
        binding = self._session.io_binding()
        sides = zip((binding.bind_input, binding.bind_output), self._names, (arguments, results), strict=True)
        for bind, names, buffers in sides:
            for name, buffer in zip(names, buffers, strict=True):
                bind(name, "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data)
        return _runner(self._session, binding)

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        for index, buffer in enumerate(self._arguments):
            buffer[...] = arrays[index]
        self._run()
        return list(map(np.ndarray.copy, self._results))


def _runner(session: Any, binding: Any) -> Callable[[], None]:
    """The Python wrapper, and the options that it makes anew for each run, cost a third of a small model's time."""
    from onnxruntime import RunOptions

    if hasattr(session, "_sess") and hasattr(binding, "_iobinding"):
        return functools.partial(session._sess.run_with_iobinding, binding._iobinding, RunOptions())
    return functools.partial(session.run_with_iobinding, binding)


def _through_ort_values(session: Any, input_names: list[str], output_names: list[str]) -> Function:
    """ONNX Runtime does not convert bfloat16 to or from NumPy, so those values cross as raw memory."""
    from onnxruntime import OrtValue

    bfloat16 = numpy_dtype("bfloat16")

    def wrap(array: Array) -> Any:
        if array.dtype == bfloat16:
            return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _ONNX_BFLOAT16)
        return OrtValue.ortvalue_from_numpy(array)

    def unwrap(value: Any) -> Array:
        if value.data_type() != _BFLOAT16:
            return np.array(value.numpy())
        array = np.empty(value.shape(), bfloat16)
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
        return array

    def call(arrays: Sequence[Array]) -> Sequence[Array]:
        dense = [np.asarray(array, order="C") for array in arrays]
        feed = dict(zip(input_names, map(wrap, dense), strict=True))
        return [unwrap(value) for value in session.run_with_ort_values(output_names, feed)]

    return call
