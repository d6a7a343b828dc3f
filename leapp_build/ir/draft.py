"""What `leapp init` learns of a user's model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Draft:
    is_function: bool = False
    call: str | None = None
    needs_weights: bool = False
    weights_at: Mapping[str, str] = field(default_factory=dict)
    """The checkpoint's `key` and `prefix`, where it needs them."""
    missing_args: tuple[str, ...] = ()
    missing_call_args: tuple[str, ...] = ()
    """With `missing_args`: parameters that have no default and are not tensors."""
    inputs: Mapping[str, list[int]] = field(default_factory=dict)
    state: Mapping[str, list[int]] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("output",)
    selects: Mapping[str, str] = field(default_factory=dict)
    """By output, where the result has keys."""
    ran: bool = False
    """Whether the model ran on these shapes. If not, they and the outputs are placeholders."""
