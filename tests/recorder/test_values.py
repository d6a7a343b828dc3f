import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from leapp_build.ir.port import Dim
from tests.recorder.harness import assert_faithful, refusals, trace

TABLE = torch.arange(12.0).reshape(4, 3)
MASK = torch.tensor([True, False, True])
BATCH = {"x": {0: Dim("batch")}}
SIZES = ((1, 3), (5, 3), (9, 3))


def write_at_traced_index(x):
    rows = TABLE.clone()
    rows[x[0].argmax()] += x[1]
    return rows


def write_under_mask(x):
    y = x.clone()
    y[y > 0] = 0.5
    y[:, MASK] *= 2
    return y.unsqueeze_(0)


def accumulate(x):
    total = torch.tensor([1.0, 2.0, 3.0])
    total += x[0].double()
    return torch.mul(total, x[1], out=torch.empty(0))


def under_autocast(x):
    with torch.autocast("cpu"):
        return (x @ TABLE.T).float()


def checked_and_printed(x):
    assert x.isfinite().all()
    if x.abs().max() > 1e6:
        raise ValueError(float(x.max()))
    peak = float(x.max())
    if peak > 100:
        print(f"peak {peak} in {x}")
    return torch.distributions.Normal(x, 1.0).mean * 2


def gradient(x):
    at = x.clone().requires_grad_()
    return torch.autograd.grad((at * at).sum(), at)[0]


def fill_columns(x):
    y = torch.zeros(len(x), 5)
    y[:, 1:4] = x
    y[-1, 0] = x.shape[0]
    return y


FOLLOWED = [
    *(write_at_traced_index, write_under_mask, accumulate, under_autocast, checked_and_printed, gradient),
    lambda x: TABLE[x[0].argmax().item() - 2] * x,
    lambda x: x.clamp(min=x[0, 0].item(), max=1.0) + torch.full((3,), x[1, 1]),
    lambda x: x.add(x, alpha=x[0, 0]) ** 2 / abs(-x.sum().item()),
    lambda x: 1.5 * (x[0, 0].item() > 0) - x.masked_fill(x > 0, x.mean().item()),
    lambda x: torch.tensor([[x[0, 0], 1.0], x[1, :2].tolist()]),
    lambda x: x[x > -1].sum() / (len(x[x > -1]) + x[x > 0].numel()),
    lambda x: copy.deepcopy(x)[:, MASK].T + torch.einsum("ij->ji", x)[:2],
    lambda x: torch.as_strided(x * 2, (2, 2), (1, 1)) + torch.broadcast_tensors(x[0, :2], x[:, :1])[1],
    lambda x: nn.functional.dropout(x, 0.5, training=False).view_as(x.T),
]


@pytest.mark.parametrize("step", FOLLOWED)
def test_the_value_is_followed(step):
    assert_faithful(lambda: step)


def branch(x):
    if x.sum() > 100:
        return x * 0
    return x


BRANCH_LINE = f"test_values.py:{branch.__code__.co_firstlineno + 1}"


def caught_check(x):
    try:
        assert x.sum() < 100
    except AssertionError:
        return x * 0
    return x


@pytest.mark.parametrize(
    "step",
    [
        branch,
        caught_check,
        lambda x: x * math.sin(x[0, 0]),
        lambda x: x * math.sin(x[0, 0].item()),
        lambda x: x * max(x[0, 0].item(), 9),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])
def test_python_on_traced_values_is_followed(step, scale):
    assert_faithful(lambda: lambda x: step(x * scale), ticks=1)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda x: x * math.gamma(x[0, 0].item()), "math"),
        (lambda x: x * (x.data_ptr() > 0), "raw memory"),
        (lambda x: x + torch.poisson(torch.ones(3)), "random"),
        (lambda x: x + torch.empty(3).uniform_(), "one tick"),
        (lambda x: nn.functional.dropout(x, 0.5), "training mode"),
        (lambda x: nn.functional.batch_norm(x, torch.zeros(3), torch.ones(3), training=True), "training mode"),
    ],
)
def test_the_rest_is_refused_at_its_line(step, words):
    problem = refusals(step, ticks=1)[0]
    assert words in problem.message
    assert problem.where.file.endswith("test_values.py")


@pytest.mark.parametrize("entry", [BRANCH_LINE, "test_values.py:branch", "branch", "x.sum()>100"])
def test_an_assumed_branch_becomes_a_note(entry):
    node = trace(branch, assume=(entry,)).pipeline.nodes[0]
    assert not node.refusals
    assert "x.sum() > 100" in node.notes[0].message


@pytest.mark.parametrize("shape", [(1, 3), (3, 3)])
@pytest.mark.parametrize(
    "step",
    [
        fill_columns,
        lambda x: x.view(x.size(0) * 3) / x.shape[0],
        lambda x: x[:4] + torch.arange(x.shape[0])[:4, None],
        lambda x: torch.cat([x, x.new_ones(*x.shape)], 1).reshape(x.shape[:1] + (2, 3)),  # noqa: RUF005
    ],
)
def test_dynamic_sizes_stay_symbolic(step, shape):
    traced = assert_faithful(lambda: step, SIZES, shape=shape, dynamic_axes=BATCH)
    assert 0 in traced.pipeline.nodes[0].outputs[0].dynamic


def test_attention_takes_a_dynamic_length():
    layer = nn.TransformerEncoderLayer(3, 1, 4).eval()
    traced = assert_faithful(lambda: layer, SIZES, dynamic_axes=BATCH)
    assert traced.pipeline.nodes[0].outputs[0].dynamic == BATCH["x"]
    assert set(traced.nodes["node"].weights) == set(layer.state_dict())


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.view(2, 3),
        lambda x: sum(x[row] for row in range(x.shape[0])),
        lambda x: torch.stack(list(x)),
    ],
)
def test_a_frozen_size_is_refused(step):
    assert refusals(step, dynamic_axes=BATCH)[0].where.file.endswith("test_values.py")


def test_a_branch_on_a_size_is_followed():
    assert_faithful(lambda: lambda x: x * 2 if x.shape[0] > 500 else x, [(2, 3), (501, 3)], dynamic_axes=BATCH)


VIEWS = [
    lambda t: t,
    lambda t: t.t(),
    lambda t: t[1:] if t.shape[0] > 1 else t,
    lambda t: t[:, ::2],
    lambda t: t[-1].unsqueeze(0),
    lambda t: t.diagonal()[None],
    lambda t: t.reshape(1, -1),
    lambda t: t.chunk(2, 1)[-1],
    lambda t: t.detach().narrow(1, 0, 1),
]
WRITES = [
    lambda t, s: t.mul_(s),
    lambda t, s: t.copy_(s),
    lambda t, s: t.zero_(),
    lambda t, s: t.clamp_(-0.5, 0.5),
    lambda t, s: t.masked_fill_(t > s, 2.0),
    lambda t, s: torch.add(t, s, out=t),
    lambda t, s: t.__setitem__((slice(None), [0]), s),
    lambda t, s: t.__setitem__(t < 0, s),
]
INSTRUCTION = st.tuples(st.integers(0, 20), st.sampled_from(VIEWS), st.sampled_from(WRITES), st.integers(0, 20))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(INSTRUCTION, min_size=1, max_size=7))
def test_programs_of_views_and_writes_equal_eager(program):
    def make():
        holder = nn.Module()
        holder.register_buffer("kept", TABLE.clone())
        older_view = holder.kept[1:3]

        def step(x):
            tensors = [x, x * 2, torch.ones(3, 4), holder.kept, older_view]
            for target, view, write, source in program:
                tensors.append(view(tensors[target % len(tensors)]))
                write(tensors[-1], tensors[source % len(tensors)].mean().tanh())
            return torch.cat([each.flatten() for each in tensors])

        return step

    assert_faithful(make)
