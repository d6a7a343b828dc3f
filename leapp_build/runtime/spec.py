"""Reads a bundle's spec: LEAPP's config versions 1.1 to 1.5, and the dialect of Isaac ROS 4.5. No NumPy, no torch."""

from __future__ import annotations

import graphlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from leapp_build.errors import BundleError, Diagnostic, InvalidBundleError, Location, MissingFileError, did_you_mean
from leapp_build.ir.formulas import from_expression
from leapp_build.ir.pipeline import CheckpointFile, Edge, Endpoint, Node, Pipeline, ports_of
from leapp_build.ir.port import DTYPES, Dim, Port
from leapp_build.ir.semantics import PORT_KEYS, Side, check_semantics
from leapp_build.runtime.checksums import Artifact
from leapp_build.runtime.document import read_document
from leapp_build.runtime.order import in_order

T = TypeVar("T")

CONFIG_VERSIONS = ("1.0", "1.1", "1.2", "1.3", "1.4", "1.5")
UNBOUNDED = 2**31 - 1
"""The `max` of a variable dimension that has none."""

_MAX_RANK = 32
_ALIASES = {
    **dict.fromkeys(("onnx-dynamo", "onnx-torchscript"), "onnx"),
    **dict.fromkeys(("jit-script", "jit-trace", "torch"), "jit"),
    "exported-program": "pt2",
    "executorch": "pte",
}
_SUFFIXES = {".onnx": "onnx", ".pt": "jit", ".jit": "jit", ".pt2": "pt2", ".pte": "pte"}
_TYPE_NAMES = {dict: "a mapping", list: "a list", str: "text", int: "a whole number"}


@dataclass(frozen=True)
class SavedModel:
    runtime: str | None
    """`onnx`, `jit`, `pt2`, `pte` or a backend that we cannot run. None for a placeholder."""
    files: tuple[Artifact, ...]
    """The model, then its side files. Empty for a placeholder."""
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Spec:
    path: Path
    pipeline: Pipeline
    """With the spec's port names. Its notes are the reader's warnings."""
    inputs: tuple[Endpoint, ...]
    """What the caller gives on each tick."""
    models: Mapping[str, SavedModel]
    initial_values: Artifact | None
    reference_ticks: Artifact | None
    document: Mapping[str, Any]
    """All of the file, with the keys that we do not know."""

    def ports(self, side: Side) -> dict[Endpoint, Port]:
        return ports_of(self.pipeline, side)

    @property
    def run_files(self) -> list[Artifact]:
        """Those that a tick depends on."""
        files = [file for model in self.models.values() for file in model.files]
        return [*files, self.initial_values] if self.initial_values else files


def find_spec(path: str | os.PathLike[str]) -> Path:
    """The path itself, or the spec inside a bundle's folder."""
    folder = Path(path)
    if not os.path.isdir(folder):
        return folder
    found = sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")])
    named = [each for each in found if each.stem == folder.resolve().name]
    if len(named or found) != 1:
        hint = f"name one of {', '.join(each.name for each in found)}" if found else "give build/PIPELINE/PIPELINE.yaml"
        error = InvalidBundleError if found else MissingFileError
        raise error(f"{folder} holds {'several specs' if found else 'no spec'}", hint=hint)
    return (named or found)[0]


def read_spec(path: str | os.PathLike[str]) -> Spec:
    """Reads the spec alone: the files that it names need not exist."""
    path = find_spec(path)
    return _Reader(path).read(read_document(path))


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: list[Diagnostic] = []

    def read(self, document: Any) -> Spec:
        if not isinstance(document, dict) or not document.get("models"):
            raise self.error("this is not a bundle's spec: it has no `models`", "give build/PIPELINE/PIPELINE.yaml")
        system = self.optional(document.get("system information"), dict, "`system information`")
        if (version := str(system.get("leapp config version", "1.1"))) not in CONFIG_VERSIONS:
            self.warn(f"config version {version} is unknown; this reader knows 1.1 to {CONFIG_VERSIONS[-1]}")
        nodes, models = {}, {}
        for key, entry in self.expect(document["models"], dict, "`models`").items():
            name = self.name(key, "a model's name")
            if "/" in name or name in nodes:
                raise self.error(f"the model name `{name}` contains `/` or appears twice")
            self.expect(entry, dict, f"the model `{name}`")
            nodes[name] = Node(name, self.ports(entry, name, "input"), self.ports(entry, name, "output"))
            models[name] = self.model(self.optional(entry.get("parameters"), dict, f"`parameters` of `{name}`"), name)

        section = self.expect(document.get("pipeline"), dict, "`pipeline`")
        unordered = Pipeline("", tuple(nodes.values()), (), ())
        targets, sources = ports_of(unordered, "input"), ports_of(unordered, "output")
        edges = self.edges(section, sources, targets)
        inputs = self.inputs(section, targets, edges)
        outputs = self.listed(section, "outputs", sources)
        configs = self.optional(section.get("configs"), dict, "`pipeline.configs`")
        ordered = tuple(nodes[name] for name in self.order(list(nodes), edges))
        checkpoints, notes = tuple(_checkpoints(system.get("checkpoints"))), tuple(self.warnings)
        return Spec(
            self.path,
            Pipeline(self.path.stem, ordered, edges, outputs, configs, notes, checkpoints=checkpoints),
            inputs,
            {node.name: models[node.name] for node in ordered},
            self.artifact(section.get("initial_values"), system.get("initial values sha256sum")),
            self.artifact(system.get("reference ticks"), system.get("reference ticks sha256sum")),
            document,
        )

    def ports(self, entry: dict[Any, Any], node: str, side: Side) -> tuple[Port, ...]:
        ports: dict[str, Port] = {}
        for item in self.optional(entry.get(f"{side}s"), list, f"`{side}s` of `{node}`"):
            name = self.name(self.expect(item, dict, f"an {side} of `{node}`").get("name"), f"a port name in `{node}`")
            label = f"the {side} `{node}/{name}`"
            if name in ports:
                raise self.error(f"{label} appears twice")
            dtype = self.expect(item.get("dtype", "float32"), str, f"the dtype of {label}").removeprefix("torch.")
            if dtype not in DTYPES:
                raise self.error(f"{label} has the unknown dtype `{dtype}`", did_you_mean(dtype, DTYPES))
            shape = self.shape(item.get("shape"), label)
            dynamic = {axis: Dim(f"{name}.{axis}", 0) for axis, size in enumerate(shape) if size < 0}
            dynamic |= self.variables(item.get("axes"), len(shape), name, label)
            semantics = {key: value for key, value in item.items() if key not in PORT_KEYS and value is not None}
            ports[name] = Port(name, dtype, tuple(map(abs, shape)), dynamic, semantics)
            for problem in check_semantics(ports[name], side):
                self.warn(f"{label}: {problem}")
        return tuple(ports.values())

    def shape(self, shape: Any, label: str) -> list[int]:
        if isinstance(shape, str) and shape.count("[") == 1 and "{" not in shape:
            try:
                shape = json.loads(shape)
            except ValueError:
                shape = None
        fits = isinstance(shape, list) and len(shape) <= _MAX_RANK
        if not fits or not all(type(size) is int and -1 <= size <= UNBOUNDED for size in shape):
            raise self.error(f"the shape of {label} must be a list of sizes")
        return list(shape)

    def variables(self, axes: Any, rank: int, port: str, label: str) -> Iterator[tuple[int, Dim]]:
        for axis, entry in enumerate(axes[:rank] if isinstance(axes, list) else ()):
            if not isinstance(entry, dict) or entry.get("variable") in (None, False):
                continue
            what = f"`variable` of axis {axis} of {label}"
            given = {} if entry["variable"] is True else self.expect(entry["variable"], dict, what)
            low, high, step = (
                default if given.get(key) is None else self.expect(given[key], int, f"`{key}` in {what}")
                for key, default in (("min", 1), ("max", UNBOUNDED), ("multiple_of", 1))
            )
            if not 0 <= low <= high or step < 1:
                raise self.error(f"{what} allows no size")
            symbol = self.name(given.get("symbol") or f"{port}.{axis}", f"`symbol` in {what}")
            try:
                formula = () if given.get("expression") is None else from_expression(given["expression"])
            except ValueError as error:
                raise self.error(f"`expression` in {what} {error}") from error
            yield axis, Dim(symbol, low, None if high >= UNBOUNDED else high, step, formula)

    def model(self, parameters: dict[Any, Any], node: str) -> SavedModel:
        file = self.artifact(parameters.get("model_path"), parameters.get("sha256sum"), parameters.get("md5sum"))
        if file is None:
            return SavedModel(None, (), parameters)
        backend = self.optional(parameters.get("backend"), str, f"the backend of `{node}`").lower()
        if backend in ("", "none", "triton"):
            backend = _SUFFIXES.get(file.path.suffix.lower(), backend or "none")
        sides = self.optional(parameters.get("side_files"), dict, f"`side_files` of `{node}`")
        named = [*sides.items(), (parameters.get("data_path"), parameters.get("data_sha256sum"))]
        files = filter(None, [file, *(self.artifact(name, digest) for name, digest in named)])
        return SavedModel(_ALIASES.get(backend, backend), tuple(files), parameters)

    def artifact(self, name: Any, sha256: Any, md5: Any = None) -> Artifact | None:
        if name is None:
            return None
        if "\0" in self.name(name, "a file's name"):
            raise self.error("a file's name holds a NUL character")
        return Artifact(self.path.parent / str(name), *(None if each is None else str(each) for each in (sha256, md5)))

    def edges(
        self, section: dict[Any, Any], sources: dict[Endpoint, Port], targets: dict[Endpoint, Port]
    ) -> tuple[Edge, ...]:
        edges: dict[Endpoint, Edge] = {}
        for key in ("data_flow", "feedback_flow", "feedback_connections"):
            for start, ends in self.optional(section.get(key), dict, f"`{key}`").items():
                source = self.endpoint(start, sources, key)
                for end in [ends] if isinstance(ends, str) else self.optional(ends, list, f"`{start}` in `{key}`"):
                    edge = Edge(source, self.endpoint(end, targets, key), feedback=key != "data_flow")
                    if edges.setdefault(edge.target, edge) != edge:
                        raise self.error(f"`{end}` is fed twice, by `{edges[edge.target].source}` and by `{source}`")
                    if not ports_fit(given := sources[source], taken := targets[edge.target]):
                        sides = (f"{port.dtype} {list(port.shape)}" for port in (given, taken))
                        raise self.error(f"`{source}` cannot feed `{end}`: {' against '.join(sides)}")
        return tuple(edges.values())

    def inputs(
        self, section: dict[Any, Any], targets: dict[Endpoint, Port], edges: tuple[Edge, ...]
    ) -> tuple[Endpoint, ...]:
        fed = {edge.target for edge in edges}
        inputs = dict.fromkeys(each for each in self.listed(section, "inputs", targets) if each not in fed)
        for target in targets:
            if target not in fed and target not in inputs:
                self.warn(f"nothing feeds `{target}`, so it counts as an input, though `pipeline.inputs` omits it")
                inputs[target] = None
        return tuple(inputs)

    def listed(self, section: dict[Any, Any], key: str, known: dict[Endpoint, Port]) -> tuple[Endpoint, ...]:
        what = f"`pipeline.{key}`"
        listed = (
            self.endpoint(f"{node}/{self.name(port, f'a port in {what}')}", known, f"pipeline.{key}")
            for node, ports in self.optional(section.get(key), dict, what).items()
            for port in self.optional(ports, list, f"`{node}` in {what}")
        )
        return tuple(dict.fromkeys(listed))

    def endpoint(self, text: Any, known: dict[Endpoint, Port], key: str) -> Endpoint:
        node, _, port = self.expect(text, str, f"a port in `{key}`").partition("/")
        if Endpoint(node, port) not in known:
            raise self.error(f"`{key}` names the unknown port `{text}`", did_you_mean(text[:200], map(str, known)))
        return Endpoint(node, port)

    def order(self, names: list[str], edges: tuple[Edge, ...]) -> list[str]:
        try:
            ordered = in_order(names, [(edge.source.node, edge.target.node) for edge in edges if not edge.feedback])
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise self.error(f"`data_flow` has a cycle: {cycle}", "move one edge to `feedback_flow`") from error
        if ordered != names:
            self.warn("`models` lists a consumer before its producer; the producer runs first")
        return ordered

    def name(self, value: Any, what: str) -> str:
        if type(value) not in (str, int) or value == "":
            raise self.error(f"{what} must be text")
        return str(value)

    def expect(self, value: Any, kind: type[T], what: str) -> T:
        if not isinstance(value, kind) or isinstance(value, bool):
            raise self.error(f"{what} must be {_TYPE_NAMES[kind]}")
        return value

    def optional(self, value: Any, kind: type[T], what: str) -> T:
        return kind() if value is None else self.expect(value, kind, what)

    def error(self, problem: str, hint: str = "") -> BundleError:
        return InvalidBundleError(problem, where=Location(str(self.path)), hint=hint)

    def warn(self, problem: str) -> None:
        self.warnings.append(Diagnostic(problem, Location(str(self.path)), level="warning"))


def _checkpoints(entries: Any) -> Iterator[CheckpointFile]:
    """Another tool may use the key for something else, which is no reason to refuse its bundle."""
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and {"path", "sha256"} <= entry.keys():
            node = entry.get("node")
            yield CheckpointFile(str(entry["path"]), str(entry["sha256"]), None if node is None else str(node))


def ports_fit(source: Port, target: Port) -> bool:
    """Whether an edge may join them. Sizes that vary are checked on each tick."""
    if source.dtype != target.dtype or len(source.shape) != len(target.shape):
        return False
    varying = {*source.dynamic, *target.dynamic}
    return all(size == target.shape[axis] for axis, size in enumerate(source.shape) if axis not in varying)
