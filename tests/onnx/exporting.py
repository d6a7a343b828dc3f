"""Takes a module or a function through an ONNX backend as a build does."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from leapp_build.aten.exported import from_exported_program
from leapp_build.aten.tensors import to_array
from leapp_build.backends.base import Backend, ExportJob
from leapp_build.backends.registry import find_backend
from leapp_build.ir.files import Model
from leapp_build.ir.target import Target

BACKENDS = ("onnx-dynamo", "onnx-torchscript")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def capture(model, args, inputs=None, outputs=None, dynamic=None):
    """The graph, origins and weights. `dynamic` has an entry for each argument."""
    if not isinstance(model, torch.nn.Module):
        model, dynamic = Function(model), dynamic and (dynamic,)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return from_exported_program(torch.export.export(model, args, dynamic_shapes=dynamic), inputs, outputs)


@dataclass
class Built:
    backend: Backend
    model: Model
    folder: Path

    @property
    def path(self):
        return self.folder / self.model.files[0]

    @property
    def proto(self):
        return onnx.load(self.path, load_external_data=False)

    def run(self, *args):
        return self.backend.load(self.model, self.folder)([to_array(each) for each in args])

    def check(self, function, *args, rtol=1e-4, atol=1e-5):
        expected = function(*args)
        expected = [expected] if isinstance(expected, torch.Tensor) else expected
        for got, want in zip(self.run(*args), map(to_array, expected), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if "float" in want.dtype.name:
                np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)
            else:
                np.testing.assert_array_equal(got, want)


def build(captured, root, backend="onnx", runtime=None, **params):
    graph, origins, weights = captured
    lowered, folder = (Path(tempfile.mkdtemp(dir=root)) for _ in range(2))
    job, exporter = ExportJob(graph, params, Target(onnxruntime=runtime), origins), find_backend(backend)
    exporter.lower(job, lowered)
    return Built(exporter, exporter.bind(job, lowered, weights, "node", folder), folder)
