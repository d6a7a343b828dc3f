"""A scratch project, and the stages called in-process on it."""

import json
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.ir.files import PIPELINE_FILE, Part, TraceFiles
from leapp_build.ir.graph import Graph, load_origins
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.recipe import DeclaredRecipe, EntryRecipe, Input, Output
from leapp_build.ir.samples import load_samples
from leapp_build.ir.serial import from_data
from leapp_build.ir.tensors import load_tensors, save_tensors
from leapp_build.ir.verdict import Tolerances
from leapp_build.trace.annotated.entry import trace_entry
from leapp_build.trace.declared.tracer import trace_declared
from leapp_build.trace.loading import Restarter
from leapp_build.trace.probes.reruns import probe_entry
from leapp_build.validate.node import validate_node
from leapp_build.validate.reference import graph_step

HEADER = "import numpy as np, torch; from torch import nn; from leapp_build import annotate\n"


class Eager(Backend):
    """Saves the graph and runs it with torch. `edit` changes each operation first, to make a wrong backend."""

    name = "eager"

    def __init__(self, edit=lambda op: op):
        self.edit, self.loads = edit, 0

    def bind(self, job, lowered, weights, name, folder):
        replace(job.graph, ops=tuple(map(self.edit, job.graph.ops))).save(folder / "graph.json")
        save_tensors(weights, folder / "weights")
        return job.model("eager", "graph.json")

    def load(self, model, folder, threads=1):
        self.loads += 1
        step = graph_step(Graph.load(folder / "graph.json"), load_tensors(folder / "weights"))
        return lambda arrays: list(step(dict(zip(model.inputs, arrays, strict=True))).values())


def swapping(old, new):
    return Eager(lambda op: replace(op, target=new, args=op.args[:1], kwargs={}) if old in op.target else op)


class Project:
    def __init__(self, root):
        self.root, self._folders, self._restarter = root, 0, Restarter(0)

    def write(self, source, name="user.py", header=HEADER):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(source), encoding="utf-8")
        self.forget()

    def forget(self):
        self._restarter.restart()
        sys.path_importer_cache.pop(str(self.root), None)

    def folder(self):
        self._folders += 1
        (folder := self.root / f"out{self._folders}").mkdir()
        return folder

    def declare(self, upstream=None, *, name="node", inputs=None, outputs=("y",), **keys):
        """Trace a declared node into a new folder."""
        outputs = tuple(Output(each) if isinstance(each, str) else each for each in outputs)
        recipe = DeclaredRecipe(name, (Input("x", (4,)),) if inputs is None else tuple(inputs), outputs=outputs, **keys)
        self.forget()
        trace_declared(recipe, upstream or {}).save(folder := self.folder())
        return Traced(self, folder)

    def annotate(self, **keys):
        recipe = EntryRecipe("user:run", **keys)
        self.forget()
        trace_entry(recipe).save(folder := self.folder())
        self.forget()
        probe_entry(recipe, folder)
        return Traced(self, folder)


class Traced:
    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        self.pipeline = from_data(Pipeline, json.loads((folder / PIPELINE_FILE).read_bytes()))
        self.node, self.files = self.pipeline.nodes[0], TraceFiles.under(folder, 0)

    def runs(self, kind, index=0):
        runs = load_samples(TraceFiles.under(self.folder, index).samples)
        return [tick for run in runs if run.kind == kind for tick in run.ticks]

    def output(self, name):
        return next(port for port in self.node.outputs if port.name == name), self.files.samples

    def export(self, backend, index=0, **params):
        node, files = self.pipeline.nodes[index], TraceFiles.under(self.folder, index)
        assert not node.refusals, node.refusals[0]
        graph = Graph(node.inputs, (), (), node.outputs, ()) if backend.name == "none" else Graph.load(files.graph)
        job = ExportJob(graph, params, origins=load_origins(files.origins))
        lowered, bound = self.project.folder(), self.project.folder()
        backend.lower(job, lowered)
        return Part(node, files, backend.bind(job, lowered, load_tensors(files.weights), node.name, bound), bound), job

    def validate(self, backend=None, tolerances=None, index=0, **params):
        backend = backend or Eager()
        part, job = self.export(backend, index, **params)
        return validate_node(part, backend, job, tolerances or Tolerances())

    def passes(self):
        for index in range(len(self.pipeline.nodes)):
            verdict = self.validate(index=index)
            assert verdict.checks
            assert not verdict.failures, verdict.failures[0]
        return self


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    made = Project(Path(tmp_path))
    yield made
    made.forget()
