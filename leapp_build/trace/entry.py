"""Traces an annotated pipeline by running its entry."""

from __future__ import annotations

from dataclasses import replace

from leapp_build.ir.recipe import EntryRecipe
from leapp_build.ir.trace import Trace
from leapp_build.trace.loading import Restarter, call_with, resolve, user_code
from leapp_build.trace.session import Session
from leapp_build.trace.unused_weights import unused_weights, watching_loads


def trace_entry(recipe: EntryRecipe) -> Trace:
    subject = f"the entry `{recipe.entry}`"
    Restarter(recipe.seed).restart()
    session = Session(recipe.entry.rpartition(":")[2], recipe.nodes, recipe.shared)
    with watching_loads() as loads:
        entry = resolve(recipe.entry, subject, recipe.where)
        with user_code(subject, recipe.where), session:
            call_with(entry, recipe.args)
    trace = session.finish()
    notes = (*trace.pipeline.notes, *unused_weights(loads, trace, recipe.where))
    return replace(trace, pipeline=replace(trace.pipeline, notes=notes))
