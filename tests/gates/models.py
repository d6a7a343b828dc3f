"""ONNX files for prebuilt nodes, so that most builds here run no exporter."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_model(path, nodes, inputs, outputs, weights):
    def ports(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    stored = [numpy_helper.from_array(np.asarray(value, "float32"), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "model", ports(inputs), ports(outputs), stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)


def save_gain(path, gain, size=3):
    """y = gain * x"""
    save_model(path, [helper.make_node("Mul", ["x", "gain"], ["y"])], {"x": [size]}, {"y": [size]}, {"gain": gain})
