"""ONNX's own node tests, for every operator that the generator claims."""

import sys
import types
import warnings

import numpy as np
import onnx
import pytest
import torch

from leapp_build.codegen.c.operators import COVERED
from leapp_build.codegen.text import C_TYPES
from tests.codegen.compiling import QUICK_SANITIZERS, Case, differences, needs, run_cases

# The inputs that decide a size, and so must be constants.
SIZES = {
    **dict.fromkeys(("ConstantOfShape", "Range"), range(3)),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Split", "Resize"), range(1, 5)),
    **dict.fromkeys(("CumSum", "CumProd", "TopK", "OneHot", "AffineGrid"), (1,)),
    **{name: (1,) for name in COVERED if name.startswith("Reduce")},
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    "Pad": (1, 3),
    "Loop": (0, 1),
    "Dropout": (2,),
}
# These are written otherwise when all inputs but the first are weights.
WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "BatchNormalization", "Pow", "Trilu"}
WEIGHTED |= {"Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements"}
# It divides by the places that `ceil_mode` adds beyond the padding, which neither torch nor ONNX Runtime does.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value if isinstance(value, (np.ndarray, np.generic)) else None)


def node_tests():
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("ignore")
        # Not claimed, and half of the time that the suite takes to compute its answers.
        patch.setitem(sys.modules, "onnx.backend.test.case.node.lppool", types.ModuleType("lppool"))
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases(None)


def claimed_cases():
    cases = {}
    for test in node_tests():
        case = Case(test.model, *([*map(as_array, side)] for side in test.data_sets[0]))
        nodes, names = test.model.graph.node, [each.name for each in test.model.graph.input]
        if "_expanded" in test.name or "training" in test.name or any(each.op_type not in COVERED for each in nodes):
            continue
        if all(each.dtype.name in C_TYPES for each in (*case.inputs, *case.outputs)):
            sizes = {name for each in nodes for at, name in enumerate(each.input) if at in SIZES.get(each.op_type, ())}
            cases[test.name] = case.with_constants([at for at, name in enumerate(names) if name in sizes])
            if nodes[0].op_type in WEIGHTED:
                cases[f"{test.name}_with_weights"] = case.with_constants(range(1, len(names)))
    return cases


@needs("gcc")
def test_every_claimed_operator_passes_under_the_sanitizers(tmp_path):
    cases = claimed_cases()
    tested = {node.op_type for case in cases.values() for node in case.model.graph.node}
    assert tested >= COVERED and len(cases) > 1000
    if DISPUTED in cases:
        x = torch.tensor(cases[DISPUTED].inputs[0])
        sums = [
            torch.conv3d(torch.constant_pad_nd(each, [0, 1] * 3), torch.ones(1, 1, 5, 5, 5), None, 3, 0, 2)
            for each in (x, x * 0 + 1)
        ]
        cases[DISPUTED].outputs = [(sums[0] / sums[1]).numpy()]
    assert differences(cases, run_cases(tmp_path, cases, "-O0", *QUICK_SANITIZERS, compiler="gcc")) == {}
