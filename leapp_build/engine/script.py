"""The stages after the trace, for a script that has traced in its own process."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from leapp_build.engine.build import open_context, run_build
from leapp_build.engine.context import BuildOptions
from leapp_build.engine.inputs.fingerprints import Project
from leapp_build.engine.plan import PipelinePlan
from leapp_build.engine.steps.trace import ScriptTrace
from leapp_build.engine.store.local import STATE_FOLDER, TaskResult
from leapp_build.engine.workers.pool import Pool
from leapp_build.ir.files import PIPELINE_FILE
from leapp_build.ir.recipe import EntryRecipe
from leapp_build.manifest.model import PipelineConfig, Settings
from leapp_build.reports.outcome import BuildOutcome, Progress


def build_script(
    name: str,
    traced: Path,
    save_path: Path,
    *,
    validate: bool,
    tolerance: Mapping[str, float],
    strict: bool,
    visualize: bool,
    progress: Progress,
) -> BuildOutcome:
    """`traced` is a saved Trace. The bundle goes to `save_path/name`, and the store beside it.

    `tolerance` has those of `rtol` and `atol` that the script gave.
    """
    settings = Settings(validation={**tolerance, "strict": strict})
    config = PipelineConfig(name, name, defaults=settings, recipe=EntryRecipe(name))
    # As in LEAPP, every node is validated before a failure is raised.
    options = BuildOptions(validate=validate, picture=visualize, keep_going=True)
    with Pool() as pool:
        pool.inherit()
        with open_context(Project(Path.cwd()), save_path / STATE_FOLDER, save_path, options, progress, pool) as context:
            with context.store.scratch() as folder:
                files = context.store.take_folder(Path(shutil.copytree(traced, folder / "trace")))
            result = TaskResult(files, json.loads((traced / PIPELINE_FILE).read_bytes()))
            return run_build(context, [PipelinePlan(context, config, None, ScriptTrace(context, config, result))])
