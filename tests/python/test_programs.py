"""Generated controllers with branches and state: each equals its Python, or is refused.

`LEAPP_PROGRAMS=2000 pytest -s tests/python/test_programs.py` runs the long form, and prints the counts.
"""

import collections
import os
from unittest import mock

import numpy as np
import torch

from leapp_build.backends.registry import find_backend
from leapp_build.ir.recipe import Input, NodeOptions
from leapp_build.ir.tensors import load_tensors
from leapp_build.trace.python import limits
from leapp_build.validate.replay import load_step
from tests.declared.projects import Eager
from tests.python.harness import signal
from tests.python.programs import program

COUNT, FIRST = int(os.environ.get("LEAPP_PROGRAMS", 16)), int(os.environ.get("LEAPP_FIRST_PROGRAM", 0))
ON_ONNX = 10
"""Every so many are exported. The graphs of the others run on torch, which takes a fifth of the time."""


def verdict(project, seed):
    source, lib = program(seed)
    project.write(source)
    inputs, options = [Input("x", (4,), range=(-2, 2))], NodeOptions(ticks=2, probes=2)
    # These programs are too small to have their texts and None merged, or to be run in steps, so some are made to.
    with (
        mock.patch.object(limits, "MOST_COMBINATIONS", limits.MOST_COMBINATIONS if seed % 3 else 0),
        mock.patch.object(limits, "MOST_UNLIKE", limits.MOST_UNLIKE if seed % 5 > 1 else 0),
    ):
        if seed % 4 == 1:
            traced = project.annotate(shared=options)
        else:
            traced = project.declare(module="user:Controller", call="step", inputs=inputs, options=options)
    if traced.node.refusals:
        return f"refused: {traced.node.refusals[0].message[:80]}"
    backend = Eager() if seed % ON_ONNX else find_backend("onnx")
    part, _ = traced.export(backend)
    step, state = load_step(backend, part.model, part.folder), load_tensors(traced.files.initial)
    names = {"np": np, "torch": torch, "print": lambda _: None}
    exec(source, names)
    controller = names["Controller"]()
    for tick, x in enumerate(np.round(4 * each) / 4 for each in signal(60, seed)):
        wanted = np.array(controller.step(torch.tensor(x) if lib == "torch" else x.copy()).tolist())
        got = step({"x": x, **state})
        np.testing.assert_allclose(got["y"], wanted, atol=1e-4, err_msg=f"program {seed}, tick {tick}:\n{source}")
        state = {name: got[name] for name in state}
    return "equal"


def test_a_generated_controller_equals_its_python_or_is_refused(project):
    counts = collections.Counter(verdict(project, seed) for seed in range(FIRST, FIRST + COUNT))
    print(*(f"\n{count} {what}" for what, count in counts.most_common()))
    assert counts["equal"] >= 0.9 * COUNT
