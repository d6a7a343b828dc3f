"""Ways of keeping state, and of using numbers in TorchScript."""

import functools
import math
import random
import types

import numpy as np
import pytest
import torch

from tests.recorder.harness import assert_faithful, refusals


def ring(shape):
    rows, head = torch.zeros(4, 2, 3), torch.zeros(shape, dtype=torch.int64)

    def step(x):
        rows[head] = x
        head.copy_((head + 1) % 4)
        return rows.mean(0)

    return step


def smoothing(holder):
    holder.level = torch.ones(2, 3)

    def step(x):
        holder.level = 0.5 * holder.level + x
        return holder.level * 2

    return step


class Slotted:
    __slots__ = ("level",)


@pytest.mark.parametrize("ticks", [1, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda: ring(()),
        lambda: ring((1,)),
        lambda: smoothing(Slotted()),
        lambda: smoothing(type("Shared", (), {})),
        lambda: smoothing(lambda: None),
    ],
)
def test_state_is_found(make, ticks):
    assert assert_faithful(make, ticks=ticks).pipeline.edges


def test_a_size_that_undeclared_state_selects_is_not_frozen():
    def make():
        count = torch.tensor([0.0, 1.0])

        def step(x):
            count.add_(1)
            return x * x[count < 6].shape[0]

        return step

    assert_faithful(make)


def difference(kept, x):
    last, kept.last = x if kept.last is None else kept.last, x * 1
    return x - last


def integral(kept, x):
    kept.total += x.sum().item()
    return x + kept.total


@pytest.mark.parametrize("step", [difference, integral])
def test_one_tick_does_not_freeze_an_unset_attribute_or_a_sum(step):
    assert_faithful(lambda: functools.partial(step, types.SimpleNamespace(last=None, total=0.0)), ticks=1)


@pytest.mark.parametrize("generator", [random.Random(0), np.random.default_rng(0), np.random.RandomState(0)])
def test_one_tick_does_not_freeze_a_generator(generator):
    def step(x):
        return x + generator.random()

    assert "one tick" in refusals(step, ticks=1)[0].message


def scaled(x):
    return x * x[0, 0].item() + x.clamp(max=x.mean().item())


def checked(x):
    assert x.abs().max() < 1e6
    if x.max().item() > 1e6:
        raise ValueError("too large")
    return x * 2


def computed(x):
    return x * (x[0, 0].item() * 2)


def guarded(x):
    if x.max() > 99:
        if x.size(0) > 5:
            raise ValueError("too long")
        x = x * 0
    return x + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_numbers_in_torchscript_are_followed_or_refused():
    assert_faithful(lambda: torch.jit.script(scaled))
    assert_faithful(lambda: torch.jit.script(checked))
    assert refusals(torch.jit.script(computed))
    assert refusals(torch.jit.script(guarded))


def test_a_python_number_times_a_numpy_scalar():
    assert_faithful(lambda: lambda x: torch.tensor([x.numpy()[0, 0].item() * x.numpy()[0, 1]]))


class Gain:
    value = 0.0

    def write(self, value):
        self.value = value


def show(name, value):
    print(name, round(value, 2))


def stop(y):
    y.zero_()


def through_a_method(x):
    gain = Gain()
    gain.write(float(x[0, 0]))
    return x * gain.value


def through_a_write(x):
    _ = x.mul_(float(x[0, 0]))
    return x


def through_a_guard(x):
    if x.max() > 99:
        stop(x)
    return x


def only_shown(x):
    show("peak", float(x.max()))
    if x.max() > 99:
        show("too large", 1.0)
    torch.testing.assert_close(x, x + 0)
    return x * 2


def test_a_number_is_followed_into_the_functions_that_take_it():
    assert not refusals(only_shown, ticks=1)
    for step in (through_a_method, through_a_write, through_a_guard):
        assert_faithful(lambda: step, ticks=1)  # noqa: B023


def test_integer_arithmetic_on_items_is_followed():
    def step(x):
        place = x.argmax().item()
        return x * ((1 << place) + (place >> 1) + ~place + math.trunc(3 * x[0, 0].item()) + sum(divmod(7, place + 1)))

    assert_faithful(lambda: step)


def test_cond_keeps_both_sides():
    assert_faithful(
        lambda: lambda x: sum(torch.cond(x.sum() > 0, lambda a: (a.sin(), a + 1), lambda a: (a.cos(), -a), (x,)))
    )


def test_a_while_loop_is_refused():
    (refusal,) = refusals(lambda x: torch.while_loop(lambda a: a.abs().sum() > 1, lambda a: (a / 2,), (x,))[0])
    assert "while_loop" in refusal.message
    assert refusal.where.file.endswith("test_habits.py")


def test_len_is_followed_where_it_meets_the_first_size_that_varies():
    assert_faithful(lambda: lambda x: x * len(x[x > 0]))
    assert "len" not in globals()
