"""Run a script written for NVIDIA LEAPP, unchanged.

Inside it, `import leapp` gives leapp-build, even where NVIDIA's package is installed. Everything after the script's
name goes to the script, and its exit status becomes ours.

  leapp run export.py --checkpoint model.pt
  leapp run --assume controller.py:42 export.py
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from leapp_build.api import alias, script
from leapp_build.api.tracing import logger
from leapp_build.cli import terminal
from leapp_build.cli.progress import announce
from leapp_build.cli.summary import show_result
from leapp_build.errors import LeappError, UsageError, did_you_mean
from leapp_build.trace.frames import is_our_file, is_user_file, location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="BRANCH",
        help="accept a Python branch on a traced value, named as its refusal names it (repeatable)",
    )
    # Only with PARSER does argparse require the script and pass on everything after it, `--` included.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, then its own arguments")


def run(args: argparse.Namespace) -> int:
    argv = args.script[args.script[0] == "--" :]
    path = Path(argv[0])
    if not path.is_file() and not (path / "__main__.py").is_file():
        hint = did_you_mean(str(path), sorted(map(str, path.parent.glob("*.py"))))
        raise UsageError(f"there is no script `{path}`", hint=hint)
    alias.install()
    script.assumed[:] = args.assume
    sys.argv = argv
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with _showing_log():
            runpy.run_path(os.path.abspath(path), run_name="__main__")
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return request.code or 0
        print(request.code, file=sys.stderr)
    except Exception as error:
        _show_failure(error, args.verbose)
    else:
        return 0
    finally:
        script.discard()
    return 1


def _show_failure(error: Exception, verbose: bool) -> None:
    report = traceback.TracebackException.from_exception(error)
    if isinstance(error, LeappError) and not verbose:
        # An error in how the API was called has no location, so point at the script's line.
        own = [each for each in report.stack if is_user_file(each.filename)]
        call = location(own[-1].filename, own[-1].lineno or 0) if own and isinstance(error, UsageError) else None
        terminal.show(replace(each, where=each.where or call) for each in error.diagnostics)
        return
    pending = [] if verbose else [report]
    for each in pending:
        each.stack[:] = [frame for frame in each.stack if not _is_plumbing(frame.filename)]
        pending += filter(None, [each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ())])
    terminal.write("\n".join(map(terminal.clean, "".join(report.format()).splitlines())))


def _is_plumbing(file: str) -> bool:
    return is_our_file(file) or file in (runpy.__file__, "<frozen runpy>")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        facts = vars(record)
        if "diagnostic" in facts:
            terminal.show([facts["diagnostic"]])
        elif "task" in facts:
            announce(facts["task"])
        elif "outcome" in facts:
            show_result(facts["outcome"], Path.cwd())


@contextlib.contextmanager
def _showing_log() -> Iterator[None]:
    """We show the build's messages, so the script's own log handlers must not repeat them."""
    handler, level, propagate = _Terminal(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
