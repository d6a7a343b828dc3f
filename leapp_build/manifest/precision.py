"""Reads a node's `precision`, and finds the outputs that its budget names."""

from __future__ import annotations

from typing import Literal, cast

from leapp_build.errors import ManifestError, did_you_mean
from leapp_build.ir.pipeline import Endpoint, Pipeline, ports_of
from leapp_build.ir.precision import EVERY_OUTPUT, Precision
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import IN_CODE, UNKNOWN, Context
from leapp_build.manifest.problems import quoted
from leapp_build.manifest.settings import NO_BACKEND


def read_precision(node: Item, backend: str, context: Context) -> Precision | None:
    item = node.get("precision")
    given = item and item.data is not None and (item if isinstance(item.data, str) else item.get("to"))
    to = given and context.choice(given, "precision", ("fp32", "fp16", "int8"))
    if item is None or not to or to == "fp32":
        return None
    if backend not in (IN_CODE, UNKNOWN, NO_BACKEND) and not backend.startswith("onnx"):
        problem = f"`precision` needs an ONNX model, and the backend of {quoted(node.name)} is `{backend}`"
        context.problems.add(problem, item.key_where, "give the node `backend: onnx`")
    budget = item.value("budget", {})
    limits = (
        {str(key).strip(): limit for key, limit in budget.items()}
        if isinstance(budget, dict)
        else {EVERY_OUTPUT: budget}
    )
    return Precision(cast(Literal["fp16", "int8"], to), limits, item.key_where)


def budget_of(node: str, precision: Precision, pipeline: Pipeline) -> dict[str, float]:
    """By `node/port`. Any node's output may be named, and a bare port's name means one that the pipeline returns."""
    every, limits = ports_of(pipeline, "output"), dict[Endpoint, float]()
    for name, limit in sorted(precision.budget.items(), key=lambda item: "/" in item[0]):
        found = [each for each in pipeline.outputs if name in (EVERY_OUTPUT, each.port)]
        found = found or [each for each in every if name in (str(each), each.port)]
        if not found:
            hint = did_you_mean(name, map(str, [*pipeline.outputs, *every]))
            raise ManifestError(
                f"the `budget` names {quoted(name)}, which is no output", where=precision.where, hint=hint
            )
        limits |= dict.fromkeys(found, float(limit))
    if limits and not any(node in pipeline.upstream_of(each.node) for each in limits):
        problem = f"no output in the `budget` depends on {quoted(node)}"
        raise ManifestError(problem, where=precision.where, hint="name an output that its error would reach")
    return {str(each): limit for each, limit in limits.items()}
