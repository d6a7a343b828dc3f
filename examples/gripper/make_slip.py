"""Writes slip.onnx, which stands in for a model from another team or framework: a logistic regression."""

from pathlib import Path

import onnx
import onnx.parser

# Slip is likely when the pads press lightly, or when their force falls.
MODEL = """
<ir_version: 7, opset_import: ["" : 13]>
slip (float[1, 5] features) => (float[1, 1] risk)
<float[5, 1] weight = {-2.5, -2.5, -6.0, -6.0, 0.5}, float[1] bias = {0.5}>
{
    score = Gemm(features, weight, bias)
    risk = Sigmoid(score)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("slip.onnx"))
