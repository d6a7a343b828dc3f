"""A recorded graph, run by eager torch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array
from leapp_build.runtime.closed_loop import Ports, TickFunction


def graph_step(graph: Graph, weights: Mapping[str, Array]) -> TickFunction:
    tensors = {name: to_tensor(array) for name, array in weights.items()}

    def step(inputs: Ports) -> Ports:
        results = run_graph(graph, tensors, [to_tensor(np.array(inputs[port.name])) for port in graph.inputs])
        return {port.name: np.array(to_array(result)) for port, result in zip(graph.outputs, results, strict=True)}

    return step
