"""Converts some layers of a saved model to fp16 or int8, with ONNX Runtime's tools. No torch."""
