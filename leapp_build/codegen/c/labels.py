"""Tells which of the user's modules and lines an ONNX operator came from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import onnx

from leapp_build.backends.onnx.write.plan import source_of
from leapp_build.code_owner import site_folder
from leapp_build.codegen.c.writer import Label
from leapp_build.errors import Location
from leapp_build.ir.graph import Origin

_FRAME = re.compile(r'File "(.+)", line (\d+).*\n(.*)')


class Labels:
    """A build knows the graph's `origins`. A bare file has only its weights' names and its exporter's notes."""

    def __init__(self, node: str, model: onnx.ModelProto, origins: Sequence[Origin]) -> None:
        self._node, self._origins = node, origins
        self._weights = {each.name for each in model.graph.initializer if "." in each.name or "/" in each.name}

    def origin(self, node: onnx.NodeProto) -> Origin:
        if (index := source_of(node.doc_string)) is not None and index < len(self._origins):
            return self._origins[index]
        stack = next((each.value for each in node.metadata_props if each.key == "pkg.torch.onnx.stack_trace"), "")
        frames = [each for each in _FRAME.findall(stack.replace("\\", "/")) if not site_folder(each[0])]
        places = [Location(PurePosixPath(file).name, int(line), text=text) for file, line, text in frames]
        weight = next((name for name in node.input if name in self._weights), "")
        return Origin(places[-1] if places else None, re.sub(r"[./][^./]*$", "", weight))

    def of(self, nodes: Sequence[onnx.NodeProto]) -> list[Label]:
        """An operator of which nothing is known goes with the one before it."""
        labels, label = [], Label(self._node, self._node)
        for origin in map(self.origin, nodes):
            if (where := origin.where) is not None:
                name = origin.module or f"line {where.line}"
                place = ", ".join(filter(None, [self._node, origin.module, f"{where.file}:{where.line}"]))
                label = Label(f"{self._node} {name}", f"{place}: {where.text.strip()}".removesuffix(": "))
            elif origin.module:
                label = Label(f"{self._node} {origin.module}", f"{self._node}, from {origin.module} on")
            labels.append(label)
        return labels
