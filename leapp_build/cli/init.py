"""Write a small project that builds at once, or draft one for your own model.

The project gets leapp.yaml, the schema for your editor and entries in .gitignore. No file is ever overwritten.

  leapp init
  leapp init my-robot --github
  leapp init gait:Policy --weights logs/model_1500.pt
  leapp init exported/policy.pt                 a TorchScript or ONNX file
  leapp init logs/run/model_1500.pt             a checkpoint of rsl_rl, rl_games, skrl or Stable-Baselines3
  leapp init outputs/pretrained_model           a LeRobot policy
  leapp init Mjlab-Velocity-Flat-Unitree-G1 --weights logs/run/model_1500.pt
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from leapp_build.adapters.base import Drafted, Source
from leapp_build.cli import terminal
from leapp_build.errors import Diagnostic, Location, UsageError
from leapp_build.manifest.model import Manifest
from leapp_build.manifest.names import clean_path
from leapp_build.tools.init import scaffold
from leapp_build.tools.init.scaffold import Draft


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="MODEL | FOLDER",
        help="`module:Class`, a model, a checkpoint or a task to draft from; or the folder of the new project",
    )
    parser.add_argument("--weights", metavar="FILE", help="the checkpoint for `module:Class` or a task")
    parser.add_argument("--config", metavar="FILE", help="the settings of a checkpoint's run, if not beside it")
    parser.add_argument("--trust", action="store_true", help="unpickle any object in the files, which can run any code")
    parser.add_argument("--github", action="store_true", help="also write a GitHub Actions workflow")


def run(args: argparse.Namespace) -> int:
    folder, model = _folder_and_model(args.source)
    existing = scaffold.existing_manifest(folder)
    drafted = None if existing else _adapted(args, folder, model)
    if drafted and (existing := scaffold.existing_manifest(folder := Path())):
        model = args.source
    if args.weights and not (model or drafted):
        raise UsageError("--weights needs a model", hint="run `leapp init module:Class --weights FILE`")
    if args.config and not (drafted or existing):
        raise UsageError("--config needs a checkpoint of a framework", hint="`leapp init --help` lists them")
    files = scaffold.workflow_files() if args.github else {}
    if existing:
        if model or not files:
            hint = "edit it, or run `leapp init --github` to add only the workflow"
            raise UsageError(f"{existing} already exists, and `leapp init` never overwrites", hint=hint)
    elif drafted:
        files |= scaffold.adapted_files(drafted)
        terminal.show(drafted.notes)
    elif model:
        weights = args.weights and _existing_file(args.weights)
        files |= scaffold.drafted_files(model, weights, _draft(model, weights))
    else:
        files |= scaffold.example_files(folder)

    written = scaffold.write_new(folder, files)
    for name in files:
        if name in written:
            terminal.status("Created", str(folder / name))
        else:
            terminal.status("Kept", str(folder / name), "yellow", " already exists")
    if not existing and scaffold.ignore_outputs(folder):
        terminal.status("Updated", str(folder / ".gitignore"))
    if scaffold.WORKFLOW in written and not (folder / "requirements.txt").exists():
        hint = "list torch, what your code imports, and `leapp-build @ git+URL@COMMIT` or its wheel: it is not on PyPI"
        terminal.show([Diagnostic("the workflow installs requirements.txt, which is missing", None, hint, "warning")])
    if not existing:
        _show_next_step(folder, files["leapp.yaml"])
    return 0


def _folder_and_model(source: str | None) -> tuple[Path, str | None]:
    path = Path(os.path.expanduser(source or "."))
    if source and not path.is_dir():
        if path.is_file() or (path.suffix and ":" not in path.name):
            if path.suffix == ".py":
                raise UsageError(f"name the class in {source}", hint=f"run `leapp init {source}:Class`")
            return Path(), _existing_file(source)
        if ":" in path.name:
            place, _, name = source.rpartition(":")
            return Path(), f"{clean_path(place, Path.cwd())}:{name}"
    return path, None


def _existing_file(text: str) -> str:
    if not os.path.isfile(path := clean_path(text, Path.cwd())):
        raise UsageError(f"there is no file {text}", hint="check the path")
    return path


def _adapted(args: argparse.Namespace, folder: Path, model: str | None) -> Drafted | None:
    """Asking the adapters loads torch, so a plain new folder is not shown to them."""
    if model:
        worth_asking = os.path.isfile(model)
    else:
        worth_asking = args.source and (
            args.weights or args.source.startswith("Mjlab-") or (folder.is_dir() and any(folder.iterdir()))
        )
    if not worth_asking:
        return None
    weights, config = (path and _existing_file(path) for path in (args.weights, args.config))
    source = Source(model or clean_path(args.source, Path.cwd()), weights, config, args.trust)
    drafted: Drafted | None = _in_worker("leapp_build.tools.init.adapted:draft_pipeline", source)
    return drafted


def _in_worker(function: str, *arguments: object) -> Any:
    from leapp_build.engine.build import call_in_project

    return call_in_project(Manifest(Path.cwd() / "leapp.yaml", {}, Path.cwd() / "build"), function, *arguments)


def _draft(model: str, weights: str | None) -> Draft:
    draft: Draft = _in_worker("leapp_build.tools.init.draft:draft_node", model, weights)
    if weights and draft.is_function:
        raise UsageError(f"`{model}` is a function, so it cannot load weights", hint="name a class")
    return draft


def _show_next_step(folder: Path, manifest: str) -> None:
    left = [
        Diagnostic("this line is for you to complete", Location("leapp.yaml", number, text=line), level="warning")
        for number, line in enumerate(manifest.splitlines(), 1)
        if "# TODO" in line
    ]
    terminal.show(left)
    terminal.status("Next", "run `leapp build`" + ("" if folder == Path() else f" in {folder}"), "cyan")
