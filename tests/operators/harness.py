"""Takes expressions through the recorder and a backend, and holds the saved model to torch on other inputs."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch

from leapp_build import annotate
from leapp_build.aten.tensors import to_array
from leapp_build.backends.base import ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from leapp_build.validate.replay import load_step

ONNX = ("onnx-dynamo", "onnx-torchscript")
BACKENDS = (*ONNX, "jit-script", "jit-trace", "pt2")
_NAMES = {"torch": torch, "F": torch.nn.functional, "linalg": torch.linalg, "inf": math.inf, "nan": math.nan}


class Program:
    """`source` has statements that end in a semicolon or a line. Each that is no assignment gives outputs."""

    def __init__(self, source, **names):
        lines = [each.strip() for line in source.splitlines() for each in line.split(";") if each.strip()]
        self._body = [line if " = " in line else f"_results.append(({line!r}, {line}))" for line in lines]
        self._names, self._function = _NAMES | names, None

    def _define(self, inputs):
        if self._function is None:
            body = ["_results = []", *self._body, "return _results"]
            exec("\n    ".join([f"def program({', '.join(inputs)}):", *body]), self._names)
            self._function = self._names["program"]

    def __call__(self, inputs):
        self._define(inputs)
        outputs = {}
        for line, result in self._function(**inputs):
            if isinstance(result, torch.Tensor):
                outputs[line] = result
            else:
                outputs |= {f"({line})[{place}]": each for place, each in enumerate(result)}
        return outputs

    def _tick(self, inputs):
        marked = annotate.input_tensors("node", inputs)
        outputs = self(dict(zip(inputs, marked if len(inputs) > 1 else [marked], strict=True)))
        annotate.output_tensors("node", {f"y{at}": each for at, each in enumerate(outputs.values())})

    def record(self, inputs, **options):
        self._define(inputs)
        with Session("pipeline", shared=NodeOptions(**options), warn_one_tick=False) as session, torch.no_grad():
            self._tick({name: each.clone() for name, each in inputs.items()})
        trace = session.finish()
        assert not trace.pipeline.nodes[0].refusals, trace.pipeline.nodes[0].refusals[0]
        return trace.nodes["node"]

    def export(self, traced, backend, **params):
        """The saved model as a function on arrays, and the export's notes."""
        job, exporter = ExportJob(traced.graph, params, origins=traced.origins), find_backend(backend)
        with tempfile.TemporaryDirectory() as lowered, tempfile.TemporaryDirectory() as bound:
            exporter.lower(job, Path(lowered))
            model = exporter.bind(job, Path(lowered), traced.weights, "node", Path(bound))
            return load_step(exporter, model, Path(bound)), model.notes

    def check(self, backend, samples, rtol=1e-4, atol=1e-5, dynamic_axes={}, **params):  # noqa: B006
        """Traces on the first sample. Returns the export's notes."""
        step, notes = self.export(self.record(samples[0], dynamic_axes=dynamic_axes), backend, **params)
        faults = {}
        for number, sample in enumerate(samples):
            got = step({name: to_array(each) for name, each in sample.items()})
            with torch.no_grad():
                wanted = self({name: each.clone() for name, each in sample.items()})
            for at, (line, want) in enumerate(wanted.items()):
                if line not in faults and (fault := _fault(got[f"y{at}"], to_array(want), rtol, atol)):
                    given = [each.item() for each in sample.values() if not each.dim()]
                    faults[line] = f"{line} {fault} on sample {number} {given or ''}"
        assert not faults, "\n".join(["", *faults.values()])
        return notes


def _fault(got, want, rtol, atol):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype} {got.shape}, not {want.dtype} {want.shape},"
    if got.tobytes() == want.tobytes():
        return ""
    same = got == want
    if "float" in want.dtype.name:
        same = np.isclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)
    return "" if same.all() else f"gives {got[~same][:4].tolist()}, not {want[~same][:4].tolist()},"
