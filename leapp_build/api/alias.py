"""Makes `import leapp` ours, with the inner paths that code written for NVIDIA's package imports from."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "leapp_build"
_INNER_PATHS = {
    "leapp.leapp": ("annotate", "start", "stop", "compile_graph"),
    "leapp.export_manager": ("ExportManager",),
    "leapp.inference_manager": ("InferenceManager",),
    "leapp.utils": (),
    "leapp.utils.dtype": ("map_to_torch_dtype",),
    "leapp.utils.enums": ("InputKindEnum", "OutputKindEnum", "Kind", "AxisKind", "ExpressionFrame"),
    "leapp.utils.tensor_description": (
        *("TensorSemantics", "TemporalAxis", "GraphConfigs", "Axis", "AxisKind", "Variable", "ExpressionFrame"),
        *("InputKindEnum", "OutputKindEnum", "Kind", "TEMPORAL_AXIS_SENTINEL", "map_to_torch_dtype"),
    ),
}


def install() -> None:
    """For the rest of this process, even if NVIDIA's package is installed or already imported."""
    ours = importlib.import_module(_PACKAGE)
    if sys.modules.get("leapp") is not ours:
        for name in [name for name in sys.modules if name.startswith("leapp.")]:
            del sys.modules[name]
        sys.modules["leapp"] = ours


def attribute(name: str) -> Any:
    """What the package offers besides its listed names: a kind's helper, or an inner module. Else None."""
    from leapp_build.api.kinds import Kind

    if name.islower() and name.upper() in Kind.__members__:
        return getattr(Kind, name)
    if f"leapp.{name}" in _INNER_PATHS and sys.modules.get("leapp") is sys.modules[_PACKAGE]:
        return importlib.import_module(f"leapp.{name}")
    return None


def find_spec(name: str) -> ModuleSpec:
    # Raising keeps the path finder from loading one of our own modules a second time, under the alias.
    if name not in _INNER_PATHS:
        raise ModuleNotFoundError(f"No module named {name!r}: leapp-build offers {', '.join(_INNER_PATHS)}", name=name)
    return ModuleSpec(name, _InnerLoader(), is_package=not _INNER_PATHS[name])


class _InnerLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        names = _INNER_PATHS[module.__name__]

        def find(name: str) -> Any:
            if name in names:
                legacy = importlib.import_module("leapp_build.api.legacy")
                return getattr(legacy if name in legacy.__all__ else sys.modules[_PACKAGE], name)
            if (inner := f"{module.__name__}.{name}") in _INNER_PATHS:
                return importlib.import_module(inner)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module).update(__all__=list(names), __getattr__=find)
