"""The steps of one pipeline, and their order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from leapp_build.engine.context import Context
from leapp_build.engine.provenance import checkpoints_of
from leapp_build.engine.steps.bundle import BundleStep
from leapp_build.engine.steps.check import CheckStep
from leapp_build.engine.steps.codegen import CodegenStep
from leapp_build.engine.steps.export import ExportStep, ModelStep
from leapp_build.engine.steps.precision import PrecisionStep
from leapp_build.engine.steps.publish import PublishingStep, PublishStep
from leapp_build.engine.steps.replay import ReplayStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.trace import DeclaredTrace, EntryTrace, TraceStep
from leapp_build.engine.steps.validate import ValidateStep
from leapp_build.errors import LeappError, UsageError, did_you_mean
from leapp_build.ir.pipeline import Edge, Endpoint, Pipeline, reachable
from leapp_build.manifest.model import Manifest, PipelineConfig
from leapp_build.manifest.wiring import compose
from leapp_build.reports.outcome import PipelineOutcome, TaskId

Selection = dict[str, set[str] | None]
"""The wanted nodes of each wanted pipeline. None is all of them."""


def select(manifest: Manifest, targets: Sequence[str]) -> Selection:
    """A target is PIPELINE or PIPELINE/NODE. A matrix's name stands for all its combinations."""
    chosen: Selection = {} if targets else dict.fromkeys(manifest.pipelines)
    for target in targets:
        name, _, node = target.partition("/")
        configs = [config for config in manifest.pipelines.values() if name in (config.name, config.family)]
        if not configs:
            known = dict.fromkeys(
                each for config in manifest.pipelines.values() for each in (config.family, config.name)
            )
            owners = [f"{config.name}/{name}" for config in manifest.pipelines.values() if name in config.nodes]
            hint = f"for that node, write `{owners[0]}`" if owners else did_you_mean(name, known)
            raise UsageError(f"there is no pipeline `{name}`", hint=hint)
        for config in configs:
            if node and config.recipe is None:
                _require_nodes(config.name, [node], config.nodes)
            nodes = chosen.get(config.name, set())
            chosen[config.name] = nodes | {node} if node and nodes is not None else None
    return chosen


class PipelinePlan:
    def __init__(
        self,
        context: Context,
        config: PipelineConfig,
        wanted: set[str] | None,
        given: TraceStep | None = None,
        *,
        competes: bool = False,
    ) -> None:
        """`given` stands in for the traces that `config` would call for. It `competes` if `select` will rank it."""
        self.context, self.config, self._wanted, self.competes = context, config, wanted, competes
        self.traces = [given] if given else self._trace_steps()
        self.later: list[Step] = []
        self._mark_optional(self.traces)
        self._exports: dict[str, ExportStep] = {}
        self._converted: dict[str, PrecisionStep] = {}
        self._validations: list[ValidateStep] = []
        self.checks: dict[str, CheckStep] = {}
        self._bundle: BundleStep | None = None
        self._publisher: PublishingStep | None = None
        self._whole: Pipeline | None = None

    def _trace_steps(self) -> list[TraceStep]:
        config = self.config
        if config.recipe is not None:
            return [EntryTrace(self.context, config, config.recipe)]
        forward = [edge for edge in config.edges if not edge.feedback]
        needed = reachable(self._wanted or config.nodes, [(edge.target.node, edge.source.node) for edge in forward])
        steps: dict[str, TraceStep] = {}
        feeds: dict[str, dict[str, Endpoint]] = {}
        for edge in forward:
            feeds.setdefault(edge.target.node, {})[edge.target.port] = edge.source
        for name, node in config.nodes.items():
            if name in needed and node.recipe is not None:
                sources = {port: (steps[source.node], source) for port, source in feeds.get(name, {}).items()}
                steps[name] = DeclaredTrace(self.context, config, node.recipe, sources)
        return list(steps.values())

    @property
    def knows_its_nodes(self) -> bool:
        """Whether leapp.yaml declares the nodes. Those of annotated code are known only after the trace."""
        return self.traces[0].task.node is not None

    def plan_later_steps(self) -> list[Step]:
        """Everything after the traces. For annotated code, call it once the trace has ended."""
        context = self.context
        if self.knows_its_nodes:
            tracers, edges = {str(step.task.node): step for step in self.traces}, self.config.edges
        elif (trace := self.traces[0]).succeeded:
            tracers, edges = dict.fromkeys(trace.nodes, trace), trace.pipeline.edges
            _require_nodes(self.config.name, self._wanted or (), tracers)
        else:
            tracers, edges = {}, ()
        wanted = tracers.keys() if self._wanted is None else self._wanted
        complete = self._wanted is None or (bool(tracers) and wanted >= {*tracers, *self.config.nodes})
        self._exports = {name: ExportStep(context, step, name) for name, step in tracers.items() if name in wanted}
        loops = _loops(edges) if complete else {}
        for name, export in self._exports.items() if context.options.validate else ():
            loop = [each for other, each in self._exports.items() if other in loops[name]] if name in loops else []
            self._validations.append(ValidateStep(context, export, loop, self.whole, self.traces if loop else ()))
        self.later = [*self._exports.values(), *self._validations]
        if complete:
            self._plan_real_inputs()
            self._plan_bundle()
        self._mark_optional(self.later)
        return self.later

    def _plan_real_inputs(self) -> None:
        config, exports, before = self.config, [*self._exports.values()], self.traces + self.later
        if config.has_real_inputs and exports and self.context.options.validate:
            self.later.append(
                ReplayStep(self.context, TaskId("replay", config.name), config, exports, self.whole, before)
            )
        for name, export in self._exports.items():
            if name in config.nodes and config.nodes[name].precision:
                earlier = [*self._converted.values()]
                self._converted[name] = PrecisionStep(config, export, exports, earlier, self.whole, before)
                self.later.append(self._converted[name])

    def _plan_bundle(self) -> None:
        config, before = self.config, self.traces + self.later
        is_last = not (config.checks or config.codegen)
        self._bundle = BundleStep(self.context, config, self.models, self.whole, before, publishes=is_last)
        bundle: PublishingStep = self._bundle
        if config.codegen:
            self.later.append(bundle)
            bundle = CodegenStep(self._bundle, config.codegen, publishes=not config.checks)
        self.checks = {name: CheckStep(bundle, check) for name, check in config.checks.items()}
        self._publisher = bundle
        self.later += [bundle, *self.checks.values()]
        if self.checks:
            self._publisher = PublishStep(bundle, [*self.checks.values()])
            self.later.append(self._publisher)

    def _mark_optional(self, steps: Sequence[Step]) -> None:
        """A combination that cannot be put in the output folder is no worse a policy, so publishing never is."""
        for step in steps:
            step.optional = self.competes and not isinstance(step, PublishStep)

    @property
    def models(self) -> list[ModelStep]:
        """What makes each node's model for the bundle."""
        return [self._converted.get(name, export) for name, export in self._exports.items()]

    @property
    def gates(self) -> list[Step]:
        """The steps that decide whether the bundle may be published."""
        return [step for step in self.traces + self.later if not isinstance(step, PublishStep)]

    def whole(self) -> Pipeline:
        """The traced nodes joined, with leapp.yaml's semantics."""
        if self._whole is None:
            config, traced = self.config, {name for step in self.traces for name in step.nodes}
            if self.knows_its_nodes:
                nodes = {name: node for name, node in config.nodes.items() if name in traced}
                edges = tuple(edge for edge in config.edges if {edge.source.node, edge.target.node} <= traced)
                config = replace(config, nodes=nodes, edges=edges)
            whole = compose(config, [step.pipeline for step in self.traces])
            self._whole = replace(whole, checkpoints=checkpoints_of(self.traces))
        return self._whole

    def outcome(self, *, details: bool) -> PipelineOutcome:
        """`details` adds what only reports need."""
        published = self._publisher if self._publisher and self._publisher.succeeded else None
        brief = PipelineOutcome(
            self.config.name,
            bundle=published.folder if published else None,
            checksums=published.result.files if published else {},
        )
        if not details:
            return brief
        try:
            pipeline = self.whole() if all(step.succeeded for step in self.traces) else None
        except LeappError:
            pipeline = None
        return replace(
            brief,
            pipeline=pipeline,
            drawing=self._bundle.result.data["drawing"] if self._bundle and self._bundle.succeeded else "",
            backends={name: each.backend.name for step in self.traces for name, each in step.nodes.items()},
            models={each.name: each.model for each in (*self._exports.values(), *self.models) if each.succeeded},
            verdicts={step.export.name: verdict for step in self._validations if (verdict := step.verdict)},
        )

    def shareable_steps(self) -> list[Step]:
        """The steps whose results passed validation, and so may go into the shared cache."""
        passed = [step for step in self._validations if step.succeeded and not step.result.data["failures"]]
        if self._bundle and self._bundle.succeeded and len(passed) == len(self._exports):
            return [step for step in self.gates if hasattr(step, "result")]
        return [each for step in passed for each in (step.export.traced.step, step.export, step) if each.task.node]


def _require_nodes(pipeline: str, wanted: Iterable[str], known: Iterable[str]) -> None:
    for name in sorted(set(wanted) - set(known)):
        raise UsageError(f"the pipeline `{pipeline}` has no node `{name}`", hint=did_you_mean(name, known))


def _loops(edges: Sequence[Edge]) -> dict[str, set[str]]:
    """The nodes of each feedback loop, keyed by its first node that feeds back. A node's own state is no loop."""
    arrows = [(edge.source.node, edge.target.node) for edge in edges]
    loops: dict[str, set[str]] = {}
    for edge in edges:
        source = edge.source.node
        if edge.feedback and edge.source != edge.target and not any(source in loop for loop in loops.values()):
            loop = reachable([source], arrows) & reachable([source], [(head, tail) for tail, head in arrows])
            if edge.target.node in loop:
                loops[source] = loop
    return loops
