"""An mjlab task and its checkpoint. The other modules here import mjlab."""

from __future__ import annotations

from leapp_build.adapters.base import Adapter, Drafted, Source
from leapp_build.adapters.mjlab.framework import MJLAB
from leapp_build.adapters.runs import read_config
from leapp_build.errors import UsageError


class Mjlab(Adapter):
    def recognises(self, source: Source) -> bool:
        """A task is no file. Any other name that comes with a checkpoint is taken for one."""
        return source.kind is None and (source.weights is not None or source.name.startswith("Mjlab-"))

    def draft(self, source: Source) -> Drafted:
        if source.weights is None:
            hint = f"run `leapp init {source.name} --weights logs/RUN/model_N.pt`"
            raise UsageError(f"the task {source.name} needs a checkpoint", hint=hint)
        try:
            MJLAB.require()
        except UsageError as error:
            if source.name.startswith("Mjlab-") or "not installed" not in str(error):
                raise
            hint = "run `leapp init module:Class --weights FILE`; or, for a task of mjlab, install mjlab"
            raise UsageError("--weights needs a model", hint=hint) from error
        from leapp_build.adapters.mjlab.draft import draft

        return draft(source.name, source.weights, read_config(source.config) if source.config else {})
