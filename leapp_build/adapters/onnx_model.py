"""An ONNX file, as a prebuilt node."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from leapp_build.adapters.base import Adapter, Drafted, Source, todo
from leapp_build.adapters.runs import pipeline_name
from leapp_build.backends.prebuilt.hazards import state_pairs
from leapp_build.backends.prebuilt.ports import FilePort, file_ports
from leapp_build.errors import UsageError
from leapp_build.ir.file_kinds import FileKind


class OnnxModel(Adapter):
    def recognises(self, source: Source) -> bool:
        return source.kind is FileKind.ONNX

    def draft(self, source: Source) -> Drafted:
        try:
            given, results = file_ports("onnx", Path(source.name))
        except Exception as error:
            raise UsageError(f"{source.name} is incomplete or damaged: {error}", hint="copy it again") from error
        inputs, state = {_name(port): _declared(port) for port in given}, {}
        outputs = [_name(port) for port in results]
        for name, (before, after) in state_pairs(given, results).items():
            if (before.name, after.name) == (f"{name}_in", f"{name}_out") and name not in (*inputs, *outputs):
                state[name], outputs[outputs.index(after.name)] = inputs.pop(before.name), name
            else:
                inputs[_name(before)]["feedback"] = todo(f"policy/{_name(after)}", "their names suggest state")
        params = {"model_path": source.name, "copy_original_model": True}
        node = {"backend": "none", "backend_params": params, "inputs": inputs, "state": state, "outputs": outputs}
        return Drafted(
            pipeline_name(Path(source.name).stem), {"nodes": {"policy": {key: node[key] for key in node if node[key]}}}
        )


def _name(port: FilePort) -> str:
    return port.name.replace("/", "_")


def _declared(port: FilePort) -> dict[str, Any]:
    """An open first axis is the batch, which is 1 on a robot."""
    sizes = [size if isinstance(size, int) else 1 for size in port.shape or ()]
    known = port.shape is not None and all(isinstance(size, int) for size in port.shape[1:])
    shape = sizes if known else todo(sizes, f"the file leaves sizes open: {list(port.shape or '?')}")
    return {"shape": shape} | ({} if port.dtype == "float32" else {"dtype": port.dtype})
