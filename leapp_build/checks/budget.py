"""Converts a node's model to a lower precision, but for the layers that would take its pipeline past the budget."""

from __future__ import annotations

import bisect
import functools
import math
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from leapp_build.backends.base import Backend
from leapp_build.backends.onnx.precision.fp16 import Fp16
from leapp_build.backends.onnx.precision.int8 import Int8
from leapp_build.backends.onnx.precision.layers import Layer
from leapp_build.backends.onnx.write.bind import LARGEST_SINGLE_FILE
from leapp_build.checks.episodes import Episodes
from leapp_build.checks.trials import Errors, Trials, spread
from leapp_build.errors import Diagnostic, PrecisionError
from leapp_build.ir.files import Model, Part
from leapp_build.ir.precision import Conversion, OutputError, Precision
from leapp_build.recordings.read import Row
from leapp_build.runtime.closed_loop import Ports, TickFunction
from leapp_build.runtime.models import hides_state
from leapp_build.validate.effort import affordable_ticks, cost_of_file
from leapp_build.validate.replay import as_step, load_step

_HEADROOM = 0.8
"""The share of the budget that calibration may use, so that it holds on inputs like those that were tried."""
_FEWEST_REAL_ROWS = 2
_NOTABLE = 0.01
"""Without a budget, the share of an output's size from which its error is a warning."""


class Search:
    def __init__(
        self,
        name: str,
        precision: Precision,
        limits: Mapping[str, float],
        episodes: Episodes,
        backends: Mapping[str, Backend],
        converted: Mapping[str, Part],
        scratch: Path,
    ) -> None:
        """`limits` is the budget by output, with those of the nodes that are `converted` already."""
        self._name, self._precision, self._limits, self._episodes = name, precision, limits, episodes
        self._part, self._backend, self._scratch = episodes.parts[name], backends[name], scratch
        self._size = _size(self._part.folder, self._part.model.files)
        self._require_convertible()
        reference = {}
        for node, part in episodes.parts.items():
            loaded = backends[node].load(part.model, part.folder)
            if hides_state(loaded) or not part.model.repeatable:
                problem = f"cannot be measured, as the file of `{node}` keeps state or draws random numbers inside"
                raise self._error(problem, "export that node from its code, which makes those ports")
            reference[node] = as_step(loaded, part.model)
        others = {node: load_step(backends[node], part.model, part.folder) for node, part in converted.items()}
        self._float = reference[name]

        # Ranking runs the pipeline for each layer, so it gets the fewest ticks.
        self._ranking_ticks = 2 * min(
            affordable_ticks(cost_of_file(_size(part.folder, part.model.files), part.node.inputs))
            for part in episodes.parts.values()
        )
        count = sum(1 for _ in self._real_rows())
        self._is_generated = count < _FEWEST_REAL_ROWS
        count = 8 * self._ranking_ticks if self._is_generated else count
        rows = functools.partial(episodes.generated, count) if self._is_generated else self._real_rows
        self._outputs = list(dict.fromkeys([*map(str, episodes.supply.pipeline.outputs), *limits]))
        self._trials = Trials(episodes, rows, reference, reference | others, self._outputs)
        self._clips = self._trials.calibration(count, 4 * self._ranking_ticks)
        self._samples = [self._inputs(tick.inputs, tick.outputs) for clip in self._clips for _, tick in clip.ticks]

        # onnx refuses a side file that is a hard link, as those of a workspace are.
        source = shutil.copytree(self._part.folder, scratch / "source") / self._part.model.files[0]
        self._converter = (Int8 if precision.to == "int8" else Fp16)(source, scratch)
        if not self._converter.layers:
            raise self._error("has no layer that int8 would serve", "it takes float32 products, LSTMs and convolutions")
        names = self._part.model.inputs
        self._converter.calibrate([{names[port]: each[port] for port in names} for each in self._samples])

    def _require_convertible(self) -> None:
        if idle := [name for name, part in self._episodes.parts.items() if part.model.runtime is None]:
            raise self._error(f"cannot be measured, as `{idle[0]}` has no model", "give that node a backend")
        if self._part.model.runtime != "onnx":
            raise self._error("is not an ONNX model", "give the node `backend: onnx`")
        if "weights_path" in self._part.model.parameters:
            raise self._error("takes its weights as inputs", "remove `weights_as_inputs`")
        if self._size > LARGEST_SINGLE_FILE // 2:
            raise self._error(f"is larger than the limit of {LARGEST_SINGLE_FILE >> 21} MiB", "split the node")

    def _error(self, problem: str, hint: str, details: str = "") -> PrecisionError:
        message = f"the model of `{self._name}`, which is to be {self._precision.to}, {problem}"
        return PrecisionError(Diagnostic(message, self._precision.where, hint, details=details))

    def _real_rows(self) -> Iterator[Row]:
        """Samples leave other inputs to be generated, so recordings go first."""
        return self._episodes.recorded() if self._episodes.supply.recordings else self._episodes.sampled()

    def _inputs(self, given: Ports, outputs: Ports) -> Ports:
        keys, forward = {port: f"{self._name}/{port}" for port in self._part.model.inputs}, self._episodes.forward
        return {port: outputs[forward[key]] if key in forward else given[key] for port, key in keys.items()}

    def _model(self, layers: Sequence[Layer]) -> TickFunction:
        """Leaves the file in the scratch folder. One that does not load fails when it is run."""
        model = replace(self._part.model, files=("trial.onnx",))
        try:
            onnx.save(self._converter.converted(layers), self._scratch / model.files[0])
            return load_step(self._backend, model, self._scratch)
        except Exception as error:
            return functools.partial(_fail, error)

    def run(self, share: float, folder: Path) -> Model:
        """`share` is how much of the budget to aim for. Later nodes get the rest."""
        layers, limits = list(self._converter.layers), self._limits
        model = self._model(layers)
        whole = self._trials.on_clips(self._name, model, self._clips)
        if whole.share(limits) <= _HEADROOM * share:
            found = self._trials.on_all(self._name, model, limits)
            if found.share(limits) <= 1:
                return self._saved(layers, 0, found, folder)

        layers = self._most_sensitive_first(layers)
        # At least one layer with weights must change.
        most = max((at for at, layer in enumerate(layers) if layer.size), default=len(layers) - 1)

        @functools.cache
        def used(kept: int) -> float:
            errors = self._trials.on_clips(self._name, self._model(layers[kept:]), self._clips) if kept else whole
            return errors.share(limits)

        def fewest_kept(aim: float) -> int:
            return bisect.bisect_left(range(most + 1), True, key=lambda kept: used(kept) <= aim)

        kept, step = fewest_kept(_HEADROOM * share), 1
        kept = kept if kept <= most else min(fewest_kept(1), most)
        while (found := self._trials.on_all(self._name, self._model(layers[kept:]), limits)).share(limits) > 1:
            if kept == most:
                raise self._out_of_reach(layers[kept:])
            kept, step = min(kept + step, most), 2 * step
        return self._saved(layers, kept, found, folder)

    def _most_sensitive_first(self, layers: Sequence[Layer]) -> list[Layer]:
        """By the error that each makes alone. Errors add as squares, and keeping a layer costs its size."""
        ticks = sum(len(clip.ticks) for clip in self._clips)
        clips = spread(self._clips, len(self._clips) * self._ranking_ticks // ticks)

        def sensitivity(layer: Layer) -> float:
            found = self._trials.on_clips(self._name, self._model([layer]), clips)
            scales = self._limits or {key: size for key, size in found.magnitudes.items() if size}
            return found.share(scales) / math.sqrt(layer.size or 1)

        return sorted(layers, key=sensitivity, reverse=True) if len(layers) > 1 else list(layers)

    def _out_of_reach(self, layers: Sequence[Layer]) -> PrecisionError:
        every = self._converter.layers
        least, whole = (self._trials.on_all(self._name, self._model(each), {}) for each in (layers, every))
        if least.crash:
            return self._error("does not run once it is converted", "remove `precision` from this node", least.crash)
        key = max(self._outputs, key=lambda key: least.errors[key] / self._limits.get(key, 1e300))
        allowed = f", and its budget is {self._limits[key]:.3g}" if key in self._limits else ""
        problem = f"`{key}` is off by {least.errors[key]:.3g} on {least.places[key]}{allowed}"
        lines = [f"that is with only `{layers[0].name}` converted, the least sensitive layer for its size"]
        if key in whole.errors and len(layers) < len(every):
            lines.append(f"with all {len(every)} layers converted, it is off by {whole.errors[key]:.3g}")
        hint = "raise the `budget`, or " + ("try fp16" if self._precision.to == "int8" else "remove `precision`")
        return self._error(f"cannot keep to its budget: {problem}", hint, "\n".join(lines))

    def _saved(self, layers: Sequence[Layer], kept: int, found: Errors, folder: Path) -> Model:
        """The last trial is the model that was measured."""
        before, to = self._part.model, self._precision.to
        name, side = Path(before.files[0]).name, before.files[1:2]
        model = onnx.load(self._scratch / "trial.onnx")
        onnx.checker.check_model(model)
        side = tuple(Path(each).name for each in side)
        onnx.save(model, folder / name, save_as_external_data=bool(side), location=side[0] if side else None)
        files = tuple(each for each in (name, *side) if (folder / each).exists())
        after = replace(before, files=files, parameters={**before.parameters, "precision": to}, external=None, audit=())
        errors = [
            OutputError(key, found.errors[key], found.magnitudes[key], self._limits.get(key)) for key in self._outputs
        ]
        conversion = Conversion(
            to=to,
            sizes=(self._size, _size(folder, files)),
            seconds=self._seconds(load_step(self._backend, after, folder)),
            errors=tuple(errors),
            layers=len(layers),
            kept=tuple(layer.name for layer in layers[:kept]),
            ticks=found.ticks,
            calibration_ticks=len(self._samples),
        )
        return replace(after, notes=tuple(self._warnings(conversion, layers[kept:])), conversion=conversion)

    def _seconds(self, converted: TickFunction) -> tuple[float, ...]:
        def seconds(model: TickFunction, inputs: Ports) -> float:
            began = time.perf_counter()
            model(inputs)
            return time.perf_counter() - began

        # The first tick of an episode, which `every` does not skip.
        models, inputs = (self._float, converted), self._samples[0]
        rounds = [[seconds(model, inputs) for model in models] for _ in range(self._ranking_ticks + 2)]
        # Other tasks run meanwhile, and can only add time.
        return tuple(map(min, zip(*rounds, strict=True)))

    def _warnings(self, conversion: Conversion, converted: Sequence[Layer]) -> Iterator[Diagnostic]:
        subject = f"`{self._name}` in {conversion.to}"
        reaching = self._episodes.supply.pipeline.upstream_of(self._name)
        inputs = [key for key in self._episodes.outer_inputs if key.partition("/")[0] in reaching]
        invented = [key for key in inputs if self._is_generated or not self._episodes.outer_inputs[key]]
        hint = "give the pipeline `recordings`, or those inputs `samples`"
        if invented == inputs != []:
            problem = f"the calibration of {subject} had only generated inputs, so its error on real ones is unknown"
            yield Diagnostic(problem, hint=hint, level="warning")
        elif invented:
            yield Diagnostic(
                f"the calibration of {subject} had generated values for {', '.join(invented)}", hint=hint, level="note"
            )
        worst = max(conversion.errors, key=lambda each: each.error / (each.magnitude or 1))
        if not self._precision.budget and (conversion.to == "int8" or worst.error > _NOTABLE * worst.magnitude):
            problem = f"{subject} has no `budget`, and moves `{worst.output}` by {worst.error:.3g}"
            hint = f"say what is allowed: `precision: {{to: {conversion.to}, budget: {{{worst.output}: ERROR}}}}`"
            yield Diagnostic(f"{problem}, on values up to {worst.magnitude:.3g}", hint=hint, level="warning")
        total = sum(layer.size for layer in self._converter.layers)
        if 2 * (done := sum(layer.size for layer in converted)) < total:
            problem = f"to keep to its budget, {subject} has {1 - done / total:.0%} of its weights in float"
            yield Diagnostic(problem, hint="raise the `budget`, or remove `precision`", level="warning")


def _fail(error: Exception, _: Ports) -> Ports:
    raise error


def _size(folder: Path, files: Sequence[str]) -> int:
    return sum((folder / name).stat().st_size for name in files)
