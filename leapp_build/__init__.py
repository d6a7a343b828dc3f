"""Export PyTorch policy pipelines for robots.

Names load on first use, so that the command and a robot's runtime never pay for torch.
"""

from __future__ import annotations

import importlib
from typing import Any

from leapp_build.version import __version__ as __version__


def __getattr__(name: str) -> Any:
    if name == "InferenceManager":
        return importlib.import_module("leapp_build.runtime.manager").InferenceManager
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
