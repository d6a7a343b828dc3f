"""The inner names of LEAPP that public projects are known to use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leapp_build.api import annotate, tracing
from leapp_build.errors import did_you_mean
from leapp_build.ir.port import DTYPES
from leapp_build.ir.semantics import TEMPORAL_AXIS

if TYPE_CHECKING:
    import torch

__all__ = ["TEMPORAL_AXIS_SENTINEL", "ExportManager", "map_to_torch_dtype"]

TEMPORAL_AXIS_SENTINEL = TEMPORAL_AXIS


class ExportManager:
    """Holds no state: every instance speaks of the one trace that is running."""

    input_tensors = staticmethod(annotate.input_tensors)
    output_tensors = staticmethod(annotate.output_tensors)
    state_tensors = staticmethod(annotate.state_tensors)
    update_state = staticmethod(annotate.update_state)
    register_buffer = staticmethod(annotate.register_buffer)
    module = staticmethod(annotate.module)
    method = staticmethod(annotate.method)
    _method = staticmethod(annotate._method)
    mirror_leapp_tags = staticmethod(annotate.mirror_leapp_tags)

    @staticmethod
    def is_interpret_graph_enabled() -> bool:
        return tracing.active() is not None


def map_to_torch_dtype(string: str) -> torch.dtype:
    """The torch dtype that a spec's `dtype` names."""
    import torch

    if string not in DTYPES:
        raise ValueError(f"`{string}` is not a dtype of a spec; {did_you_mean(str(string), DTYPES)}")
    dtype: torch.dtype = getattr(torch, string)
    return dtype
