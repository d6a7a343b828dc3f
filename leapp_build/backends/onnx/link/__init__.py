"""Joins the ONNX files of a pipeline's nodes into one."""
