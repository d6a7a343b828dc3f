"""Finds the machine's C compiler, and loads what it makes."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from leapp_build.errors import Diagnostic, MachineError

_INSTALL = {
    "darwin": "run `xcode-select --install`",
    "win32": "install MinGW-w64's gcc, as with `conda install -c conda-forge gcc`",
}
_INSTALL_ON_LINUX = "install gcc or clang, as with `sudo apt install gcc libc6-dev`"


def find_compiler() -> list[str]:
    """The command in the variable `CC`, or else the usual ones."""
    given = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    for command in [given] if given else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    problem = f"`CC` is `{given[0]}`, which was not found" if given else "there is no C compiler"
    hint = f"{_INSTALL.get(sys.platform, _INSTALL_ON_LINUX)}, or set `CC` to a compiler for this machine"
    raise MachineError(f"{problem}, and the generated C needs one to run", hint=hint)


def compile_and_load(source: Path, level: str = "-O3") -> ctypes.CDLL:
    """For this very processor."""
    compiler = find_compiler()
    native = ["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []
    with tempfile.TemporaryDirectory(prefix="leapp-c-", ignore_cleanup_errors=True) as folder:
        library = os.path.join(folder, "pipeline.so")
        flags = [level, *native, "-std=c99", "-fno-math-errno", "-shared", "-fPIC", "-pipe"]
        command = [*compiler, *flags, os.path.abspath(source), "-o", library, "-lm"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode == 0:
                return ctypes.CDLL(library)
            problem, details = "cannot compile the generated C", "\n".join(done.stderr.splitlines()[:20])
        except OSError as error:
            problem, details = "made nothing that this machine can load", str(error)
    hint = "`CC` must be gcc or clang for this machine, with the C library's headers, and `TMPDIR` must allow programs"
    raise MachineError(Diagnostic(f"`{shlex.join(compiler)}` {problem}", hint=hint, details=details))
