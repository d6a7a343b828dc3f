"""Reads a node's ONNX file, and pairs its inputs and outputs with the node's ports."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx

from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Port
from leapp_build.ir.tensors import load_tensors
from leapp_build.runtime.models import in_port_order, weights_file


class _Argument(NamedTuple):
    """As ONNX Runtime describes one."""

    name: str
    type: str


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    proto: onnx.ModelProto
    """Without the weights of side files, until `load_weights`."""
    inputs: Sequence[str]
    outputs: Sequence[str]
    """Both are the file's names, in the order of the ports."""
    takes_weights: bool
    """Whether it was exported with `weights_as_inputs`."""

    @staticmethod
    def read(path: Path, node: Node) -> OnnxFile:
        try:
            proto = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise BundleError(f"cannot load {path} as `onnx`: {error}") from error
        fed = load_tensors(weights_file(path)) if weights_file(path).is_file() else {}
        weights = {*fed, *(each.name for each in proto.graph.initializer)}

        def names(values: Iterable[onnx.ValueInfoProto], ports: Sequence[Port], side: str) -> list[str]:
            problem = f"{path.name} and the spec disagree on the {side} of `{node.name}`"
            arguments = [_Argument(each.name, _type_name(each)) for each in values]
            return [each.name for each in in_port_order(arguments, ports, problem)]

        inputs = names((each for each in proto.graph.input if each.name not in weights), node.inputs, "inputs")
        return OnnxFile(path, proto, inputs, names(proto.graph.output, node.outputs, "outputs"), bool(fed))

    @property
    def files(self) -> list[Path]:
        """The model, then the side files that it names itself."""
        entries = (entry for each in self.proto.graph.initializer for entry in each.external_data)
        sides = dict.fromkeys(self.path.parent / each.value for each in entries if each.key == "location")
        return [self.path, *sides, *([weights_file(self.path)] if self.takes_weights else [])]

    def load_weights(self) -> None:
        try:
            # ONNX refuses a side file that has several links, as those in the build's store have.
            for tensor in filter(onnx.external_data_helper.uses_external_data, self.proto.graph.initializer):
                self._read_apart(tensor)
            onnx.load_external_data_for_model(self.proto, os.fspath(self.path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise BundleError(f"cannot read the weights of {self.path}: {error}") from error
        if self.takes_weights:
            fed = load_tensors(weights_file(self.path))
            self.proto.graph.initializer.extend(onnx.numpy_helper.from_array(fed[name], name) for name in fed)

    def _read_apart(self, tensor: onnx.TensorProto) -> None:
        place = onnx.external_data_helper.ExternalDataInfo(tensor)
        if Path(place.location).anchor or ".." in Path(place.location).parts:
            raise ValueError(f"`{place.location}` is outside the model's folder")
        with (self.path.parent / place.location).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length or -1)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _type_name(value: onnx.ValueInfoProto) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()})"
