"""`engine="c"`: a bundle as generated C, compiled and loaded into this process."""

from __future__ import annotations

import ctypes
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from leapp_build.codegen.c.program import Program
from leapp_build.codegen.compiler import compile_and_load
from leapp_build.codegen.interface import Interface
from leapp_build.codegen.render import HARNESS, Sources, c_sources, write_sources
from leapp_build.errors import BundleError
from leapp_build.ir.pipeline import Node
from leapp_build.ir.tensors import Array
from leapp_build.runtime.closed_loop import Ports
from leapp_build.runtime.plan import Buffers, LoadOptions, Plan
from leapp_build.runtime.sizes import misfit, zeros
from leapp_build.runtime.spec import Spec
from leapp_build.runtime.values import Function

_FAULTS = {2: "an index is out of range", 3: "an integer is divided by zero"}
"""By the header's codes. An output that is not finite is a result like any other, as it is in ONNX Runtime."""


def load(spec: Spec, _: LoadOptions) -> CompiledPlan:
    api = Interface(spec)
    return CompiledPlan(api, c_sources(api, Program(api, {}), None))


class Memory(Buffers):
    """The structs of one running copy, with each of their members as an array."""

    def __init__(self, api: Interface, library: ctypes.CDLL) -> None:
        *offsets, size = (ctypes.c_size_t * (len(api.fields) + 1)).in_dll(library, "LeappOffsets")
        self._block = np.zeros(size // 8 + 1, np.uint64)
        self.address = ctypes.c_void_p(self._block.ctypes.data)
        self.arrays = {
            field: np.ndarray(field.port.shape, field.port.dtype, self._block, offset)
            for field, offset in zip(api.fields, offsets, strict=True)
        }
        given = {field.key: self.arrays[field] for field in (*api.inputs, *api.noise)}
        self.inputs = [given[str(each)] for each in api.spec.inputs]
        self.state = [self.arrays[field] for field in api.state]
        results = {field.source: field for field in api.outputs}
        self.values = [*self.inputs, *self.state, *(self.arrays[results.get(each, each)] for each in api.made)]
        self._step = library.LeappStep

    def step(self) -> None:
        if (status := self._step(self.address)) in _FAULTS:
            raise BundleError(f"the tick failed: {_FAULTS[status]}")


class CompiledPlan(Plan):
    """A whole tick is a call of the header's `step`. Each node's own function can be called as well."""

    def __init__(self, api: Interface, sources: Sources, level: str = "-O3") -> None:
        with tempfile.TemporaryDirectory(prefix="leapp-c-") as folder:
            write_sources(sources, Path(folder))
            self._library = compile_and_load(Path(folder, HARNESS), level)
        self._api, self._memory = api, Memory(api, self._library)
        super().__init__(api.spec)

    def load(self, node: Node, options: LoadOptions) -> Function:
        function = self._library[f"LeappNode{self.spec.pipeline.nodes.index(node)}"]

        ports, count = [*map(zeros, (*node.inputs, *node.outputs))], len(node.inputs)
        pointers = (ctypes.c_void_p * len(ports))(*(each.ctypes.data for each in ports))

        def call(arrays: Sequence[Array]) -> Sequence[Array]:
            for array, buffer, port in zip(arrays, ports[:count], node.inputs, strict=True):
                if array.dtype != buffer.dtype or array.shape != buffer.shape:
                    raise BundleError(f"`{node.name}/{port.name}` {misfit(array, port)}")
                buffer[...] = array
            if status := function(self._memory.address, pointers):
                raise BundleError(f"the node `{node.name}` failed: {_FAULTS[status]}")
            return [each.copy() for each in ports[count:]]

        return call

    def buffers(self) -> Memory:
        return Memory(self._api, self._library)

    def tick(self, inputs: Ports) -> Mapping[str, Array]:
        memory, api = self._memory, self._api
        memory.run([inputs[str(each)] for each in self.spec.inputs], [inputs[str(each)] for each in self.state])
        # Where the header shows a value, it is read from there.
        fields = {each: each for each in api.made} | {each.source: each for each in (*api.state, *api.outputs)}
        return {made.key: memory.arrays[fields[made]].copy() for made in api.made}

    def passes_selftest(self) -> bool:
        return bool(self._library.LeappSelftest(self._memory.address) == 0)
