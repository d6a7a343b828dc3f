"""Stands in for the trace of the node that `reorder: true` adds, which has no Python."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leapp_build.errors import TraceError
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Op, Value, Weight
from leapp_build.ir.pipeline import Endpoint, Node, Pipeline
from leapp_build.ir.recipe import DeclaredRecipe
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.trace.declared.ports import Upstream, feeds_of
from leapp_build.validate.effort import LEAST, affordable_growth, cost_of
from leapp_build.validate.sizes import other_sizes


def trace_reorder(recipe: DeclaredRecipe, upstream: Upstream) -> Trace:
    (feed,), orders = feeds_of(recipe, upstream).values(), recipe.reorder or {}
    given, result = feed.port, replace(feed.port, name=recipe.outputs[0].name)
    for axis, order in orders.items():
        if -axis > len(given.shape) or given.shape[axis] != len(order):
            problem = f"`reorder` has {len(order)} names for axis {axis} of a value of shape {list(given.shape)}"
            raise TraceError(problem, where=recipe.where, hint="correct the `element_names` of both ends")
    weights = {f"order_{-axis}": np.array(order, np.int64) for axis, order in orders.items()}
    builder = GraphBuilder(given, *(Weight(name, "int64", array.shape, named=False) for name, array in weights.items()))
    value = builder.given[0]
    for axis, order_ref in zip(orders, builder.given[1:], strict=True):
        arguments = (value, axis + len(given.shape), order_ref)
        (value,) = builder.add(Op("aten.index_select.default", arguments, {}, (Value.of(given),)))
    graph = builder.finish([value], [result])

    def tick(array: Array) -> Tick:
        moved = array
        for axis, order in orders.items():
            moved = np.take(moved, order, axis)
        return Tick({given.name: array}, {result.name: moved})

    runs = [Run("trace", [tick(feed.ordinary(index)) for index in range(max(len(feed.known), LEAST))])]
    if sizes := other_sizes([given], affordable_growth(cost_of(graph))):
        runs.append(Run("size", [tick(feed.sized(index, each)) for index, each in enumerate(sizes)], from_start=False))
    node = Node(recipe.name, (given,), (result,), style="declared")
    pipeline = Pipeline(node.name, (node,), (), (Endpoint(node.name, result.name),))
    return Trace(pipeline, {node.name: NodeTrace(graph, tuple(builder.origins), weights, runs, {})})
