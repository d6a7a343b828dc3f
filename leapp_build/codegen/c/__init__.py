"""Compiles ONNX graphs to C functions."""
