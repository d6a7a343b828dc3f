"""The reader and runtime that a bundle must suit."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    reader: str | None = None
    """`isaac-ros`, or None for any reader of LEAPP's format."""
    onnxruntime: str | None = None
    """The oldest ONNX Runtime that must load the models, such as `1.16`."""
