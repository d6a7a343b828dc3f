"""Runs the user's code: once for an annotated pipeline, and once for each declared node."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from leapp_build.backends.registry import find_backend
from leapp_build.engine.context import Context
from leapp_build.engine.inputs.questions import Question, subjects
from leapp_build.engine.reasons import AnswerChanged
from leapp_build.engine.steps.declared_reads import DeclaredReads
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.digests import ABSENT
from leapp_build.engine.store.local import Store, TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import InputChangedError, Job
from leapp_build.errors import Diagnostic, TraceError, did_you_mean
from leapp_build.ir.files import PROBED_FILE, TraceFiles
from leapp_build.ir.pipeline import Endpoint, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.recipe import DeclaredRecipe, EntryRecipe
from leapp_build.ir.serial import from_data
from leapp_build.manifest.model import PipelineConfig
from leapp_build.manifest.settings import DECLARED_BACKEND, NO_BACKEND, NodeSettings, settings_for
from leapp_build.reports.outcome import TaskId

_JOBS = "leapp_build.engine.jobs"


class TracedNode:
    def __init__(self, step: TraceStep, result: TaskResult, index: int, node: Node) -> None:
        self.step, self.node = step, node
        self._stored, self._names = result.files, TraceFiles.under(Path(), index)
        settings = settings_for(step.config, node.name, node.export_with, node.backend_params)
        self.settings = NodeSettings(NO_BACKEND) if node.disabled else settings
        self.backend = find_backend(self.settings.backend)

    def digest(self, part: str) -> str:
        """`part` is a field of TraceFiles."""
        return self._stored.get(getattr(self._names, part).name, "")

    def inputs(self, *parts: str) -> dict[str, tuple[str, Step]]:
        return {f"the {part} of {self.node.name}": (self.digest(part), self.step) for part in parts}

    def mount(self, *parts: str) -> dict[str, str]:
        """The digests by file name. A job sees each node's files as those of node number 0."""
        return {
            getattr(TraceFiles.under(Path(), 0), part).name: self.digest(part) for part in parts if self.digest(part)
        }

    def files(self, store: Store) -> TraceFiles:
        return TraceFiles(*(store.path(self.digest(field.name) or ABSENT) for field in fields(TraceFiles)))

    def placed(self, notes: Sequence[Diagnostic]) -> list[Diagnostic]:
        """With the lines that their operations are on now."""
        if all(note.op is None for note in notes):
            return list(notes)
        from leapp_build.ir.graph import load_origins

        origins = load_origins(self.files(self.step.context.store).origins)
        return [note if note.op is None else replace(note, where=origins[note.op].where) for note in notes]

    @functools.cached_property
    def ports_only(self) -> Node:
        """The node's ports as the graph has them: what exports and validation depend on."""
        inputs, outputs = (tuple(map(_plain, ports)) for ports in (self.node.inputs, self.node.outputs))
        return Node(self.node.name, inputs, outputs, disabled=self.node.disabled, style=self.node.style)


class TraceStep(Step):
    def __init__(self, context: Context, config: PipelineConfig, node: str | None, after: Sequence[Step] = ()) -> None:
        super().__init__(context, TaskId("trace", config.name, node), after)
        self.config = config
        self.nodes: dict[str, TracedNode] = {}

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        self.pipeline = from_data(Pipeline, result.data)
        self.nodes = {
            node.name: TracedNode(self, result, index, node) for index, node in enumerate(self.pipeline.nodes)
        }
        exported = [each.node for each in self.nodes.values() if each.backend.name != NO_BACKEND]
        if refusals := [refusal for node in exported for refusal in node.refusals]:
            raise TraceError(*dict.fromkeys(refusals))
        notes = (note for each in self.nodes.values() for note in (*each.node.notes, *each.settings.notes))
        return [*self.pipeline.notes, *notes]


class ScriptTrace(TraceStep):
    """A trace that a script has made in its own process."""

    def __init__(self, context: Context, config: PipelineConfig, result: TaskResult) -> None:
        super().__init__(context, config, None)
        self._made = result

    def own_inputs(self) -> dict[str, str]:
        return {"the script's trace": digest_of(self._made)}

    def make(self) -> TaskResult:
        return self._made


class _UserCodeTrace(TraceStep):
    recipe: DeclaredRecipe | EntryRecipe

    @functools.cached_property
    def _settings(self) -> list[NodeSettings]:
        """The settings of each node that this trace may turn out to have."""
        names = [self.task.node] if self.task.node else ["", *self.config.nodes]
        guess = None if self.task.node or self.config.defaults.backend else DECLARED_BACKEND
        return [settings_for(self.config, name, guess) for name in names]

    def own_inputs(self) -> dict[str, str]:
        fingerprints, recipe = self.context.fingerprints, self.recipe
        values = {field.name: getattr(recipe, field.name) for field in fields(recipe) if field.compare}
        if isinstance(recipe, DeclaredRecipe):
            values |= vars(values.pop("options"))
        values["python_path"] = fingerprints.project.python_path
        keys = {
            f"`{key}` in leapp.yaml": digest_of(value)[:16] for key, value in values.items() if value not in (None, ())
        }
        deps = (pattern for each in self._settings for pattern in each.deps)
        self._declared = DeclaredReads(fingerprints, deps, (name for each in self._settings for name in each.env))
        return keys | self.context.versions("torch", "numpy") | self._declared.answers

    def _run(self, function: str, *arguments: object, mounts: Mapping[str, Mapping[str, str]]) -> TaskResult:
        checkpoint = getattr(self.recipe, "weights", None)
        large = (checkpoint.path,) if checkpoint else ()
        job = Job(
            f"{_JOBS}:{function}",
            (self.recipe, *arguments),
            warm_up.TRACING,
            mounts,
            True,
            large,
            self._declared.questions,
            gpus=max(each.gpus for each in self._settings),
        )
        result = self.execute(job)
        self._declared.require_unchanged()
        return result

    def _preload_later_stages(self) -> None:
        """Start the later stages' imports while the trace runs. A new checkpoint alone needs no exporter."""
        executor, earlier = self.context.executor, self._earlier
        executor.prepare(warm_up.TRACING)
        if self.context.options.traces_only:
            return
        settings = self._settings
        if earlier is not None:
            nodes = from_data(Pipeline, earlier.data).nodes
            settings = [settings_for(self.config, node.name, node.export_with, node.backend_params) for node in nodes]
        code_edited = any(isinstance(each, AnswerChanged) and each.is_code_edit for each in self.reasons)
        for backend in {find_backend(each.backend) for each in settings}:
            if backend.refits and (earlier is None or code_edited):
                executor.prepare(warm_up.for_lowering(backend))
            executor.prepare(warm_up.for_binding(backend))


class EntryTrace(_UserCodeTrace):
    def __init__(self, context: Context, config: PipelineConfig, recipe: EntryRecipe) -> None:
        super().__init__(context, config, None)
        self.recipe: EntryRecipe = recipe

    def make(self) -> TaskResult:
        self._preload_later_stages()
        probes = any(options.probes != 0 for options in (self.recipe.shared, *self.recipe.nodes.values()))
        traced = self._run("trace_entry", probes, mounts={})
        if not probes or PROBED_FILE in traced.files:
            return replace(traced, files={name: each for name, each in traced.files.items() if name != PROBED_FILE})
        # In a process of its own, so that no state of the user's modules carries over from the trace.
        probed = self._run("probe_entry", mounts={"trace": traced.files})
        for question, answer in probed.observed.items():
            if (
                traced.observed.get(question, answer) != answer
                and question.path not in self.context.fingerprints.rewritten
            ):
                raise InputChangedError(AnswerChanged(question, traced.observed[question], answer))
        return TaskResult({**traced.files, **probed.files}, probed.data, self._joined(traced.observed, probed.observed))

    def _joined(self, traced: Mapping[Question, str], probed: Mapping[Question, str]) -> dict[Question, str]:
        """What the trace and the probes observed together. A file that one of them wrote is no input of the other."""
        fingerprints = self.context.fingerprints
        made = {question.subject: question for question in traced if question.kind == "stored_by_job"}
        joined = {question: answer for question, answer in probed.items() if question.path not in made} | {**traced}
        fingerprints.forget([*made.values(), *(Question("file", path) for path in made)])
        for path, question in made.items():
            if (
                fingerprints.ask(question) != traced[question]
                and path in fingerprints.rewritten
                and Question("file", path) not in probed
            ):
                del joined[question]  # Each run writes it and neither reads it, as with a log.
        for folder in dict.fromkeys(subjects(joined, "list")):
            questions = [each for each in joined if (each.kind, each.subject) == ("list", folder)]
            both = Question("list", folder, (*sorted({name for each in questions for name in each.arguments}),))
            if len(questions) > 1 and fingerprints.ask(both) == (answer := traced[next(filter(traced.get, questions))]):
                joined = {each: joined[each] for each in joined if each not in questions} | {both: answer}
        return joined


class DeclaredTrace(_UserCodeTrace):
    def __init__(
        self,
        context: Context,
        config: PipelineConfig,
        recipe: DeclaredRecipe,
        sources: Mapping[str, tuple[TraceStep, Endpoint]],
    ) -> None:
        """`sources` has the producer of each `from` input."""
        super().__init__(context, config, recipe.name, list(dict.fromkeys(step for step, _ in sources.values())))
        self.recipe: DeclaredRecipe = recipe
        self._sources = sources

    def _upstream(self) -> dict[str, tuple[Port, TracedNode]]:
        found = {}
        for name, (step, source) in self._sources.items():
            producer = step.nodes[source.node]
            ports = {port.name: port for port in producer.ports_only.outputs}
            if source.port not in ports:
                where = self.config.nodes[self.recipe.name].places.get(f"inputs.{name}")
                problem = f"the node `{source.node}` has no output `{source.port}`"
                raise TraceError(problem, where=where, hint=did_you_mean(source.port, ports))
            found[name] = (ports[source.port], producer)
        return found

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        return {
            f"what feeds `{name}`": (digest_of([port, producer.digest("samples")]), producer.step)
            for name, (port, producer) in self._upstream().items()
        }

    def make(self) -> TaskResult:
        self._preload_later_stages()
        upstream = self._upstream()
        mounts = {str(index): producer.mount("samples") for index, (_, producer) in enumerate(upstream.values())}
        return self._run("trace_declared", {name: port for name, (port, _) in upstream.items()}, mounts=mounts)


def _plain(port: Port) -> Port:
    return replace(port, semantics={})
