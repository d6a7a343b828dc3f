"""Export PyTorch policy pipelines for robots.

Names load on first use, so that the command and a robot's runtime never pay for torch.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from leapp_build.version import __version__ as __version__

# ONNX Runtime reads this as it loads, here or in a process that we start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "api": ("annotate",),
    "api.script": ("start", "stop", "compile_graph"),
    "api.inspection": ("inspect", "inspect_module"),
    "api.patching": ("FunctionPatch",),
    "api.legacy": ("ExportManager",),
    "api.kinds": ("InputKindEnum", "OutputKindEnum", "Kind"),
    "api.semantics": (
        *("TensorSemantics", "TemporalAxis", "GraphConfigs"),
        *("Axis", "AxisKind", "Variable", "ExpressionFrame"),
    ),
    "errors": ("LeappError",),
    "runtime.manager": ("InferenceManager",),
}

if TYPE_CHECKING:
    from leapp_build.api import annotate as annotate
    from leapp_build.api.inspection import inspect as inspect
    from leapp_build.api.inspection import inspect_module as inspect_module
    from leapp_build.api.kinds import InputKindEnum as InputKindEnum
    from leapp_build.api.kinds import Kind as Kind
    from leapp_build.api.kinds import OutputKindEnum as OutputKindEnum
    from leapp_build.api.legacy import ExportManager as ExportManager
    from leapp_build.api.patching import FunctionPatch as FunctionPatch
    from leapp_build.api.script import compile_graph as compile_graph
    from leapp_build.api.script import start as start
    from leapp_build.api.script import stop as stop
    from leapp_build.api.semantics import Axis as Axis
    from leapp_build.api.semantics import AxisKind as AxisKind
    from leapp_build.api.semantics import ExpressionFrame as ExpressionFrame
    from leapp_build.api.semantics import GraphConfigs as GraphConfigs
    from leapp_build.api.semantics import TemporalAxis as TemporalAxis
    from leapp_build.api.semantics import TensorSemantics as TensorSemantics
    from leapp_build.api.semantics import Variable as Variable
    from leapp_build.errors import LeappError as LeappError
    from leapp_build.runtime.manager import InferenceManager as InferenceManager
else:
    __all__ = [name for names in _HOMES.values() for name in names]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
                return globals()[name]
        # `from leapp_build import resources` asks here first, and should not pay for the alias.
        is_ours = name[0] == "_" or name in ("code_owner", "resources", "trees")
        if not is_ours and (found := _alias().attribute(name)) is not None:
            return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _alias() -> Any:
    return importlib.import_module("leapp_build.api.alias")


class _InnerPaths:
    """Serves `leapp.utils.enums` and its like, but only while `leapp` is a name for this package."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        aliased = name.startswith("leapp.") and sys.modules.get("leapp") is sys.modules.get(__name__)
        return _alias().find_spec(name) if aliased else None


sys.meta_path.insert(0, _InnerPaths)
