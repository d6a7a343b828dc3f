"""Compiles every node of a pipeline, and gathers what the C file's template needs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.codegen.c.function import Function, arena_name, finish
from leapp_build.codegen.c.graph import GraphWriter, OperatorError
from leapp_build.codegen.c.labels import Labels
from leapp_build.codegen.c.tensor import Buffer, Tensor, Unsupported
from leapp_build.codegen.c.unit import Unit, check_fits
from leapp_build.codegen.c.writer import Label, Writer
from leapp_build.codegen.interface import Call, Interface
from leapp_build.codegen.models import OnnxFile
from leapp_build.codegen.text import C_TYPES, word
from leapp_build.errors import Diagnostic, ExportError, Location
from leapp_build.ir.graph import Origin

MOST_MODEL_BYTES = 64 * 2**20
"""A C compiler takes about a minute, and gigabytes, for that many."""
USE_CPP = "use `codegen: cpp` or `leapp codegen --language cpp`, which runs every model that ONNX Runtime does"
_FIXED_STACK = 4096
"""For a kernel's sums when they are not kept in registers, and for what the compiler spills."""
_STACK_PER_POINTER = 32


@dataclass(frozen=True)
class NodeFunction:
    name: str
    call: Call
    ports: Sequence[Buffer]
    function: Function

    def signature(self, prefix: str) -> str:
        pointers = (each.pointer(at >= len(self.call.inputs)) for at, each in enumerate(self.ports))
        return f"static int {self.name}({', '.join([f'{prefix}_state *state', *pointers])})"


@dataclass(frozen=True)
class Arena:
    """The scratch array that all values of one dtype share."""

    dtype: str
    type: str
    name: str
    size: int


class Program:
    def __init__(self, api: Interface, origins: Mapping[str, Sequence[Origin]]) -> None:
        files = [OnnxFile.read(api.spec.models[call.node.name].files[0].path, call.node) for call in api.calls]
        if (size := sum(path.stat().st_size for each in files for path in each.files)) > MOST_MODEL_BYTES:
            problem = f"the models take {size / 2**20:.0f} MiB, and the limit for C is {MOST_MODEL_BYTES >> 20} MiB"
            raise ExportError(problem, hint=USE_CPP)
        unit, problems = Unit(api.name), list[Diagnostic]()
        self.nodes: list[NodeFunction] = []
        for call, file in zip(api.calls, files, strict=True):
            try:
                self.nodes.append(_compile(unit, call, file, origins.get(call.node.name, ())))
            except ExportError as error:
                problems += error.diagnostics
        if problems:
            raise ExportError(*problems)

        sections = [section for node in self.nodes for section in node.function.sections]
        called = {name for section in sections for line in section.lines for name in re.findall(r"(\w+)\(", line)}
        self.helpers = {name: helper for name, helper in unit.helpers.items() if name in called}
        bodies = " ".join(helper.body for helper in self.helpers.values())
        self.library = {name for name in unit.library if f"{name}(" in bodies}
        self.widths = {kernel: sorted(widths) for kernel, widths in unit.widths.items()}
        self.weights = list(unit.weights)
        self.arenas = [
            Arena(dtype, C_TYPES[dtype], arena_name(dtype), size + 64 // np.dtype(dtype).itemsize)
            for dtype, size in sorted(unit.scratch.items())
        ]
        held = [(each.port.dtype, each.size) for each in (*api.state, *api.made, *api.noise)]
        held += [(each.dtype, each.size) for each in self.arenas]
        self.state_bytes = sum(np.dtype(dtype).itemsize * size for dtype, size in held)
        pointers = max(len(node.ports) for node in self.nodes) + max(
            (len(each.buffers) for each in sections), default=0
        )
        self.stack_bytes = _FIXED_STACK + _STACK_PER_POINTER * pointers


def _compile(unit: Unit, call: Call, file: OnnxFile, origins: Sequence[Origin]) -> NodeFunction:
    node, graph = call.node, file.proto.graph
    file.load_weights()
    labels, writer = Labels(node.name, file.proto, origins), Writer(unit, Label(node.name, node.name))
    ports = (*node.inputs, *node.outputs)
    buffers = [
        Buffer(unit.variable(port.name), port.dtype, field.size, "port")
        for port, field in zip(ports, call.fields, strict=True)
    ]
    tensors = [Tensor.over(buffer, port.shape) for buffer, port in zip(buffers, ports, strict=True)]
    outputs = sorted(graph.output, key=lambda each: file.outputs.index(each.name))
    del graph.output[:]
    graph.output.extend(outputs)
    try:
        for buffer in buffers:
            check_fits(buffer.dtype, buffer.size)
        inputs = dict(zip(file.inputs, tensors, strict=False))
        GraphWriter(writer, file.proto, labels).graph(graph, inputs, tensors[len(node.inputs) :])
    except OperatorError as error:
        operator = ".".join(filter(None, [error.node.domain, error.node.op_type]))
        where = labels.origin(error.node).where
        named = f" `{error.node.name}`" if error.node.name and not where else ""
        problem = f"`{node.name}` cannot become C, because of its `{operator}` operator{named}: {error}"
        raise ExportError(problem, where=where or Location(file.path.name), hint=USE_CPP) from error
    except (Unsupported, KeyError) as error:
        raise ExportError(f"`{node.name}` cannot become C: {error}", hint=USE_CPP) from error
    writer.end_section()
    return NodeFunction(unit.names.claim(f"node_{word(node.name)}"), call, buffers, finish(unit, writer.body))
