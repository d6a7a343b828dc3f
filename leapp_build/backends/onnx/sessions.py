"""Running a model that is still in memory."""

from __future__ import annotations

import onnx
import onnxruntime

_FIRST_IR_WITH_FUNCTIONS = 8
_FATAL_ONLY = 4


def lowest_ir_version(opset: int, has_functions: bool = False) -> int:
    lowest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    return max(lowest, _FIRST_IR_WITH_FUNCTIONS) if has_functions else lowest


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """On one thread and unoptimized, so that it opens quickly and always gives the same bits."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
