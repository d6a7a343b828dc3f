"""What a module holds, including what its public methods leave out."""

from __future__ import annotations

from typing import Any

import torch

_BOOKKEEPING = frozenset([*vars(torch.nn.Module()), "_flat_weights"])
"""Attributes that torch keeps for itself. A recurrent layer lists its parameters again in `_flat_weights`."""


def module_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Its own parameters, buffers and plain attributes. A buffer that is still None counts."""
    if isinstance(module, torch.jit.ScriptModule):
        found = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
        return {name: value for name, value in found if not isinstance(value, torch.ScriptModule)}
    return {
        **{name: value for name, value in vars(module).items() if name not in _BOOKKEEPING},
        **dict.fromkeys(vars(module).get("_buffers", ())),
        **dict(module.named_buffers(recurse=False)),
        **dict(module.named_parameters(recurse=False)),
    }


_VALUES: dict[str, Any] = {}
HOOKS = ("_forward_pre_hooks", "_forward_hooks")
"""These tables count only while they hold a hook, which keeps a large model quick to look through."""
_TABLES = ("_parameters", "_buffers", "_modules")


def module_fields(module: torch.nn.Module) -> dict[str, Any]:
    """Its attributes, parameters, buffers, submodules and hooks. Of TorchScript's, the tensors and plain values."""
    if isinstance(module, torch.jit.ScriptModule):
        found = module_attributes(module).items()
        values = {name: _one_object(item) for name, item in found if isinstance(item, int | float | str | None)}
        tensors = {name: item for name, item in found if isinstance(item, torch.Tensor)}
        return values | tensors | dict(module.named_children())
    own = vars(module)
    fields = {name: value for name, value in own.items() if name not in _BOOKKEEPING}
    for table in _TABLES:
        fields.update(own.get(table, ()))
    return fields | {name: own[name] for name in HOOKS if own.get(name)} | {"training": own.get("training")}


def _one_object(value: Any) -> Any:
    """TorchScript makes a new one on each read, which would pass for a change."""
    return _VALUES.setdefault(repr(value), value)


def set_module_field(module: torch.nn.Module, name: str, *value: Any) -> None:
    """Put any value where the name is kept, with none of `Module.__setattr__`'s checks. With no value, remove it."""
    if isinstance(module, torch.jit.ScriptModule):
        setattr(module, name, *value)
        return
    own = vars(module)
    if name in HOOKS and not value:
        own[name].clear()
        return
    by_kind = {"_modules": torch.nn.Module, "_parameters": torch.nn.Parameter}
    fitting = [table for table, kind in by_kind.items() if value and isinstance(value[0], kind) and name not in own]
    table = next((own[table] for table in [*(each for each in _TABLES if name in own.get(each, ())), *fitting]), own)
    table.update({name: value[0]}) if value else table.pop(name)
