"""Follows which modules run, for the names of weights and the module path of each operation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.aten.private.modules import module_attributes
from leapp_build.trace.frames import stack
from leapp_build.trace.recorder.layout import Layout, storage_of
from leapp_build.trace.recorder.tape import Tape

Hook = Callable[..., None]


class Modules:
    """Those of one node."""

    def __init__(self) -> None:
        self.names: dict[Layout, str] = {}
        self._taken: set[str] = set()
        self._paths: dict[int, tuple[str, tuple[str, ...]]] = {}
        self._roots: list[torch.nn.Module] = []
        self._tensors: list[torch.Tensor] = []

    def add(self, root: torch.nn.Module) -> None:
        """Name its tensors as its `state_dict` does; where another module took one of those names, under its class."""
        if id(root) in self._paths:
            return
        found = [*root.named_parameters(), *root.named_buffers()]
        for path, module in root.named_modules():
            found += [(f"{path}.{name}".lstrip("."), item) for name, item in module_attributes(module).items()]
        tensors = [
            (name, item) for name, item in found if isinstance(item, torch.Tensor) and storage_of(item) is not None
        ]
        fresh = [(name, tensor) for name, tensor in tensors if Layout.of(tensor) not in self.names]
        prefix, count = "", 0
        while any(prefix + name in self._taken for name, _ in fresh):
            count += 1
            prefix = f"{_class_name(root).lower()}_{count}."
        for name, tensor in fresh:
            self.names.setdefault(Layout.of(tensor), prefix + name)
            self._taken.add(prefix + name)
            self._tensors.append(tensor.detach())  # Alive, so that its address stays its own.
        self._roots.append(root)
        self._add_paths(root, prefix.rstrip("."), ())

    def add_owners(self, modules: Iterable[torch.nn.Module], layouts: set[Layout]) -> None:
        """Modules that never ran as a whole, though their tensors were used."""
        for module in modules:
            if id(module) not in self._paths and (unnamed := layouts - self.names.keys()):
                tensors = [*module.parameters(), *module.buffers()]
                if any(storage_of(tensor) is not None and Layout.of(tensor) in unnamed for tensor in tensors):
                    self.add(module)

    def _add_paths(self, module: torch.nn.Module, path: str, classes: tuple[str, ...]) -> None:
        self._paths.setdefault(id(module), (path, classes))
        for name, child in module.named_children():
            self._add_paths(child, f"{path}.{name}".lstrip("."), (*classes, _class_name(child)))

    def hooks(self, tape: Tape, on_root: Callable[[torch.nn.Module], None]) -> tuple[Hook, Hook]:
        """What to call before and after any module runs."""
        outer: list[tuple[str, tuple[str, ...]]] = []

        def enter(module: torch.nn.Module, _: Any) -> None:
            if id(module) not in self._paths:
                # A method other than `forward`, such as `act_inference`, runs no hook for the module that it is of.
                owners = [frame.f_locals.get("self") for frame in stack() if "self" in frame.f_code.co_varnames[:1]]
                with without_modes():
                    for root in [*(each for each in reversed(owners) if isinstance(each, torch.nn.Module)), module]:
                        self.add(root)
                        on_root(root)
            outer.append(tape.module)
            tape.module = self._paths[id(module)]

        def leave(*_: Any) -> None:
            tape.module = outer.pop() if outer else ("", ())

        return enter, leave


def _class_name(module: torch.nn.Module) -> str:
    return str(getattr(module, "original_name", type(module).__name__))
