"""Loads and runs bundles. ONNX bundles need no torch."""
