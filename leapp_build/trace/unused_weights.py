"""Warns of tensors that were loaded from a checkpoint and that no graph reads, such as a forgotten normaliser."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.checkpoints.statistics import IS_ACCOUNTED_FOR, role_of
from leapp_build.aten.tensors import dtype_name, to_array
from leapp_build.errors import Diagnostic, Location, listed
from leapp_build.ir.pipeline import Statistics
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import Trace
from leapp_build.trace.frames import user_location
from leapp_build.trace.loading import in_a_file
from leapp_build.trace.normalisers import Read, numbers_in, read_of, stage_warnings, statistics_of
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied

_NOISE = re.compile(r"(.*\.)?(actor_|action_)?((log_?)?std|sigma)(_param|_parameter|\.weight|\.bias)?")
_TRAINS = re.compile(r"critic|(^|\.)(value|vf_|c_rnn|c_layer_norm)|_target\.")


@dataclass(frozen=True)
class Load:
    module: torch.nn.Module
    names: tuple[str, ...]
    ignored: tuple[str, ...]
    """What `strict=False` let pass."""
    statistics: Mapping[str, Array]
    where: Location | None


class Watch:
    """The files that were read, and what was loaded into modules."""

    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.loads: list[Load] = []

    def clear(self) -> None:
        self.reads, self.loads = [], []

    def statistics(self, trace: Trace, where: Location | None) -> tuple[Statistics, ...]:
        if any(node.graph is None for node in trace.nodes.values()):
            return ()
        return statistics_of(self.reads, [load.statistics for load in self.loads], trace, where)

    def loading(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def load_state_dict(module: torch.nn.Module, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
            outcome = original(module, state_dict, *args, **kwargs)
            if IS_ACCOUNTED_FOR.get():
                return outcome
            statistics = numbers_in({name: value for name, value in state_dict.items() if role_of(str(name))})
            ignored = tuple(outcome.unexpected_keys)
            self.loads.append(Load(module, tuple(state_dict), ignored, statistics, in_a_file(user_location())))
            return outcome

        return load_state_dict

    def reading(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            content, source = original(*args, **kwargs), [*args, *kwargs.values()][0]
            if not IS_ACCOUNTED_FOR.get():
                self.reads.append(read_of(source, content, in_a_file(user_location())))
            return content

        if isinstance(original, type):  # It stays a class, for annotations such as `safe_open | None`.
            return type(original.__name__, (), {"__new__": lambda _, *args, **kwargs: read(*args, **kwargs)})
        return functools.wraps(original)(read)


@contextmanager
def watching_loads() -> Iterator[Watch]:
    watch = Watch()
    with applied(table.checkpoint_loads(watch.loading, watch.reading)):
        yield watch


def unused_weights(watch: Watch, trace: Trace, where: Location | None) -> list[Diagnostic]:
    if any(node.graph is None for node in trace.nodes.values()):
        return []
    loads = watch.loads
    used = [array for node in trace.nodes.values() for array in (*node.weights.values(), *node.initial.values())]
    tensors = [load.module.state_dict() for load in loads]
    owned = {each.data_ptr() for own in tensors for each in own.values() if isinstance(each, torch.Tensor)}
    addresses = {array.ctypes.data for array in used}
    state = {name for node in trace.nodes.values() for name in node.initial}
    # A module may have been copied, scripted or moved since it was loaded, so the rest are matched by value.
    copies: dict[tuple[str, int], list[Array]] = {}
    for array in used:
        if array.ctypes.data not in owned:
            copies.setdefault((array.dtype.name, array.size), []).append(array)

    def is_used(name: str, tensor: Any) -> bool:
        if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point() or tensor.is_meta:
            return True  # Integers are counters, such as `num_batches_tracked`.
        if tensor.data_ptr() in addresses or not state.isdisjoint([name, name.replace(".", "_"), name.split(".")[-1]]):
            return True
        alike = copies.get((dtype_name(tensor.dtype), tensor.numel()), [])
        return any(np.array_equal(array.reshape(-1), to_array(tensor).reshape(-1)) for array in alike)

    taken = {name for load in loads for name in load.names if name not in load.ignored}
    warnings = [each for name, node in trace.nodes.items() for each in stage_warnings(name, node, where)]
    for load, own in zip(loads, tensors, strict=True):
        names = [name for name in load.names if name not in load.ignored and not is_used(name, own.get(name))]
        # A normaliser that keeps its variance for training is applied through its deviation.
        in_use = set(load.names) - set(load.ignored) - set(names)
        names = [name for name in names if re.sub("var$", "std", name) not in in_use and role_of(name) != "count"]
        names += [name for name in load.ignored if name not in taken]
        learned = dict(load.module.named_parameters())
        names = [name for name in names if not (name in learned and _NOISE.fullmatch(name))]
        harmless = list(filter(_TRAINS.search, names))
        names = [name for name in names if name not in harmless]
        if harmless and not names:
            problem = f"the export leaves out the checkpoint's tensors that only training needs: {_grouped(harmless)}"
            warnings.append(Diagnostic(problem, load.where or where, level="note"))
        elif names:
            problem = f"the exported graph never uses {len(names)} of the checkpoint's tensors: {_grouped(names)}"
            hint = "harmless for a part that only training needs; a normaliser must be applied inside a node"
            warnings.append(Diagnostic(problem, load.where or where, hint, "warning"))
    return list(dict.fromkeys(warnings))


def _grouped(names: list[str]) -> str:
    """Shortened by submodule, so that a large critic cannot crowd a normaliser out of the list."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.partition(".")[0], []).append(name)
    return listed(each for top, found in groups.items() for each in (found if len(found) <= 3 else [f"{top}.*"]))
