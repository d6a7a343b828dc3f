"""Says how each tensor in an ONNX file relates to the user's weights."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Container, Mapping, Sequence

import numpy as np
import onnx

from leapp_build.backends.onnx.write.plan import Stored
from leapp_build.ir.files import AuditEntry
from leapp_build.ir.graph import Weight
from leapp_build.ir.tensors import Array

AUDIT_KEY = "check_model_weights"


def audit_entry(stored: Stored, weight: Weight) -> AuditEntry:
    """For a file that we are writing, where each tensor's history is known."""
    if not weight.named:
        return AuditEntry(stored.name, "constant", stored.shape, None)
    status = "folded" if stored.fold is not None else "transposed" if stored.transposed else "matched"
    return AuditEntry(stored.name, status, stored.shape, weight.shape)


def record_audit(model: onnx.ModelProto, audit: Sequence[AuditEntry]) -> None:
    rows = [[entry.name, entry.status, entry.shape, entry.original_shape] for entry in audit]
    others = {each.key: each.value for each in model.metadata_props}
    onnx.helper.set_model_props(model, {**others, AUDIT_KEY: json.dumps(rows)})


def weight_name(name: str, known: Container[str]) -> str:
    """The weight that a tensor is named after. It has a number added where a port or its sibling had the name."""
    return name if name in known else re.sub(r"_\d+$", "", name)


def audit_model(model: onnx.ModelProto, weights: Mapping[str, Array]) -> list[AuditEntry]:
    """For any finished file: by name and shape, then by what its exporter recorded, then by value."""
    recorded = {
        row[0]: row[1] for each in model.metadata_props if each.key == AUDIT_KEY for row in json.loads(each.value)
    }
    return [_judge(tensor, weights, recorded.get(tensor.name)) for tensor in model.graph.initializer]


def _judge(tensor: onnx.TensorProto, weights: Mapping[str, Array], recorded: str | None) -> AuditEntry:
    shape = tuple(tensor.dims)
    if recorded == "constant":
        return AuditEntry(tensor.name, recorded, shape, None)
    values = None if onnx.external_data_helper.uses_external_data(tensor) else onnx.numpy_helper.to_array(tensor)
    named = weights.get(weight_name(tensor.name, weights) if recorded else tensor.name)
    if named is not None and recorded == "folded":
        return AuditEntry(tensor.name, recorded, shape, named.shape)
    for weight in weights.values() if named is None else [named]:
        for status, candidate in (("matched", weight), ("transposed", weight.T)):
            if values is not None and candidate.shape == shape and np.array_equal(candidate, values):
                return AuditEntry(tensor.name, status, shape, weight.shape)
    if named is not None:
        transposed = named.shape[::-1] == shape and (recorded == "transposed" or named.shape != shape)
        status = "transposed" if transposed else "matched" if named.shape == shape else "unknown"
        return AuditEntry(tensor.name, status, shape, named.shape)
    is_literal = math.prod(shape) <= 1 or tensor.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    return AuditEntry(tensor.name, "constant" if is_literal else "unknown", shape, None)
