"""Turns a bundle of ONNX models into C, or into a C++ class over ONNX Runtime. It imports no torch."""
