"""The writes into tensors that a run has made, so that they can be taken back and made again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from leapp_build.trace.python.sharing import SharingMemory
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.values import Value


@dataclass(frozen=True, eq=False)
class Held:
    place: torch.Tensor
    value: Value
    data: torch.Tensor


class Journal:
    def __init__(self, memory: SharingMemory) -> None:
        self.memory = memory
        self.entries: list[Held] = []

    def before_write(self, target: torch.Tensor) -> None:
        view = self.memory.view(target, self.memory.tape.horizon)
        self.entries.append(self.held(view.root if view and view.step and self.memory.varies(target) else target))

    def held(self, place: torch.Tensor) -> Held:
        with self._own_work():
            return Held(place.detach(), self.memory.read(place), place.detach().clone())

    def places_since(self, mark: int) -> dict[Layout, torch.Tensor]:
        return {Layout.of(entry.place): entry.place for entry in self.entries[mark:]}

    def write(self, contents: Iterable[Held]) -> None:
        for each in contents:
            self.before_write(each.place)
            self._put(each)

    def rewind(self, mark: int) -> None:
        while len(self.entries) > mark:
            self._put(self.entries.pop())

    def _put(self, held: Held) -> None:
        with self._own_work():
            self.memory.block(held.place).before_write()
            overwrite(held.place, held.data)
            self.memory.write(held.place, held.value)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        before, self.memory.follows_program = self.memory.follows_program, False
        try:
            yield
        finally:
            self.memory.follows_program = before


def overwrite(place: torch.Tensor, data: torch.Tensor) -> None:
    with torch.inference_mode(place.is_inference()), torch.no_grad():
        place.data.copy_(data)
