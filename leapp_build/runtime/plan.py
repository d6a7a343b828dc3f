"""A loaded bundle, with the route of every value worked out once.

A tick's values sit in one list: the pipeline's inputs, then its state, then each node's outputs in turn.
"""

from __future__ import annotations

import operator
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from leapp_build.errors import (
    BundleError,
    InvalidBundleError,
    LeappError,
    Location,
    UsageError,
    did_you_mean,
)
from leapp_build.ir.pipeline import Endpoint, Node
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.runtime.checksums import Artifact
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.runtime.models import Provider, load_model, reset_model
from leapp_build.runtime.sizes import InputError, SizeCheck, misfit, with_derived_sizes_checked, zeros
from leapp_build.runtime.spec import Spec, find_spec, read_spec
from leapp_build.runtime.values import Function

_LOAD_ATTEMPTS = 5
_ENGINES = {"c": "leapp_build.codegen.engine:load"}
"""Other ways to run a bundle than by its model files. They build on the runtime, so they are found by name."""


@dataclass(frozen=True)
class LoadOptions:
    threads: int = 1
    device: str = "cpu"
    providers: Sequence[Provider] | None = None
    engine: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or self.threads < 1:
            raise UsageError(f"threads must be a whole number from 1 up, not {self.threads!r}")
        if self.engine not in (None, *_ENGINES):
            hint = did_you_mean(str(self.engine).lower(), _ENGINES, 'give "c", or none to run the model files')
            raise UsageError(f"there is no engine `{self.engine}`", hint=hint)
        if self.engine and (self.threads != 1 or self.device != "cpu" or self.providers):
            hint = "leave out the threads, the device and the providers"
            raise UsageError(f"the engine `{self.engine}` runs on one thread of the CPU", hint=hint)


class Buffers(ABC):
    """Memory in which a whole tick runs."""

    inputs: list[Array]
    state: list[Array]
    values: list[Array]
    """Laid out as the plan's. Each tick overwrites them."""

    def run(self, inputs: Sequence[Array], state: Sequence[Array]) -> None:
        """Leaves the next state in `self.state`, unless it raises."""
        if inputs is not self.inputs:
            _copy(inputs, self.inputs)
        if state is not self.state:
            _copy(state, self.state)
        self.step()

    @abstractmethod
    def step(self) -> None: ...


def _copy(arrays: Sequence[Array], buffers: Sequence[Array]) -> None:
    for array, buffer in zip(arrays, buffers, strict=True):
        buffer[...] = array


@dataclass(slots=True)
class NodeCall:
    node: Node
    loaded: Function
    model: Function
    """`loaded`, with its results checked on the first call."""
    gather: Function
    """Picks the node's inputs out of the tick's values."""


class Plan:
    """Runs one tick at a time. It holds no state but what a prebuilt file hides, and never writes to an array."""

    def __init__(self, spec: Spec, options: LoadOptions | None = None) -> None:
        self.spec, options = spec, options or LoadOptions()
        pipeline = spec.pipeline
        self._ports = spec.ports("input")
        sources = spec.ports("output")
        feedback = [edge for edge in pipeline.edges if edge.feedback]
        self.state = [edge.target for edge in feedback]
        initial = initial_values(spec)
        self.initial = tuple(initial.values())

        self.input_slots = {target: slot for slot, target in enumerate([*spec.inputs, *self.state])}
        self.output_slots = {source: slot for slot, source in enumerate(sources, len(self.input_slots))}
        forward = [edge for edge in pipeline.edges if not edge.feedback]
        self.input_slots |= {edge.target: self.output_slots[edge.source] for edge in forward}
        self.next_state = _gather([self.output_slots[edge.source] for edge in feedback])

        varying = {target.node for target, port in self._ports.items() if port.dynamic}
        varying |= {edge.target.node for edge in pipeline.edges if sources[edge.source].dynamic}
        self.steps = [self._step(node, options, initial if node.name in varying else None) for node in pipeline.nodes]

    def load(self, node: Node, options: LoadOptions) -> Function:
        saved = self.spec.models[node.name]
        if saved.runtime is None:
            hint = "export it with a backend, or give it a `model_path`"
            raise InvalidBundleError(
                f"the node `{node.name}` has no model", where=Location(str(self.spec.path)), hint=hint
            )
        path, threads, device = saved.files[0].path, options.threads, options.device
        return load_model(saved.runtime, path, node=node, threads=threads, device=device, providers=options.providers)

    def buffers(self) -> Buffers | None:
        """New ones, if the engine has its own."""
        return None

    def _step(self, node: Node, options: LoadOptions, initial: dict[Endpoint, Array] | None) -> NodeCall:
        loaded = self.load(node, options)
        model = with_derived_sizes_checked(node, loaded)
        targets = [Endpoint(node.name, port.name) for port in node.inputs]
        gather = _gather([self.input_slots[target] for target in targets])
        step = NodeCall(node, loaded, model, gather)
        if initial is not None:
            check = SizeCheck(node, {index: initial[each] for index, each in enumerate(targets) if each in initial})
            step.gather = lambda values: check(gather(values))

        def first_call(arrays: Sequence[Array]) -> Sequence[Array]:
            results = _check_results(node, model(arrays))
            step.model = model
            return results

        step.model = first_call
        return step

    def reset(self) -> None:
        for step in self.steps:
            reset_model(step.loaded)

    def run(self, values: list[Array]) -> None:
        """Extend `values`, the checked inputs and the state, with the outputs of every node."""
        for step in self.steps:
            try:
                values += step.model(step.gather(values))
            except LeappError:
                raise
            except Exception as error:
                raise node_failure(step.node, error) from error

    def tick(self, inputs: Ports) -> Ports:
        """From the inputs and the state to every node's outputs, all by `node/port`."""
        values = [inputs[str(each)] for each in (*self.spec.inputs, *self.state)]
        self.run(values)
        return {str(source): values[slot] for source, slot in self.output_slots.items()}

    def replay(self, ticks: Iterable[Ports]) -> Iterator[dict[str, Array]]:
        """The results of consecutive ticks from the initial state. Inputs and results are by `node/port`."""
        self.reset()
        pipeline = self.spec.pipeline
        feedback = {str(edge.target): str(edge.source) for edge in pipeline.edges if edge.feedback}
        loop = ClosedLoop(self.tick, feedback, dict(zip(feedback, self.initial, strict=True)))
        for inputs in ticks:
            tick = loop.tick({key: self.check_input(key, inputs[key]) for key in map(str, self.spec.inputs)})
            yield {key: tick.outputs[key] for key in map(str, pipeline.outputs)}

    def check_input(self, key: str, array: Array) -> Array:
        node, _, port = key.partition("/")
        if problem := misfit(array, self._ports[Endpoint(node, port)]):
            raise InputError(f"`{key}` {problem}")
        return array


def node_failure(node: Node, error: Exception) -> BundleError:
    return BundleError(f"the node `{node.name}` failed: {error}")


def open_plan(spec: Spec, options: LoadOptions) -> Plan:
    engine: Callable[..., Plan] = pkgutil.resolve_name(_ENGINES[options.engine]) if options.engine else Plan
    return engine(spec, options)


def load_plan(path: str | os.PathLike[str], options: LoadOptions) -> Plan:
    """Checks and loads a bundle. If it is replaced meanwhile, starts again, so as never to mix two bundles."""
    path = find_spec(path)
    for _ in range(_LOAD_ATTEMPTS):
        stamps = {path: _stamp(path)}
        try:
            spec = read_spec(path)
            stamps |= {file.path: _stamp(file.path) for file in spec.run_files}
            for file in spec.run_files:
                file.check()
            plan = open_plan(spec, options)
        except BundleError:
            if all(_stamp(file) == stamp for file, stamp in stamps.items()):
                raise
        else:
            if all(_stamp(file) == stamp for file, stamp in stamps.items()):
                return plan
    raise BundleError(f"the bundle of {path} kept changing while it was loaded", hint="load it when the build is done")


def read_tensors(file: Artifact) -> dict[str, Array]:
    """As copies rather than memory maps, so that a later change to the file cannot reach them."""
    try:
        return {name: array.copy() for name, array in load_tensors(file.path).items()}
    except (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidBundleError(f"{file.path} is not a readable safetensors file: {error}") from error


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def initial_values(spec: Spec) -> dict[Endpoint, Array]:
    """For each input that a feedback edge feeds. Zeros where the bundle gives none."""
    saved = read_tensors(spec.initial_values) if spec.initial_values else {}
    where = Location(str(spec.initial_values.path if spec.initial_values else spec.path))
    ports = spec.ports("input")
    if strays := sorted(saved.keys() - set(map(str, ports))):
        raise InvalidBundleError(
            f"there is an initial value for `{strays[0]}`, which is no input of the spec", where=where
        )
    values = {}
    for target in (edge.target for edge in spec.pipeline.edges if edge.feedback):
        try:
            values[target] = saved[str(target)] if str(target) in saved else zeros(ports[target])
        except (MemoryError, ValueError) as error:
            raise InvalidBundleError(f"the state `{target}` does not fit in memory", where=where) from error
        if problem := misfit(values[target], ports[target]):
            raise InvalidBundleError(f"the initial value of `{target}` {problem}", where=where)
    return values


def _check_results(node: Node, results: Sequence[Array]) -> Sequence[Array]:
    if len(results) != len(node.outputs):
        raise InvalidBundleError(
            f"the model of `{node.name}` gave {len(results)} outputs; the spec has {len(node.outputs)}"
        )
    for array, port in zip(results, node.outputs, strict=True):
        if problem := misfit(array, port):
            raise InvalidBundleError(f"the model and the spec disagree: the output `{node.name}/{port.name}` {problem}")
    return results


def _gather(slots: Sequence[int]) -> Callable[[Sequence[Array]], Sequence[Array]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    # With one index, an item getter gives the item bare.
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
