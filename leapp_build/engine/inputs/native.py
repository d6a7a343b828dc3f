"""Loaders and savers that open files in compiled code, where Python raises no audit event.

This list is all that is known of compiled code where `syscalls` cannot watch it.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, Literal

Access = Literal["read", "read with others", "write", "update"]
Note = Callable[[Any, Access], None]

_READERS = {
    "torch": ["from_file"],
    "torch.jit": ["load"],
    "torch.export": ["load"],
    "safetensors": ["safe_open"],
    "onnxruntime": ["InferenceSession.__init__"],
    "h5py": ["File.__init__"],
    "cv2": ["imread"],
    "mujoco": ["MjModel.from_binary_path"],
}
_SCENE_READERS = {  # A scene names further files.
    "mujoco": ["MjModel.from_xml_path", "MjModel.from_xml_string", "MjSpec.from_file", "MjSpec.from_string"],
}
_WRITERS = {
    "torch": ["save"],
    "torch.jit": ["save", "RecursiveScriptModule.save", "ScriptModule.save"],
    "torch.export": ["save"],
    "safetensors": ["serialize_file"],
    "cv2": ["imwrite"],
}
_MODES: dict[Any, Access] = {"w": "write", "w-": "write", "x": "write", "a": "update", "r+": "update"}
_TABLES: dict[Access, dict[str, list[str]]] = {"read": _READERS, "read with others": _SCENE_READERS, "write": _WRITERS}
MODULES = {module for table in _TABLES.values() for module in table}


def wrap(module: str, note: Note) -> None:
    for access, table in _TABLES.items():
        for dotted in table.get(module, ()):
            owner_name, _, name = dotted.rpartition(".")
            owner = getattr(sys.modules[module], owner_name, None) if owner_name else sys.modules[module]
            if (original := getattr(owner, name, None)) is None:
                continue
            noted = _observing(original, note, access, has_mode=module == "h5py")
            if owner_name:
                static = isinstance(inspect.getattr_static(owner, name), staticmethod)
                setattr(owner, name, staticmethod(noted) if static else noted)
            else:
                _rebind(module, name, original, noted)


def _observing(original: Any, note: Note, access: Access, *, has_mode: bool) -> Any:
    def noted(*arguments: Any, **keywords: Any) -> Any:
        if texts := [each for each in (*arguments, *keywords.values()) if isinstance(each, (str, os.PathLike))]:
            modes = (_MODES[text] for text in texts[1:] if has_mode and text in _MODES)
            note(texts[0], next(modes, access))
        return original(*arguments, **keywords)

    if isinstance(original, type):  # It stays a class, for annotations such as `safe_open | None`.
        return type(original.__name__, (), {"__new__": lambda _, *rest, **keywords: noted(*rest, **keywords)})
    return functools.wraps(original)(noted)


def _rebind(module: str, name: str, original: Any, noted: Any) -> None:
    """Also where the package, or we, imported it by name."""
    packages = (module.partition(".")[0], "leapp_build")
    for loaded_name, loaded in list(sys.modules.items()):
        public = loaded_name.partition(".")[0] in packages and "._" not in loaded_name
        if public and getattr(loaded, "__dict__", {}).get(name) is original:
            setattr(loaded, name, noted)
