"""Seeded programs with views, in-place writes and mixed types. `LEAPP_PROGRAMS=300` runs the long form."""

import contextlib
import math
import os
import random

import pytest
import torch

from tests.operators.harness import BACKENDS, Program

VALUES = """
    {a}[1:]; {a}[..., ::2]; {a}.transpose(0, -1); {a}[None]; {a}.reshape(-1); {a}[-1]; {a}.flip(0); {a}.roll(1, -1)
    {a}.clone(); {a} + {b}; {a} - {b}; {a} * {b}; {a} * 0.5; {a} // 3; {a} % 4; -{a}; {a}.abs(); {a}.clamp(-2, 2)
    {a} > {b}; {a} == {b}; ~{a}; {a} & {b}; {a}.isnan(); torch.where({a} > 0, {a}, {b}); {a}.maximum({b}); {a}.relu()
    {a}.sum(0); {a}.amax(-1, True); {a}.min(); {a}.argmax(-1); {a}.any(0); {a}.cumsum(-1); {a}.sort(-1).values
    {a}.double(); {a}.float(); {a}.nan_to_num(0, 9, -9).long(); torch.cat([{a}, {b}]); torch.stack([{a}, {b}], -1)
    {a}[{a} > 0].sum(); {a}[[0, -1]]; {a}.gather(-1, {a}.argmin(-1, True)); {a}.sign(); {a}.floor(); {a}.median()
""".replace("\n", ";")
WRITES = """
    {a}[0] = {b}.max(); {a}[...] = {b}.clone(); _ = {a}.add_({b}.clone()); _ = {a}.mul_(2); {a}[{a} > 1] = 0
    {a}[[-1, 0]] = {b}.min(); _ = {a}.clamp_(max=1); _ = {a}[..., -1:].zero_()
""".replace("\n", ";")


def sample(seed):
    """Quarters, so that no step rounds, and ties are common."""
    torch.manual_seed(seed)
    x, n = torch.randint(-12, 12, (3, 4)) / 4, torch.randint(-9, 9, (4,))
    if seed:
        x[seed % 3, seed % 4] = (math.nan, math.inf, -math.inf)[seed % 3]
    return {"x": x, "n": n, "m": torch.rand(3, 4) < seed % 3 / 2}


def generate(seed, length=25):
    """Lines that torch itself rejects are drawn again."""
    rng, lines, names = random.Random(seed), [], ["x", "n", "m"]
    while len(lines) < length:
        is_write = rng.random() < 0.25
        form = rng.choice([each for each in (WRITES if is_write else VALUES).split(";") if each.strip()]).strip()
        line = ("" if is_write else f"v{len(names)} = ") + form.format(a=rng.choice(names), b=rng.choice(names))
        known = names if is_write else [*names, f"v{len(names)}"]
        with contextlib.suppress(RuntimeError, IndexError, TypeError):
            if all(each.numel() for each in Program(";".join([*lines, line, *known]))(sample(0)).values()):
                lines, names = [*lines, line], known
    return "\n".join([*lines, *(f"{name}.clone()" for name in names)])


@pytest.mark.parametrize("seed", range(int(os.environ.get("LEAPP_PROGRAMS", 10))))
def test_a_program_gives_what_torch_gives(seed):
    print(source := generate(seed))
    Program(source).check(BACKENDS[seed % len(BACKENDS)], [*map(sample, range(7))], 1e-6, 0)
