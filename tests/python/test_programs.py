"""Generated controllers with branches and state: each equals its Python, or is refused.

`LEAPP_PROGRAMS=2000 pytest -s tests/python/test_programs.py` runs the long form, and prints the counts.
"""

import collections
import os
import random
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

COUNT, FIRST = int(os.environ.get("LEAPP_PROGRAMS", 16)), int(os.environ.get("LEAPP_FIRST_PROGRAM", 0))
ON_ONNX = 10
"""Every so many are exported. The graphs of the others run on torch, which takes a fifth of the time."""

FRAME = """
import collections, math
class Controller:
    def __init__(self):
        self.count, self.level, self.flag, self.mode, self.last = 0, 0.5, False, "a", None
        self.sum, self.queue, self.pair = {lib}.zeros(4, dtype={lib}.float32), collections.deque(maxlen=3), [0.0, 1.0]
    def bump(self, by):
        if by > 0:
            self.count += 1
            return by
        return 0.25
    def step(self, x: {kind}):
        y, z, a, n, left = x * 1, x * 0, 0.0, 1, 2
{body}
        return y + z + a + n
"""
# All numbers are small multiples of a power of two, so no branch hangs on rounding.
RULES = {
    "N": (
        *("n", "self.count", "2", "7", "int({F})", "{N} % 3", "min({N}, 4)", "{N} // 2", "len(self.queue)"),
        *("int({V}.argmax())", "round({F})", "math.floor({F})", "(3, 1, 4)[{N} % 3]"),
    ),
    "F": (
        *("a", "self.level", "0.75", "float(x[{I}])", "float(y[{I}])", "self.pair[{N} % 2]", "abs({F})"),
        *("max({F}, {F})", "({F} - {F})", "({F} if {B} else {F})", "self.bump({F})", "float({V}.sum())"),
    ),
    "V": (
        *("x", "y", "z", "self.sum", "({V} - {V})", "{V}.clip(-1, 1)", "({V} + {F})", "({V} if {B} else {V})"),
        *("(x if self.last is None else self.last)", "(self.queue[0] if self.queue else x)"),
    ),
    "B": (
        *("x[{I}] > 0", "x[{I}] <= -0.5", "self.flag", "self.mode == '{M}'", "self.last is None", "{F} > {F}"),
        *("{N} == {N}", "self.count % 4 == 0", "self.count > 20", "({B} and {B})", "({B} or {B})", "(not {B})"),
        *("({V} > 1).any()", "{N} in (0, 2)"),
    ),
    "I": ("0", "1", "2", "3"),
    "M": ("a", "b", "c"),
}
SIMPLE = (
    *("y = {V}", "z = {V} * 1", "y = y + {V}", "z[{I}] = {F}", "a = {F}", "a += {F}", "n = {N}", "z[{N} % 4] += 1"),
    *("self.count += 1", "self.count = {N} % 50", "self.level = max(-4.0, min({F}, 4.0))", "self.flag = bool({B})"),
    *("self.mode = '{M}'", "self.last = {V}.clip(-4, 4)", "self.last = None", "self.queue.append({V}.clip(-4, 4))"),
    *("self.queue.clear()", "self.sum[:] = (self.sum + {V}).clip(-4, 4)", "self.sum = {V}.clip(-4, 4)"),
    *("self.pair.reverse()", "self.pair[{N} % 2] = min(abs({F}), 4.0)", "self.sum[{I}] = 0.5", "print({F})"),
    "y = self.queue.popleft() if self.queue else y",
)


def filled(text, choose, depth=0):
    class Fill(dict):
        def __missing__(self, kind):
            options = (
                RULES[kind] if depth < 2 else [each for each in RULES[kind] if each.count("{") == each.count("{I")]
            )
            return filled(choose.choice(options), choose, depth + 1)

    return text.format_map(Fill())


def block(choose, count, depth=0, in_loop=False):
    for _ in range(count):
        kind = choose.choice(["simple"] * (3 + 3 * depth) + ["if", "if", "if", "for"][: 4 - 2 * depth])
        heads = {
            "if": ["if {B}:", *choose.choice([[], ["else:"], ["elif {B}:", "else:"]])],
            "for": [
                choose.choice(["for _ in range(2):", "for n in (0, 1):", "while (left := left - 1) >= 0 and {B}:"])
            ],
        }
        if kind == "simple":
            yield filled(choose.choice(SIMPLE), choose)
        for head in heads.get(kind, ()):
            yield filled(head, choose)
            lines = [*block(choose, choose.randint(1, 2), depth + 1, in_loop or kind == "for")]
            if kind == "if" and choose.random() < 0.25:
                lines.append(choose.choice(["break", "continue"]) if in_loop else filled("return {V} * 1", choose))
            yield from (f"    {line}" for line in lines)


def program(seed):
    choose = random.Random(seed)
    lib, kind = choose.choice([("torch", "torch.Tensor"), ("np", "np.ndarray")])
    body = "\n".join(f"        {line}" for line in block(choose, choose.randint(2, 4)))
    return FRAME.format(lib=lib, kind=kind, body=body), lib


def verdict(project, seed):
    source, lib = program(seed)
    project.write(source)
    inputs, options = [Input("x", (4,), range=(-2, 2))], NodeOptions(ticks=2, probes=2)
    # These programs are too small to have their texts and None merged, so a third of them are made to.
    with mock.patch.object(limits, "MOST_COMBINATIONS", limits.MOST_COMBINATIONS if seed % 3 else 0):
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


def test_a_queue_that_is_given_up_while_a_mode_still_holds_its_items(project):
    assert verdict(project, 178) == "equal"
