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
