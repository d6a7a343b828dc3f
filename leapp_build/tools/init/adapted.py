"""Asks the adapters to draft a pipeline."""

from __future__ import annotations

from leapp_build.adapters.base import Drafted, Source
from leapp_build.adapters.registry import adapters
from leapp_build.trace.loading import user_code


def draft_pipeline(source: Source) -> Drafted | None:
    for name, adapter in adapters():
        with user_code(f"the adapter `{name}`", None):
            if adapter.recognises(source):
                return adapter.draft(source)
    return None
