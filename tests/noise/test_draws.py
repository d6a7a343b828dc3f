"""Random draws become inputs. The unmodified library is the oracle, for the values or for their distribution."""

import random

import numpy as np
import pytest
import scipy.stats
import torch
from torch import distributions

from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_tensor
from leapp_build.ir.noise import NORMAL
from leapp_build.ir.port import Dim
from leapp_build.trace.probes.evidence import first_mismatch
from tests.python import harness
from tests.recorder.harness import refusals, sample, trace

GENERATOR, LEGACY, MODERN = torch.Generator(), np.random.RandomState(), np.random.default_rng()
WEIGHTS = torch.tensor([0.1, 0.0, 0.6, 0.3])
MANY = 4000


def graph_of(step, **options):
    traced = trace(step, **options)
    node, recorded = traced.pipeline.nodes[0], traced.nodes["node"]
    assert not node.refusals, node.refusals[0]
    weights = {name: to_tensor(array) for name, array in recorded.weights.items()}

    def run(x, draw):
        values = [draw(port) if port.name in node.noise else x for port in node.inputs]
        return run_graph(recorded.graph, weights, values)[0]

    return node, run


def by_torch(port):
    sampler = torch.randn if port.semantics["kind"] == NORMAL else torch.rand
    return sampler(port.shape, dtype=getattr(torch, port.dtype))


def by_numpy(port):
    sampler = np.random.standard_normal if port.semantics["kind"] == NORMAL else np.random.random
    return torch.tensor(sampler(port.shape))


def by_python(port):
    return torch.tensor(random.gauss(0, 1) if port.semantics["kind"] == NORMAL else random.random(), dtype=float)


def seed(number):
    torch.manual_seed(number)
    np.random.seed(number)
    random.seed(number)


def scripted(x):
    return x + torch.randn_like(x) * torch.rand(3)


def twice_on_a_line(x):
    for _ in range(2):
        x = x * torch.randn(3) + torch.randn(3)
    return x


def written_in_place(x):
    buffer = torch.zeros(2, 3)
    buffer[:, 1:].uniform_(-2, 5)
    torch.randn(3, out=buffer[0])
    return x + buffer


SAME_VALUES = [
    (by_torch, lambda x: x + torch.randn(2, 3) * torch.rand(())),
    (by_torch, lambda x: torch.randn_like(x, dtype=torch.float64) + torch.rand_like(x)),
    (by_torch, lambda x: torch.normal(x, 2.0) + torch.normal(1.0, x.abs()) + torch.normal(x, x[0].abs())),
    (by_torch, lambda x: torch.normal(0.5, x.abs().max().item(), (3,)) + torch.empty(3).normal_(1, 3)),
    (by_torch, lambda x: torch.empty(3).uniform_(x.min().item(), 9.0)),
    (by_torch, lambda x: torch.bernoulli(x.sigmoid())),
    (by_torch, lambda x: distributions.Normal(x, 0.3).sample() + distributions.Normal(x, x.exp()).rsample()),
    (by_torch, lambda x: distributions.Uniform(x, x + 2).sample() + distributions.Bernoulli(logits=x).sample()),
    (by_torch, lambda x: distributions.MultivariateNormal(x, scale_tril=torch.ones(3, 3).tril()).sample()),
    (by_torch, torch.jit.script(scripted)),
    (by_torch, twice_on_a_line),
    (by_torch, written_in_place),
    (by_numpy, lambda x: torch.from_numpy(np.random.normal(x.numpy(), 2) + np.random.uniform(-1, [1, 2, 3]))),
    (by_numpy, lambda x: x * np.random.randn() + np.random.rand() + torch.tensor(np.random.randn(2, 3))),
    (by_numpy, lambda x: torch.tensor(np.random.exponential(2.0, 3) + np.random.lognormal(size=3))),
    (by_numpy, lambda x: torch.tensor(np.random.choice(x[0].numpy(), 9, p=[0.25, 0.25, 0.5]))),
    (by_numpy, lambda x: torch.tensor(np.random.multivariate_normal(x[0].numpy(), np.eye(3) + 1))),
    (by_python, lambda x: x * random.random() + random.uniform(-1, 3) + random.gauss(2, 3)),
]


@pytest.mark.parametrize(("draw", "step"), SAME_VALUES)
def test_the_ports_hold_what_the_library_would_draw_in_its_order(draw, step):
    _, run = graph_of(step)
    for number in range(3):
        seed(number)
        got = run(sample(number), draw)
        seed(number)
        torch.testing.assert_close(got, step(sample(number)))


def array(values):
    return torch.as_tensor(np.asarray(values))


def shuffled(_):
    rows = np.arange(MANY)
    MODERN.shuffle(rows)
    return array(np.diff(rows))


SAME_DISTRIBUTION = [
    lambda _: torch.randn(MANY, generator=GENERATOR),
    lambda _: torch.randint(-2, 5, (MANY,)),
    lambda _: torch.randint_like(torch.zeros(MANY), 10**6),
    lambda _: torch.empty(MANY).random_(3, 6),
    lambda _: torch.empty(MANY).bernoulli_(0.2),
    lambda _: torch.empty(MANY).exponential_(3.0),
    lambda _: torch.empty(MANY).geometric_(0.3),
    lambda _: torch.empty(MANY).cauchy_(1.0, 2.0),
    lambda _: torch.empty(MANY).log_normal_(1.0, 0.5),
    lambda _: torch.randperm(MANY).diff(),
    lambda _: torch.multinomial(WEIGHTS, MANY, replacement=True),
    lambda _: torch.multinomial(WEIGHTS.expand(MANY, 4), 2)[:, 1],
    lambda _: distributions.Categorical(WEIGHTS.expand(MANY, 4)).sample(),
    lambda _: distributions.Laplace(0.0, 2.0).rsample((MANY,)),
    lambda _: torch.nn.functional.gumbel_softmax(WEIGHTS.expand(MANY, 4))[:, 0],
    lambda _: array(LEGACY.randint(2, 9, MANY)),
    lambda _: array(MODERN.integers(3, size=MANY, endpoint=True)),
    lambda _: array(MODERN.standard_normal(MANY, np.float32)),
    lambda _: array(MODERN.random(out=np.zeros(MANY))),
    lambda _: array(MODERN.choice([1.5, 2.0, 7.0], MANY)),
    lambda _: array(MODERN.choice(2 * MANY, MANY, replace=False, p=np.arange(2 * MANY) / (2 * MANY**2 - MANY))),
    lambda _: array(np.diff(LEGACY.permutation(MANY))),
    shuffled,
]


@pytest.mark.parametrize("step", SAME_DISTRIBUTION)
def test_a_formula_has_the_distribution_of_its_function(step):
    _, run = graph_of(step, ticks=2)
    seed(0)
    GENERATOR.manual_seed(1)
    LEGACY.seed(1)
    MODERN.bit_generator.state = np.random.PCG64(1).state
    got, want = run(None, by_torch), step(None)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert scipy.stats.ks_2samp(got, want, method="asymp").pvalue > 1e-3
    assert len(want.unique()) > 10 or got.unique().tolist() == want.unique().tolist()


def test_python_integers_cover_their_range():
    _, run = graph_of(lambda x: torch.tensor([random.randint(1, 3), random.randrange(10, 0, -4)]))
    seed(0)
    drawn = torch.stack([run(None, by_python) for _ in range(40)])
    assert [each.unique().tolist() for each in drawn.T] == [[1, 2, 3], [2, 6, 10]]


def test_a_draw_that_reaches_no_output_makes_no_port():
    def step(x):
        torch.randn(3), np.random.rand(), random.random(), torch.poisson(x.abs()), np.random.beta(1, 2, 3)
        return x + torch.rand(3)

    node, _ = graph_of(step)
    assert [(port.name, port.semantics) for port in node.inputs] == [("x", {}), ("noise_0", {"kind": "noise/uniform"})]


def test_noise_follows_a_dynamic_axis():
    def step(x):
        return x + torch.randn_like(x) + torch.rand(x.shape[0], 1) + array(np.random.normal(size=x.shape))

    node, _ = graph_of(step, dynamic_axes={"x": {0: Dim("batch")}})
    assert [port.dynamic for port in node.inputs] == [{0: Dim("batch")}] * 4


def seeded_anew(x):
    generator = np.random.default_rng(0)
    return x + generator.normal()


def under_autograd(x):
    return torch.nn.functional.dropout(x.clone().requires_grad_(), 0.5).detach()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda x: torch.poisson(x.abs()), "`poisson`"),
        (lambda x: distributions.Gamma(x.exp(), 1.0).sample(), "gamma`"),
        (lambda x: x + array(np.random.beta(1, 2, 3)), "`numpy.random.beta`"),
        (lambda x: x + MODERN.poisson(), "`numpy.random.poisson`"),
        (lambda x: x + random.choice([1, 2]), "`random.choice`"),
        (lambda x: torch.nn.functional.dropout(x, 0.5), "dropout is in training mode"),
        (under_autograd, "draws random numbers"),
        (lambda x: x + torch.randn(3, generator=torch.Generator().manual_seed(0)), "the same numbers on each tick"),
        (seeded_anew, "the same numbers on each tick"),
        (lambda x: torch.randn_like(x[x > 0]).sum(), "a number of values that varies"),
        (lambda x: torch.stack([torch.rand(()) for _ in range(1025)]), "the limit is 1,024"),
    ],
)
def test_other_draws_are_refused_by_name(step, words):
    first = refusals(step, ticks=2)[0]
    assert words in first.message
    assert first.where.file.endswith("test_draws.py")


def test_one_tick_does_not_show_that_a_draw_is_fresh():
    assert "one tick" in refusals(lambda x: x + torch.randn(3), ticks=1)[0].message


class DrawsAtFirst:
    bias = None

    def step(self, x):
        if self.bias is None:
            self.bias = torch.randn(4) + np.random.uniform()
        return x + self.bias


@pytest.mark.parametrize("front", [harness.declared, harness.annotated])
def test_the_samples_of_a_branch_give_the_python_the_noise_that_they_hold(front):
    traced = front(DrawsAtFirst)
    node, recorded = traced.pipeline.nodes[0], traced.nodes["node"]
    runs = [run for run in recorded.samples if run.kind == "branch"]
    assert runs and len(node.noise) == 2
    assert first_mismatch(node, recorded, runs) is None
