"""A function for each ONNX operator. It takes the writer, the inputs and the attributes, and gives the outputs.

An attribute that a function does not name is refused. One that names `opset` or `outputs` is given the version of the
operator's definition, or the names of the outputs that the model asks for.
"""

from leapp_build.codegen.c.operators import (  # noqa: F401  Each adds its operators to the table.
    elementwise,
    indexing,
    layout,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    registry,
    resize,
    sampling,
    windows,
)

NEWEST_OPSET = 29
EXPANDED = ("Attention", "RotaryEmbedding", "SwiGLU", "GeGLU", "AffineGrid", "MeanVarianceNormalization", "Shrink")
"""These are written by their definitions in the ONNX standard."""
COVERED = {*registry.OPERATORS, *EXPANDED, "If", "Loop"}
