"""Where a tensor's or an array's elements lie, which `unsqueeze_` or setting `.data` changes with no write."""

from __future__ import annotations

from typing import Any

import torch

from leapp_build.trace.recorder.layout import storage_of


class Placement:
    def __init__(self, array: Any) -> None:
        self.array, self.key = array, _key(array)
        self._alias = array.detach() if self.key and isinstance(array, torch.Tensor) else None

    @property
    def has_changed(self) -> bool:
        return _key(self.array) != self.key

    def restore(self) -> None:
        if self._alias is not None:
            self.array.data = self._alias
        elif self.key:
            self.array.shape = self.key[0]


def _key(array: Any) -> tuple[Any, ...]:
    if not isinstance(array, torch.Tensor):
        return (array.shape,)
    if storage_of(array) is None:
        return ()
    return array.shape, array.stride(), array.data_ptr()
