"""Puts weights into a `.pt2` archive. Loading the program to save it again would import the whole exporter."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from leapp_build.aten.private.pt2_archive import weight_records
from leapp_build.backends.archive import read_records, write_records
from leapp_build.backends.layout import weight_tensors
from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array


def bind(graph: Graph, lowered: Path, weights: Mapping[str, Array], path: Path) -> None:
    records = read_records(lowered)
    write_records({**records, **weight_records(records, weight_tensors(graph, weights))}, path)
