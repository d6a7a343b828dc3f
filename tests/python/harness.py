"""Traces a controller, and runs its graph in closed loop beside a fresh copy of the Python."""

import contextlib
import inspect
import io

import numpy as np
import torch

from leapp_build import annotate
from leapp_build.ir.recipe import DeclaredRecipe, Input, NodeOptions, Output
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.declared.tracer import trace_declared
from leapp_build.trace.probes.evidence import first_mismatch
from leapp_build.validate.reference import graph_step


def signal(ticks, seed=1):
    """Four values that wander between -2 and 2, and sometimes jump."""
    random, value = np.random.default_rng(seed), np.zeros(4)
    for _ in range(ticks):
        value = np.where(random.random(4) < 0.1, random.uniform(-2, 2, 4), value + random.normal(0, 0.2, 4))
        yield (value := value.clip(-2, 2)).astype(np.float32)


def given_to(controller, x):
    return x.copy() if inspect.signature(controller.step).parameters["x"].annotation is np.ndarray else torch.tensor(x)


def declared(make, **options):
    recipe = DeclaredRecipe(
        "node",
        (Input("x", (4,), range=(-2, 2)),),
        module=f"{__name__}:made",
        args={"make": make},
        call="step",
        outputs=(Output("y"),),
        options=NodeOptions(**{"ticks": 4, "probes": 2} | options),
    )
    return trace_declared(recipe, {})


def made(make):
    torch.manual_seed(0)
    return make()


def annotated(make, ticks=3, **options):
    controller = made(make)
    with torch.no_grad(), Session("pipeline", shared=NodeOptions(**options)) as session:
        for value in signal(ticks, seed=0):
            x = annotate.input_tensors("node", {"x": given_to(controller, value)})
            y = controller.step(x)
            annotate.output_tensors("node", {"y": y})
    return session.finish()


def assert_faithful(trace, make, ticks=150):
    node, traced = trace.pipeline.nodes[0], trace.nodes["node"]
    assert not node.refusals, str(node.refusals[0])
    mismatch = first_mismatch(node, traced, [run for run in traced.samples if run.kind != "edge"])
    assert mismatch is None, f"{mismatch.sample.title}: {mismatch.problem}, given {mismatch.inputs}"
    step, state, controller = graph_step(traced.graph, traced.weights), traced.initial, made(make)
    for tick, x in enumerate(signal(ticks)):
        with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
            wanted = np.array(torch.as_tensor(controller.step(given_to(controller, x))).numpy())
        got = step({"x": x, **state})
        assert got["y"].shape == wanted.shape
        np.testing.assert_allclose(got["y"], wanted, rtol=1e-4, atol=1e-4, err_msg=f"tick {tick}")
        state = {name: got[name] for name in state}
    return node
