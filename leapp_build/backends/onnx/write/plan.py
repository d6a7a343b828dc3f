"""What `lower` leaves for `bind`: a model whose trailing inputs are the tensors to store, and how to make each."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from leapp_build.ir.graph import Graph
from leapp_build.ir.serial import from_data, to_data

MODEL_FILE = "model.onnx"
_PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class Stored:
    name: str
    dtype: str
    shape: tuple[int, ...]
    weight: int
    """An index into the graph's weights: the tensor itself or, for a folded one, the weight that names it."""
    transposed: bool = False
    fold: int | None = None
    """The number of the model that computes it, whose inputs are named by the weights' indexes."""
    place: int = 0
    """Which of that model's outputs it is."""


@dataclass(frozen=True)
class Remark:
    """A diagnostic that holds its operation's index in place of a line, since lines must not reach the store."""

    message: str
    op: int | None = None
    level: Literal["warning", "note"] = "warning"
    hint: str = ""
    details: str = ""


@dataclass(frozen=True)
class Plan:
    stored: tuple[Stored, ...]
    remarks: tuple[Remark, ...]

    def save(self, folder: Path) -> None:
        (folder / _PLAN_FILE).write_text(json.dumps(to_data(self)), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> Plan:
        return from_data(Plan, json.loads((folder / _PLAN_FILE).read_bytes()))


def fold_file(number: int) -> str:
    return f"fold{number}.onnx"


def source_note(op: int) -> str:
    """The doc string of an operator that came from the graph's operation with this index."""
    return f"op {op}"


def source_of(note: str) -> int | None:
    return int(note[3:]) if note.startswith("op ") and note[3:].isdecimal() else None


class Names:
    """Hands out names that differ from each other and from `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.counts[wanted] = self.counts.get(wanted, 1) + 1
            name = f"{wanted}_{self.counts[wanted]}"
        self.taken.add(name)
        return name


def port_names(graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
    """Each port's name in the file. As in LEAPP, a name on both sides becomes `name_in` and `name_out`."""
    inputs, outputs = [port.name for port in graph.inputs], [port.name for port in graph.outputs]
    shared, names = set(inputs) & set(outputs), Names([*inputs, *outputs])
    return (
        {name: names.claim(f"{name}_in") if name in shared else name for name in inputs},
        {name: names.claim(f"{name}_out") if name in shared else name for name in outputs},
    )
