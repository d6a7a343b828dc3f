"""Export PyTorch policy pipelines for robots, and redo only what changed.

leapp init                      write a small project
leapp build                     trace, export, validate and bundle it
leapp verify build/NAME/NAME.yaml
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from leapp_build.cli import terminal
from leapp_build.errors import Diagnostic, LeappError, UsageError, did_you_mean
from leapp_build.version import __version__

_COMMANDS = (
    *("build", "status", "watch", "check", "init", "run", "lock", "clean", "cache", "schema"),
    *("verify", "replay", "inspect", "diff", "bench", "codegen"),
)
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # Garbage collection during imports and at exit would take a fifth of an unchanged build.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    args = argparse.Namespace(verbose=False)
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        return int(args.run(args))
    except KeyboardInterrupt:
        terminal.status("Interrupted", "", "red")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if args.verbose:
            import traceback

            traceback.print_exc()
        failure = _as_ours(error)
        terminal.show(failure.diagnostics)
        if getattr(args, "json", False):
            print(json.dumps({"ok": False, "tasks": [], "errors": list(map(str, failure.diagnostics)), "warnings": []}))
        return failure.exit_status


def _as_ours(error: Exception) -> LeappError:
    if isinstance(error, LeappError):
        return error
    if isinstance(error, ModuleNotFoundError):
        return LeappError(
            f"this command needs the package `{error.name}`", hint="install leapp-build with its dependencies"
        )
    if isinstance(error, OSError):
        return LeappError(f"{error.filename or 'a file'}: {error.strerror or error}")
    hint = "this is a bug in leapp-build; run again with -v for the traceback, and report it"
    return LeappError(Diagnostic(f"{type(error).__name__}: {error}", hint=hint))


def _parse(argv: list[str]) -> argparse.Namespace:
    """Only the chosen command's module is imported, unless help lists them all."""
    chosen = next((word for word in argv if not word.startswith("-")), None)
    if chosen is not None and chosen not in _COMMANDS:
        raise UsageError(f"there is no command `{chosen}`", hint=did_you_mean(chosen, _COMMANDS))
    parser = _Parser(prog="leapp", **_described(__doc__))
    parser.add_argument("--version", action="version", version=f"leapp-build {__version__}")
    verbose = "show tracebacks and every task"
    parser.add_argument("-v", "--verbose", action="store_true", help=verbose)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in [chosen] if chosen else [] if "--version" in argv else _COMMANDS:
        module = importlib.import_module(f"leapp_build.cli.{name}")
        text = _described(module.__doc__)
        command = commands.add_parser(name, help=text["description"].partition("\n")[0], **text)
        command.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=verbose)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    args = parser.parse_args(argv)
    if chosen is None:
        parser.print_help(sys.stderr)
        parser.exit(UsageError.exit_status)
    return args


def _described(docstring: str | None) -> dict[str, Any]:
    """A command's help is its docstring, whose last paragraph is examples."""
    description, _, examples = (docstring or "").replace("%", "%%").strip().rpartition("\n\n")
    epilog = "examples:\n" + "\n".join(f"  {line.strip()}" for line in examples.splitlines())
    return {"description": description, "epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, hint=f"see `{self.prog} --help`")
