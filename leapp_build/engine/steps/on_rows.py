"""What the steps share that run a pipeline's models together on its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from leapp_build.engine.context import Context
from leapp_build.engine.steps.export import ExportStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.recipe import Supply
from leapp_build.manifest.model import PipelineConfig
from leapp_build.manifest.settings import NodeSettings
from leapp_build.reports.outcome import TaskId


class OnRowsStep(Step):
    """Its job is watched, so the files that it reads are its inputs too."""

    trace_parts: tuple[str, ...] = ("samples", "initial")

    def __init__(
        self,
        context: Context,
        task: TaskId,
        config: PipelineConfig,
        exports: Sequence[ExportStep],
        whole: Callable[[], Pipeline],
        after: Sequence[Step],
    ) -> None:
        super().__init__(context, task, after)
        self.config, self.exports, self._whole = config, exports, whole

    @property
    def supply(self) -> Supply:
        config, whole = self.config, self._whole()
        nodes = tuple(replace(node, notes=(), refusals=()) for node in whole.nodes)
        frequency = whole.configs.get("frequency")
        rate = float(frequency) if isinstance(frequency, int | float) and frequency > 0 else None
        recordings = tuple(replace(each, reading=replace(each.reading, frequency=rate)) for each in config.recordings)
        recipes = {name: node.recipe for name, node in config.nodes.items() if node.recipe}
        pipeline = Pipeline(config.family, nodes, whole.edges, whole.outputs)
        return Supply(pipeline, recipes, config.edges, recordings, config.seed)

    def own_inputs(self) -> dict[str, str]:
        supply = self.supply
        return {
            "`recordings` or `frequency`": digest_of(supply.recordings),
            "a port or an edge": digest_of([supply.pipeline, supply.edges]),
            "a node in leapp.yaml": digest_of([supply.recipes, supply.seed]),
            **self.context.versions("onnxruntime", "torch", "numpy"),
        }

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        inputs: dict[str, tuple[str, Step]] = {}
        for export in self.exports:
            inputs |= export.model_inputs() | export.traced.inputs(*self.trace_parts)
        return inputs

    @property
    def members(self) -> list[tuple[Node, Model, NodeSettings]]:
        return [(each.traced.ports_only, each.model, each.traced.settings) for each in self.exports]
