"""What `simplify` and an exporter agree on.

A simplified graph may hold the two operations below, and an exporter treats a Python number as a 0-d tensor.
"""

from __future__ import annotations

from typing import Protocol

import onnx_ir as ir

from leapp_build.ir.graph import Graph

CONSTANT = "constant"
"""The target of an operation whose one argument is its value, as a tensor."""
CAST = "cast"
"""The target of an operation that converts its one argument to its output's dtype."""


class Exporter(Protocol):
    def translates(self, target: str, opset: int) -> bool: ...

    def translate(self, graph: Graph, opset: int) -> ir.Model:
        """A model that takes the inputs and then the weights, at the exporter's nearest opset to `opset`."""


class Untranslatable(Exception):
    """The operation at `index` has no faithful translation."""

    def __init__(self, index: int | None, reason: str, hint: str = "") -> None:
        super().__init__(reason)
        self.index, self.reason, self.hint = index, reason, hint
