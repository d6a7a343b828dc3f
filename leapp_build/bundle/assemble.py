"""Makes a folder of exported models into a bundle: the spec, initial values, reference ticks and picture."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from leapp_build.bundle import isaac_ros
from leapp_build.bundle.reference import write_reference
from leapp_build.bundle.saved import as_saved, saved_names
from leapp_build.bundle.spec_writer import render_spec
from leapp_build.errors import BundleError, Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.pipeline import Endpoint, Pipeline, ports_of
from leapp_build.ir.samples import Tick, load_samples
from leapp_build.ir.semantics import normalize_semantics, plain
from leapp_build.ir.target import Target
from leapp_build.ir.tensors import Array, load_tensors, save_tensors
from leapp_build.runtime.checksums import Artifact, file_digests
from leapp_build.runtime.models import RUNTIMES
from leapp_build.runtime.plan import Plan
from leapp_build.runtime.sizes import zeros
from leapp_build.runtime.spec import Spec, read_spec

Draw = Callable[[Pipeline, Mapping[str, str], Path], None]

_GAINS = {"kp": "stiffness", "kd": "damping"}


def assemble(
    pipeline: Pipeline,
    parts: Mapping[str, Part],
    folder: Path,
    *,
    target: Target,
    draw: Draw | None = None,
    run: bool = True,
    linked: bool = False,
) -> tuple[Diagnostic, ...]:
    """Returns warnings. `folder` already holds the models; a node without a part is a placeholder.

    `run` allows running the models for reference ticks. `linked` says that a linked bundle is published as well.
    `draw` writes the picture, given the pipeline as it is saved and each node's runtime.
    """
    saved = as_saved(pipeline, parts)
    ticks = {name: _sample_ticks(part) for name, part in parts.items()}
    initial = _initial_values(pipeline, parts, saved)
    notes = [*saved.notes, *_zero_gains(pipeline, ticks)]
    feedback_keys = ["feedback_flow"]
    if target.reader == isaac_ros.READER:
        saved = isaac_ros.adapt(saved)
        notes += isaac_ros.check(saved, parts, initial, linked=linked)
        feedback_keys.append(isaac_ros.FEEDBACK_KEY)

    path = folder / f"{pipeline.name}.yaml"
    parameters = {node.name: _parameters(parts.get(node.name), folder) for node in pipeline.nodes}
    initial_file = folder / f"{pipeline.name}_initial_values.safetensors"
    checkpoints = [{key: value for key, value in vars(each).items() if value} for each in pipeline.checkpoints]
    system: dict[str, Any] = {"checkpoints": checkpoints} if checkpoints else {}
    if initial:
        save_tensors(initial, initial_file)
        system["initial values sha256sum"] = file_digests(initial_file, "sha256")[0]

    def write_spec() -> None:
        initial_name = initial_file.name if initial else None
        text = render_spec(saved, parameters, initial_values=initial_name, system=system, feedback_keys=feedback_keys)
        path.write_text(text, encoding="utf-8", newline="\n")

    write_spec()
    spec = read_spec(path)
    reference = folder / f"{pipeline.name}_reference_ticks.safetensors"
    repeatable = all(part.model.repeatable for part in parts.values())
    if run and repeatable and all(model.runtime in RUNTIMES for model in spec.models.values()):
        plan = Plan(with_local_models(spec, parts, folder))
        notes += write_reference(plan, _sample_inputs(pipeline, parts, ticks, spec), reference)
    if reference.exists():
        system |= {"reference ticks": reference.name, "reference ticks sha256sum": file_digests(reference, "sha256")[0]}
        write_spec()
    if draw:
        backends = {name: model.runtime or "none" for name, model in spec.models.items()}
        draw(saved, backends, folder / f"{pipeline.name}.png")
    return tuple(notes)


def _model_files(part: Part, folder: Path) -> list[Path]:
    """Where the model and its side files lie now."""
    if part.model.external is None:
        return [folder / name for name in part.model.files]
    return [part.folder / name for name in part.model.files] or [Path(part.model.external)]


def _parameters(part: Part | None, folder: Path) -> dict[str, Any]:
    parameters: dict[str, Any] = dict.fromkeys(("model_path", "md5sum", "sha256sum", "backend")) | {"warp_segments": 0}
    if part is None or not (files := _model_files(part, folder)):
        return parameters
    model = part.model
    try:
        md5, sha256 = file_digests(files[0], "md5", "sha256")
        sides = dict(zip(model.files[1:], (file_digests(file, "sha256")[0] for file in files[1:]), strict=True))
    except OSError as error:
        raise BundleError(f"cannot read {error.filename}, a file of `{part.node.name}`: {error.strerror}") from error
    parameters.update(model_path=model.external or model.files[0], md5sum=md5, sha256sum=sha256, backend=model.runtime)
    if model.external:
        sides = {(Path(model.external).parent / name).as_posix(): digest for name, digest in sides.items()}
    return parameters | dict(plain(model.parameters)) | ({"side_files": sides} if sides else {})


def with_local_models(spec: Spec, parts: Mapping[str, Part], folder: Path) -> Spec:
    """Points to the models where they lie now: a prebuilt one's relative path works only after publishing."""
    files = {name: tuple(map(Artifact, _model_files(part, folder))) for name, part in parts.items()}
    return replace(spec, models={name: replace(model, files=files[name]) for name, model in spec.models.items()})


def _traced_inputs(pipeline: Pipeline, parts: Mapping[str, Part]) -> dict[Endpoint, str]:
    """The traced name of each input of the spec."""
    return {
        Endpoint(node.name, new): old
        for node in pipeline.nodes
        for old, new in saved_names(node, parts.get(node.name), "input").items()
    }


def _initial_values(pipeline: Pipeline, parts: Mapping[str, Part], saved: Pipeline) -> dict[str, Array]:
    names, ports = _traced_inputs(pipeline, parts), ports_of(saved, "input")
    targets = [edge.target for edge in saved.edges if edge.feedback]
    traced = {node: load_tensors(parts[node].trace.initial) for node in {each.node for each in targets} & parts.keys()}
    return {str(each): traced.get(each.node, {}).get(names[each], zeros(ports[each])) for each in targets}


def _sample_ticks(part: Part) -> list[Tick]:
    """The traced ticks first, then those of rollouts: ordinary values, unlike a probe's."""
    runs = load_samples(part.trace.samples)
    return [tick for kind in ("trace", "rollout") for run in runs if run.kind == kind for tick in run.ticks]


def _sample_inputs(
    pipeline: Pipeline, parts: Mapping[str, Part], ticks: Mapping[str, list[Tick]], spec: Spec
) -> dict[str, list[Array]]:
    names, ports = _traced_inputs(pipeline, parts), spec.ports("input")
    samples = {}
    for each in spec.inputs:
        seen = (tick.inputs[names[each]] for tick in ticks[each.node] if names[each] in tick.inputs)
        samples[str(each)] = [array for array in seen if array.shape == ports[each].shape] or [zeros(ports[each])]
    return samples


def _zero_gains(pipeline: Pipeline, ticks: Mapping[str, list[Tick]]) -> Iterator[Diagnostic]:
    for endpoint, port in ports_of(pipeline, "output").items():
        kind = normalize_semantics(port.semantics).get("kind")
        if kind not in _GAINS:
            continue
        values = [tick.outputs[port.name] for tick in ticks.get(endpoint.node, ()) if port.name in tick.outputs]
        if values and not any(array.any() for array in values):
            yield Diagnostic(
                f"the `{kind}` output `{endpoint}` is all zeros, so the joints would have no {_GAINS[kind]}",
                hint="simulators report zero gains for explicit actuators; take them from the actuator's configuration",
                level="warning",
            )
