"""Imports and calls the user's code, and reports its failures in the user's terms."""

from __future__ import annotations

import copy
import importlib
import importlib.util
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.script import move_code_to_cpu, named_devices
from leapp_build.errors import Diagnostic, LeappError, Location, TraceError, did_you_mean, missing_file_hint
from leapp_build.runtime.torch_models import load_script
from leapp_build.trace.frames import is_user_file, location, user_frames
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied


class Restarter:
    """Puts the process back to where user code has not yet run, as far as Python allows."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**32
        self._imported = set(sys.modules)

    def restart(self) -> None:
        for name in sys.modules.keys() - self._imported:
            path = vars(sys.modules[name]).get("__file__") if isinstance(sys.modules[name], ModuleType) else None
            if path and Path(path).is_absolute() and path.endswith(".py") and is_user_file(path):
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                if parent in sys.modules:
                    vars(sys.modules[parent]).pop(child, None)
        random.seed(self._seed)
        np.random.seed(self._seed)
        torch.manual_seed(self._seed)


@contextmanager
def user_code(doing: str, where: Location | None) -> Iterator[None]:
    """`doing` names the subject of a failure, such as "the node `policy`"."""
    try:
        with applied(table.user_code()):
            yield
    except LeappError:
        raise
    except (Exception, SystemExit) as error:
        raise TraceError(failure_of(error, doing, where)) from error


def failure_of(error: BaseException, doing: str, where: Location | None = None) -> Diagnostic:
    hint, text = "", error.msg if isinstance(error, SyntaxError) else str(error).strip()
    if isinstance(error, SystemExit):
        what, hint = f"called sys.exit({'' if error.code is None else repr(error.code)})", "return instead of exiting"
    else:
        what = f"raised {type(error).__name__}" + (f": {text}" if text else "")
    if isinstance(error, ModuleNotFoundError):
        hint = "check the name, then install the package or add its folder to `python_path`"
    return Diagnostic(f"{doing} {what}", raised_at(error) or where, hint, details=user_frames(error))


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the user's."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return location(error.filename, error.lineno)
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((location(path, line) for path, line in reversed(lines) if is_user_file(path)), None)


def in_a_file(where: Location | None) -> Location | None:
    """None for a place such as `<string>`, which the user cannot open."""
    return where if where and not where.file.startswith("<") else None


def resolve(reference: str, subject: str, where: Location | None) -> Any:
    """What `module:name` or `path.py:name` stands for. The name may be dotted."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise TraceError(f"{subject} names `{reference}`", where=where, hint="write `module:name` or `path.py:name`")
    if source.endswith(".py") and not Path(source).is_file():
        raise TraceError(f"{subject} needs {source}, which does not exist", where=where, hint=missing_file_hint(source))
    with user_code(f"importing `{source}` for {subject}", where):
        found: Any = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
        for part in name.split("."):
            found = member(found, part, f"{subject} needs `{reference}`", where)
    if not callable(found):
        raise TraceError(f"{subject} needs `{reference}` to be callable, not {type(found).__name__}", where=where)
    return found


def script_on_cpu(path: str, where: Location | None = None) -> Any:
    """A TorchScript file, also one whose code names the GPU that it was traced on."""
    try:
        module = load_script(path)
    except (RuntimeError, ValueError) as error:
        problem = f"cannot load {path} as TorchScript: {str(error).strip().splitlines()[0]}"
        raise TraceError(problem, where=where) from error
    move_code_to_cpu(module)
    if hasattr(module, "forward") and named_devices(module):
        problem = f"{path} calls `.cuda()`, and a build runs it on the CPU"
        raise TraceError(problem, where=where, hint="save it without that call")
    return module


def member(owner: Any, name: str, need: str, where: Location | None) -> Any:
    if not hasattr(owner, name):
        known = [each for each in dir(owner) if not each.startswith("_")]
        title = getattr(owner, "__name__", type(owner).__name__)
        raise TraceError(f"{need}, but `{title}` has no `{name}`", where=where, hint=did_you_mean(name, known))
    return getattr(owner, name)


def call_with(function: Callable[..., Any], args: Any) -> Any:
    """`args` is None, a mapping of keywords or a list."""
    args = copy.deepcopy(args)
    return function(**args) if isinstance(args, Mapping) else function(*(args or ()))


def _import_file(path: Path) -> ModuleType:
    """As Python would import it from the top of its package, so that its own imports work."""
    path = path.absolute()
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root != Path.cwd():
        root, names = root.parent, [root.name, *names]
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    name = ".".join(names)
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        found = None
    if found and found.origin and Path(found.origin).resolve() == path.resolve():
        return importlib.import_module(name)
    # Another module has the name.
    spec = importlib.util.spec_from_file_location(f"leapp_entry_{path.stem.replace('.', '_')}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
