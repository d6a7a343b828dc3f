"""Traces an annotated pipeline by running its entry."""

from __future__ import annotations

from contextlib import ExitStack, nullcontext
from dataclasses import replace

from leapp_build.ir.recipe import EntryRecipe
from leapp_build.ir.trace import Trace
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import at_start, listening
from leapp_build.trace.loading import Restarter, call_with, resolve, user_code
from leapp_build.trace.probes.checkpoint import Checkpoint
from leapp_build.trace.unused_weights import unused_weights, watching_loads


def trace_entry(recipe: EntryRecipe, checkpoint: Checkpoint | None = None) -> Trace:
    subject = f"the entry `{recipe.entry}`"
    Restarter(recipe.seed).restart()
    running, relaying, sessions = ExitStack(), ExitStack(), list[Session]()

    def begin() -> None:
        """What an entry annotates before its own `start`, such as a warm-up, is no part of the trace."""
        if not sessions or sessions[-1].has_inputs:
            relaying.close()
            running.close()
            name = recipe.entry.rpartition(":")[2]
            sessions.append(Session(name, recipe.nodes, recipe.shared, warn_one_tick=True))
            running.enter_context(sessions[-1])
            if checkpoint is not None:
                relaying.enter_context(listening(checkpoint.listener(sessions[-1], running.close)))

    with watching_loads() as loads:
        entry = resolve(recipe.entry, subject, recipe.where)
        with user_code(subject, recipe.where), running, relaying, at_start(begin):
            begin()
            with checkpoint.ending_runs() if checkpoint else nullcontext():
                call_with(entry, recipe.args)
    trace = sessions[-1].finish()
    notes = (*trace.pipeline.notes, *unused_weights(loads, trace, recipe.where))
    pipeline = replace(trace.pipeline, notes=notes, statistics=loads.statistics(trace, recipe.where))
    return replace(trace, pipeline=replace(pipeline, starts_late=len(sessions) > 1))
