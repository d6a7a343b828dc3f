"""Layers in int8, with a scale for each channel.

Products and LSTMs find their input's range on each run, which is both faster and closer than a fixed one. Convolutions
are fast only with fixed ranges, so those are calibrated.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_infer_metadata

from leapp_build.backends.onnx.precision.layers import Converter, Layer, bodies_of, layers_of, tidied
from leapp_build.ir.tensors import Array

_DYNAMIC = ("MatMul", "Gemm", "LSTM")
_AROUND_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool", "AveragePool", "GlobalAveragePool")
_FIRST_OPSET_WITH_CHANNELS = 13
_SEVEN_BITS = True
"""With eight, the sums overflow on x86 processors without VNNI, and the budget would hold on some machines only."""


class Int8(Converter):
    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__(path, scratch)
        logging.getLogger().setLevel(logging.ERROR)  # The tools advise a preparation that has been done.
        outermost = {node.name for node in self.model.graph.node}
        weighted = [layer for layer in layers_of(self.model) if layer.size]
        self._dynamic = [layer for layer in weighted if layer.nodes[0].op_type in _DYNAMIC]
        self._static = [
            each for each in weighted if each.nodes[0].op_type == "Conv" and each.nodes[0].name in outermost
        ]
        self._quantised = self._all_dynamic() if self._dynamic else self.model
        self.layers = [layer for layer in weighted if layer in self._dynamic or layer in self._static]
        self._ranges: Any = None

    def _all_dynamic(self) -> onnx.ModelProto:
        """Once, since the tool takes seconds. Each trial then puts some layers back."""
        source, target = self.scratch / "float.onnx", self.scratch / "dynamic.onnx"
        onnx.save(self.model, source)
        quantization.quantize_dynamic(
            source,
            target,
            ["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=_SEVEN_BITS,
            # It turns a Gemm into a MatMul and an Add first.
            nodes_to_quantize=[layer.nodes[0].name + end for layer in self._dynamic for end in ("", "_MatMul")],
            extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        return onnx.load(target)

    def calibrate(self, samples: Sequence[Mapping[str, Array]]) -> None:
        if self._static:
            source, watched = self.scratch / "float.onnx", self.scratch / "watched.onnx"
            onnx.save(self.model, source)
            calibrator = quantization.create_calibrator(source, ["Conv", *_AROUND_CONVOLUTIONS], str(watched))
            calibrator.collect_data(_Samples(samples))
            self._ranges = calibrator.compute_data()

    def converted(self, layers: Collection[Layer]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._quantised)
        kept = {layer.nodes[0].name for layer in self._dynamic if layer not in layers}
        _put_back(model.graph, self.model.graph, kept)
        if static := [layer for layer in self._static if layer in layers]:
            add_infer_metadata(model)
            opset = next(each.version for each in model.opset_import if not each.domain)
            weights, activations = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
            quantizer = quantization.QDQQuantizer(
                *(model, opset >= _FIRST_OPSET_WITH_CHANNELS, _SEVEN_BITS, weights, activations, self._ranges),
                *(self._convolutions(static), [], ["Conv", *_AROUND_CONVOLUTIONS], {}),
            )
            model = quantizer.quantize_model()
        return tidied(model)

    def _convolutions(self, layers: Sequence[Layer]) -> list[str]:
        """With the operators between them, so that a value stays in int8 from one to the next."""
        names, quantised = [], set[str]()
        for layer in layers:
            for node in layer.nodes:
                follows = node.op_type in _AROUND_CONVOLUTIONS and not quantised.isdisjoint(node.input)
                if node is layer.nodes[0] or follows:
                    names.append(node.name)
                    quantised.update(node.output)
        return names


def _put_back(graph: onnx.GraphProto, original: onnx.GraphProto, kept: Collection[str]) -> None:
    """A quantised layer ends in an operator with the outputs of the float one, which takes its place again."""
    by_outputs = {tuple(node.output): node for node in original.node}
    for node in graph.node:
        if (before := by_outputs.get(tuple(node.output))) is None:
            continue
        if before.name in kept:
            node.CopyFrom(before)
        for inner, inner_before in zip(bodies_of(node), bodies_of(before), strict=True):
            _put_back(inner, inner_before, kept)
    present = {each.name for each in graph.initializer}
    graph.initializer.extend(each for each in original.initializer if each.name not in present)


class _Samples:
    def __init__(self, samples: Iterable[Mapping[str, Array]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Array] | None:
        return next(self._samples, None)
