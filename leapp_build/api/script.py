"""`start`, `stop` and `compile_graph`: the stages of `leapp build`, run from a script.

Where a build is already listening, because the script is a pipeline's `entry`, they only pass their arguments on.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from leapp_build.api import tracing
from leapp_build.api.patching import FunctionPatch, switches
from leapp_build.api.semantics import GraphConfigs
from leapp_build.errors import LeappError, UsageError
from leapp_build.trace.annotations import Listener, listener, starting
from leapp_build.trace.patches.apply import applied

if TYPE_CHECKING:
    from leapp_build.ir.pipeline import Pipeline
    from leapp_build.trace.annotated.session import Session

assumed: list[str] = []
"""Branches that `leapp run --assume` accepts for every trace of the script."""


@dataclass
class _Export:
    """From one `start` to the next."""

    folder: Path
    verbose: bool
    dry_run: bool
    host: Listener | None
    session: Session | None = None
    running: contextlib.ExitStack | None = None
    saved: tempfile.TemporaryDirectory[str] | None = None
    pipeline: Pipeline | None = None
    failure: LeappError | None = None

    def halt(self) -> None:
        running, self.running = self.running, None
        if running:
            running.close()


@dataclass(repr=False)
class _Block:
    """What `start` returns, for a `with` statement."""

    export: _Export

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.export.running is not None:  # The block may have called `stop` or `start` itself.
            (discard if kind else stop)()


_current: _Export | None = None


def start(
    name: str | os.PathLike[str],
    save_path: str | os.PathLike[str] = ".",
    verbose: bool = False,
    dry_run: bool = False,
    non_traced: str | Iterable[str] | None = None,
    max_cached_io: int = 5,
    global_patching: bool = True,
    patching: Iterable[FunctionPatch] | None = None,
    *,
    assume: str | Iterable[str] = (),
) -> contextlib.AbstractContextManager[None]:
    """Begin a trace, and drop any earlier one. The bundle will be `save_path/name`, and `name` may be a path.

    `dry_run` writes a spec and no models, and `non_traced` does so for some nodes. `max_cached_io` is the number of
    ticks kept for validation. `patching` applies unless `global_patching` is off. `assume` names branches to accept.

    In `with start(...):`, the end of the block calls `stop`, and an exception drops the trace and undoes its patches.
    """
    global _current
    discard()
    folder = Path(os.path.abspath(os.path.join(save_path, name)))
    if not os.fspath(name) or not folder.name:
        raise ValueError("start() needs a name for the bundle")
    starting()
    export = _Export(folder, verbose, dry_run, host=listener())
    with contextlib.ExitStack() as running:
        if (target := export.host) is None:
            from leapp_build.trace.annotated.session import Session

            target = export.session = Session(folder.name)
            running.enter_context(target)
        target.configure(
            assume=[*assumed, *_names(assume)],
            disabled="all" if dry_run else _names(non_traced),
            kept_ticks=max(1, max_cached_io),
        )
        if patching and not global_patching:
            tracing.warn("`patching` has no effect while `global_patching` is off")
        running.enter_context(applied(switches(patching or () if global_patching else ())))
        export.running = running.pop_all()
    _current = export
    return _Block(export)


def stop() -> None:
    """End the trace and undo its patches. What is wrong with the trace is left for `compile_graph` to raise."""
    export = _current
    if export is None or export.running is None:
        raise UsageError("stop() was called, but no trace is running", hint="call start() first")
    export.halt()
    session, export.session = export.session, None
    if session is None:
        tracing.mute(export.host)
        return
    try:
        trace = session.finish()
    except LeappError as error:
        export.failure = error.with_traceback(None)
        return
    # Saved now, because the script may go on to train or reload the weights that the trace shares with it.
    export.saved = tempfile.TemporaryDirectory(prefix="leapp-trace-")
    trace.save(Path(export.saved.name))
    export.pipeline = trace.pipeline


class _Default(float):
    """LEAPP's default, where the caller has given none. It is wider for half precision."""


_RTOL, _ATOL = _Default(1e-3), _Default(1e-5)


def compile_graph(
    visualize: bool = True,
    verbose: bool | None = None,
    validate: bool = True,
    rtol: float = _RTOL,
    atol: float = _ATOL,
    strict: bool = True,
    graph_configs: GraphConfigs | None = None,
) -> dict[str, bool] | bool:
    """Export, validate and publish what was traced. Only what changed since the last run is exported again.

    Returns whether each node passed validation, or True where none ran. With `strict`, a node that fails raises
    ValidationError and the previous bundle stays. `rtol` and `atol` default to 1e-3 and 1e-5, or to more for what is
    computed in half precision.
    """
    if not isinstance(graph_configs, GraphConfigs | None):
        raise TypeError(f"`graph_configs` must be a GraphConfigs, not {type(graph_configs).__name__}")
    tolerance = {name: value for name, value in (("rtol", rtol), ("atol", atol)) if not isinstance(value, _Default)}
    if not all(value >= 0 for value in tolerance.values()):
        raise ValueError("`rtol` and `atol` cannot be negative")
    export = _current
    if export is not None and export.running is not None:
        raise UsageError("compile_graph() was called while the trace is running", hint="call stop() first")
    configs = graph_configs.to_dict() if graph_configs else None
    if export is not None and export.host is not None and export.host is listener():
        export.host.configure(configs=configs)
        return True
    if export is not None and export.failure is not None:
        raise export.failure
    if export is None or export.saved is None or export.pipeline is None:
        raise UsageError("compile_graph() has no trace to export", hint="call start(), run the pipeline, then stop()")

    from leapp_build.api.reporting import LoggedProgress, conclude, logging_to_stderr
    from leapp_build.engine.script import build_script
    from leapp_build.ir.files import PIPELINE_FILE
    from leapp_build.ir.serial import to_data
    from leapp_build.trace.probes.edges import probe_saved_edges

    traced, validate = Path(export.saved.name), validate and not export.dry_run
    pipeline = dataclasses.replace(export.pipeline, configs=configs or {})
    (traced / PIPELINE_FILE).write_text(json.dumps(to_data(pipeline)), encoding="utf-8")
    if validate:
        probe_saved_edges(pipeline, traced)
    with logging_to_stderr(export.verbose if verbose is None else verbose):
        outcome = build_script(
            export.folder.name,
            traced,
            export.folder.parent,
            validate=validate,
            tolerance=tolerance,
            strict=strict,
            visualize=visualize,
            progress=LoggedProgress(),
        )
        conclude(outcome)
    verdicts = outcome.pipelines[0].verdicts
    passed = {node.name: node.name not in verdicts or not verdicts[node.name].failures for node in pipeline.nodes}
    return passed if validate else True


def discard() -> None:
    """Forget the last trace, and undo its patches if it never stopped."""
    global _current
    export, _current = _current, None
    tracing.mute(None)
    if export is not None:
        export.halt()
        if export.saved is not None:
            export.saved.cleanup()


def _names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
