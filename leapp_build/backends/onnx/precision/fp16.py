"""Layers in float16, between ports that keep their dtypes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from leapp_build.backends.onnx.precision.layers import Converter, Layer, bodies_of, graphs_of, layers_of, tidied

_THERE_AND_BACK = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


class Fp16(Converter):
    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__(path, scratch)
        self.layers = layers_of(self.model)

    def converted(self, layers: Collection[Layer]) -> onnx.ModelProto:
        # Keeping a conditional would keep every layer inside it.
        kept = [node.name for each in self.layers if each not in layers for node in each.nodes if not bodies_of(node)]
        model = convert_float_to_float16(
            copy.deepcopy(self.model), keep_io_types=True, disable_shape_infer=True, node_block_list=kept
        )
        own = len(self.model.graph.node)
        casts = [copy.deepcopy(node) for node in model.graph.node[own:]]
        del model.graph.node[own:]
        _skip_round_trips(casts)
        _place(casts, model.graph)
        return tidied(model)


def _skip_round_trips(casts: Sequence[onnx.NodeProto]) -> None:
    """The tool casts each result of a kept operator to float16 and back, which is what keeping it should avoid."""
    made = {cast.output[0]: (cast.input[0], cast.attribute[0].i) for cast in casts}
    for cast in casts:
        source, before = made.get(cast.input[0], ("", None))
        if (before, cast.attribute[0].i) == _THERE_AND_BACK:
            cast.op_type, cast.input[0] = "Identity", source
            del cast.attribute[:]


def _place(casts: Sequence[onnx.NodeProto], main: onnx.GraphProto) -> None:
    """The tool puts every cast in the main graph, which cannot see the values of a conditional's body."""
    homes = {name: graph for graph in graphs_of(main) for node in graph.node for name in node.output}
    homes |= {each.name: graph for graph in graphs_of(main) for each in (*graph.input, *graph.initializer)}
    sources = {cast.output[0]: cast.input[0] for cast in casts}
    for cast in casts:
        name = cast.input[0]
        while name not in homes:
            name = sources[name]
        homes[name].node.append(cast)
