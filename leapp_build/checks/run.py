"""Calls a check's function or command on a copy of the bundle."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from leapp_build.checks.results import Results, sort_results
from leapp_build.errors import CheckError, Diagnostic
from leapp_build.ir.checks import CheckRecipe
from leapp_build.runtime.spec import read_spec

_SHOWN_LINES = 10


def copy_bundle(spec: Path, published: Path, scratch: Path) -> Path:
    """Gives the copy's spec. A check may write beside it, and the store's files must stay as they are.

    A prebuilt model outside the bundle is named relative to the folder `published`, so it is copied as well.
    """
    names = [os.path.relpath(file.path, spec.parent) for file in read_spec(spec).run_files]
    outside = [name for name in names if not (spec.parent / name).exists()]
    depth = max((Path(name).parts.count("..") for name in outside), default=0)
    folder = scratch.joinpath(*["up"] * depth, spec.stem)
    shutil.copytree(spec.parent, folder)
    for name in outside:
        target = Path(os.path.normpath(folder / name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(os.path.normpath(published / name), target)
    return folder / spec.name


def run_check(recipe: CheckRecipe, spec: Path, pictures: Path) -> Results:
    """The pictures that it returns are saved in the folder `pictures`."""
    subject = f"the check `{recipe.name}`"
    returned = _call(recipe, subject, spec) if recipe.entry else _run_command(recipe, subject, spec)
    return sort_results(returned, pictures, subject, recipe.where)


def _call(recipe: CheckRecipe, subject: str, spec: Path) -> Any:
    from leapp_build.trace.loading import Restarter, call_with, resolve, user_code

    Restarter(recipe.seed).restart()
    function = resolve(str(recipe.entry), subject, recipe.where)
    with user_code(subject, recipe.where):
        return call_with(partial(function, str(spec)), recipe.args)


def _run_command(recipe: CheckRecipe, subject: str, spec: Path) -> Any:
    words = [word.replace("{spec}", str(spec)).replace("{bundle}", str(spec.parent)) for word in recipe.command]
    # The observer sees only this process, and takes a file that it opens for an input.
    for path in filter(None, [shutil.which(words[0]), *(word.partition("=")[2] for word in recipe.command)]):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            open(path, "rb").close()
    # Files and not pipes, which a process left running in the background would hold open.
    with tempfile.TemporaryFile(dir=spec.parent) as output:
        try:
            status = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=output, check=False).returncode
        except OSError as error:
            problem = f"{subject} cannot run `{words[0]}`: {error.strerror}"
            hint = "give the program and each argument as an item of the list; a script must be executable"
            raise CheckError(problem, where=recipe.where, hint=hint) from error
        output.seek(0)
        last = _echo(line.decode(errors="replace").rstrip() for line in output)
    if status:
        ending = f"was killed by {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        hint = "the task's log has all that it printed"
        raise CheckError(Diagnostic(f"the command of {subject} {ending}", recipe.where, hint, details="\n".join(last)))
    if not last or not last[-1].lstrip().startswith("{"):
        return None
    try:
        return json.loads(last[-1])
    except ValueError as error:
        problem = f"the last line that {subject} printed is not JSON: {error}"
        hint = 'print one object on one line, such as {"distance": 4.6}'
        raise CheckError(Diagnostic(problem, recipe.where, hint, details=last[-1][:500])) from error


def _echo(lines: Iterable[str]) -> list[str]:
    """Copies them to the task's log, and gives the last few that are not blank."""
    last: deque[str] = deque(maxlen=_SHOWN_LINES)
    for line in filter(None, lines):
        print(line, file=sys.stdout)
        last.append(line)
    return list(last)
