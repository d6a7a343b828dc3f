"""Linking: a pipeline of ONNX nodes as one model."""
