"""Whose code a source file is. The tracer, the watch on a worker's inputs and the error messages all ask here."""

from __future__ import annotations

import functools
import os
import re
from typing import Literal

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
OURS = os.path.dirname(__file__) + os.sep
SITE_NAMES = r"[/\\](?:site-packages|dist-packages|pip_prebundle)"
"""Isaac Sim keeps torch and its other packages in folders of the last name."""
_SITE = re.compile(rf".*{SITE_NAMES}(?:[/\\]|$)")
_TYPED_IN = ("<string>", "<stdin>", "<ipython-input")

Owner = Literal["user", "ours", "standard", "installed", "generated"]


@functools.cache
def owner_of(path: str) -> Owner:
    """`path` is a code object's file name. Generated code has none, but a label such as `<eval_with_key>`."""
    if path.startswith("<"):
        return "standard" if path.startswith("<frozen") else "user" if path.startswith(_TYPED_IN) else "generated"
    path = os.path.abspath(path)
    if path.startswith(OURS):
        return "ours"
    if site_folder(path):
        return "installed"
    return "standard" if path.startswith(STANDARD_LIBRARY) else "user"


def site_folder(path: str) -> str | None:
    """The folder of installed packages that the path is in."""
    found = _SITE.match(path)
    return found.group().rstrip("/\\") if found else None
