"""Exports a graph with `torch.export`, hands what XNNPACK can run to it, and serializes the rest for plain kernels."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from leapp_build.aten.program import export_at_ports
from leapp_build.backends.base import ExportJob
from leapp_build.backends.layout import cannot_lower, weight_tensors
from leapp_build.backends.pt2.lowering import exportable_module
from leapp_build.errors import ExportError
from leapp_build.ir.tensors import Array
from leapp_build.runtime.executorch_models import runtime

_NAME = "executorch"


def write(job: ExportJob, weights: Mapping[str, Array], path: Path) -> None:
    _require_bounds(job)
    logging.getLogger("executorch").setLevel(logging.ERROR)
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = exportable_module(job.graph)
        module.load_state_dict(weight_tensors(job.graph, weights), strict=False)
        partitioners = [XnnpackPartitioner()] if job.params.get("delegate", "xnnpack") == "xnnpack" else []
        # The check refuses operators outside a core set, some of which have kernels. We ask the runtime instead.
        config = EdgeCompileConfig(_check_ir_validity=False)
        try:
            exported = export_at_ports(module, job.graph.inputs)
            lowered = to_edge_transform_and_lower(exported, partitioner=partitioners, compile_config=config)
            program = lowered.to_executorch()
        except Exception as error:
            raise _failure(job, str(error.__cause__ or error)) from error
        _require_kernels(job, program)
        path.write_bytes(program.buffer)


def _require_bounds(job: ExportJob) -> None:
    for port in job.graph.inputs:
        for dim in port.dynamic.values():
            if dim.max is None:
                problem = f"ExecuTorch plans its memory ahead, and the size `{dim.name}` of `{port.name}` has no bound"
                raise ExportError(problem, hint="give that axis a `max`")


def _require_kernels(job: ExportJob, program: Any) -> None:
    known = runtime().operator_registry.operator_names
    for each in program.executorch_program.execution_plan[0].operators:
        if (name := f"{each.name}.{each.overload}".removesuffix(".")) not in known:
            raise _failure(job, f"ExecuTorch has no kernel for {name}")


def _failure(job: ExportJob, cause: str) -> ExportError:
    """At the user's line, if the cause names one of the graph's operators."""
    named = re.findall(r"aten(?:::|\.|_)(\w+)", cause)
    operators = [op.target.split(".")[1] for op in job.graph.all_ops()]
    for name in (each.strip("_") for each in named):
        if name in operators:
            return ExportError(cannot_lower(_NAME, job, operators.index(name), cause))
    summary = "\n".join(cause.strip().splitlines()[:6])
    return ExportError(f"the `{_NAME}` backend failed: {summary}", hint="choose another backend")
