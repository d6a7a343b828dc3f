"""From a graph to ONNX operators, with either of torch's exporters."""
