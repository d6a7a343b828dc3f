"""A session that also applies what leapp.yaml says about ports that only the code can name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import Values


class ConfiguredSession(Session):
    def __init__(self, name: str, nodes: Mapping[str, NodeOptions], shared: NodeOptions, warn_one_tick: bool) -> None:
        super().__init__(name, nodes, shared, warn_one_tick)
        self._first_sizes: dict[tuple[str, int], int] = {}
        self.has_heard = False

    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        self.has_heard = True
        for axis, dim in self._options_of(node).input_axes.items():
            for port, value in values.items():
                if axis < value.ndim:
                    size = int(value.shape[axis])
                    shared = self._first_sizes.setdefault((node, axis), size) == size
                    name = dim.name if shared else re.sub(r"\W", "_", f"{port}_{dim.name}")
                    self.describe(node, "input", port, {}, {axis: replace(dim, name=name)})
        return super().inputs(node, values)

    def state(self, node: str, values: Values) -> dict[str, Any]:
        self.has_heard = True
        return super().state(node, values)

    def outputs(
        self, node: str, values: Values, static: Values, export_with: str | None, backend_params: Mapping[str, Any]
    ) -> None:
        if path := self._options_of(node).model_path:
            backend_params = {"model_path": path, **backend_params}
        super().outputs(node, values, static, export_with, backend_params)
