"""Layers in float16, between ports that keep their dtypes."""

from __future__ import annotations

import copy
from collections.abc import Collection
from pathlib import Path

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from leapp_build.backends.onnx.precision.layers import Converter, Layer, graphs_of, layers_of, tidied


class Fp16(Converter):
    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__(path, scratch)
        self.layers = layers_of(self.model)

    def converted(self, layers: Collection[Layer]) -> onnx.ModelProto:
        kept = [node.name for layer in self.layers if layer not in layers for node in layer.nodes]
        model = convert_float_to_float16(
            copy.deepcopy(self.model), keep_io_types=True, disable_shape_infer=True, node_block_list=kept
        )
        self._skip_round_trips(model)
        return tidied(model)

    def _skip_round_trips(self, model: onnx.ModelProto) -> None:
        """The tool casts each result of a kept operator to float16 and back, which is what keeping it should avoid."""
        own = {node.name for layer in self.layers for node in layer.nodes}
        for graph in graphs_of(model.graph):
            added = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and node.name not in own}
            for cast in added.values():
                before = added.get(cast.input[0])
                if before and (before.attribute[0].i, cast.attribute[0].i) == _THERE_AND_BACK:
                    cast.op_type, cast.input[0] = "Identity", before.input[0]
            for node in added.values():
                if node.op_type == "Identity":
                    del node.attribute[:]


_THERE_AND_BACK = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
