"""One corpus of operators, through the recorder and then each backend, on ordinary values and at the edges."""

from math import inf, nan

import pytest
import torch
from torch import nn

from tests.operators.harness import BACKENDS, ONNX, Program

FLOATS = """
    x.max(); x.min(); x.max(1); x.argmax(); x.argmin(0); x.amax(1); x.median(); x.nanmedian(1).values; x.sort(1)
    x.topk(2).values; x.cummax(1); x.sign(); x.relu(); x.clamp(-1, 1); x.clamp(min=0); x.maximum(y); x.fmin(y)
    x.softmax(1); x.log_softmax(1); x.logsumexp(1); x.cumsum(1); x.prod(1); x.diagonal(); x.triu(); x @ y.T
    x[mask].mean(); x[mask].sum(); x.masked_scatter(mask, y); torch.where(mask, x, y); x.norm(keepdim=True)
    x.var(None, keepdim=True); x.atan2(y); x.div(y, rounding_mode='trunc'); x % 0.75; x.nan_to_num()
    F.elu(x); F.leaky_relu(x); F.hardtanh(x); F.softshrink(x); F.hardshrink(x); F.softplus(x); x.sigmoid(); x.tanh()
    F.layer_norm(x, [6]); F.normalize(x); F.max_pool1d(x, 2); F.avg_pool1d(x, 2); F.adaptive_max_pool1d(x, 4)
    F.interpolate(x[None], 4, mode='nearest-exact'); F.conv1d(x, y.view(2, 4, 3), padding='same', dilation=2)
    F.grid_sample(y[None, None], x.view(1, 4, 3, 2), align_corners=True)
    F.grid_sample(y[None, None], x.view(1, 4, 3, 2), padding_mode='border', align_corners=False)
    F.max_pool2d(x[None], 3, 2, 1, ceil_mode=True); F.max_pool1d(x, 2, 1, dilation=2); F.max_pool1d(x, 1)
    x.scatter_reduce(1, y.argsort(1) // 2, y, 'amax'); torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0]))
"""
INTEGERS = """
    x // y; x % y; x.fmod(y); x.div(y, rounding_mode='trunc'); x // 25 % 2; x >> 3; x << 1; x & 127; x ^ y; x * y
    x.sum(); x.sum(0); x.cumsum(0); x[:2].prod(0); x.amax(); x.argmax(); x.sort().values; x.abs(); x.clamp(min=3); x**2
    x[:2, None] @ y[None, :2]; x.median(); x.float(); x > y
"""


def floats():
    torch.manual_seed(0)
    x, y, mask = torch.randn(4, 6), torch.randn(4, 6), torch.rand(4, 6) > 0.5
    planted = [x.put(torch.tensor([at]), torch.tensor([value])) for value in (nan, inf, -inf) for at in (0, 9, 23)]
    edges = [{"x": each, "y": y, "mask": mask} for each in (x, *planted, x.round(), x * 0, x * nan)]
    return [*edges, {"x": x, "y": y, "mask": mask & False}]


def integers(dtype):
    limits = torch.iinfo(dtype)
    xs = [[5, 0, 7, 100], [limits.max, limits.max - 1, limits.min + 1, limits.max // 3]]
    ys = [[3, 2, 25, 1], [7, -3 if limits.min else 3, limits.max, 2]]
    return [{"x": torch.tensor(x, dtype=dtype), "y": torch.tensor(y, dtype=dtype)} for x in xs for y in ys]


@pytest.mark.parametrize("backend", BACKENDS)
def test_floats(backend):
    assert not Program(FLOATS).check(backend, floats())


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [*((each, torch.int64) for each in BACKENDS), ("onnx-dynamo", torch.int32), ("onnx-torchscript", torch.uint8)],
)
def test_integers_over_their_whole_range(backend, dtype):
    assert not Program(INTEGERS).check(backend, integers(dtype), 0, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_recurrent_layers_keep_a_nan(backend):
    torch.manual_seed(0)
    layers = {"lstm": nn.LSTM(3, 4), "gru": nn.GRU(3, 4), "both": nn.LSTM(3, 2, 2, bidirectional=True)}
    program = Program(
        "y, state = lstm(x[1:2], (h, c)); y; state; gru(x[1:2], h); lstm(x, (h, c))[0]; gru(x); both(x)[0]",
        **{name: layer.eval() for name, layer in layers.items()},
    )
    usual = {"x": torch.randn(3, 2, 3), "h": torch.randn(1, 2, 4), "c": torch.randn(1, 2, 4)}
    spoilt = [{name: usual[name].put(torch.tensor([7]), torch.tensor([nan]))} for name in usual]
    program.check(backend, [usual, *(usual | each for each in spoilt)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention_with_every_key_masked(backend):
    program = Program("""
        F.scaled_dot_product_attention(q, k, k, keep)
        F.scaled_dot_product_attention(q, k, k, torch.zeros(2, 16).masked_fill(~keep, -inf))
    """)
    torch.manual_seed(0)
    usual = {"q": torch.randn(1, 1, 2, 4), "k": torch.randn(1, 1, 16, 4), "keep": torch.rand(2, 16) > 0.5}
    program.check(backend, [usual, usual | {"keep": usual["keep"] & torch.tensor([[True], [False]])}])


@pytest.mark.parametrize("backend", ONNX)
def test_a_frame_is_resized_to_the_same_bytes(backend):
    program = Program("""
        F.interpolate(x, (9, 14), mode='bilinear'); F.interpolate(x, (9, 14), mode='bilinear', antialias=True)
        F.interpolate(x, (40, 14), mode='bicubic'); F.interpolate(x, scale_factor=0.7, mode='nearest-exact')
    """)
    torch.manual_seed(0)
    program.check(backend, [{"x": torch.randint(256, (1, 3, 24, 32), dtype=torch.uint8)} for _ in range(2)], 0, 0)


@pytest.mark.parametrize("backend", ONNX)
def test_factors_of_small_matrices(backend):
    """Their signs are open, so each is multiplied out again."""
    program = Program("""
        u, s, vh = linalg.svd(x); s; u * s @ vh[:2]; vh @ vh.T
        square = x @ x.T + torch.eye(2); w, v = linalg.eigh(square); w; v * w @ v.T
        linalg.qr(x.T); x.cov(); torch.cholesky_inverse(linalg.cholesky(square))
    """)
    torch.manual_seed(0)
    x = torch.randn(2, 3)
    samples = [x, 30 * torch.randn(2, 3), x * torch.tensor([[1], [0]]), torch.eye(2, 3), x * 0]
    program.check(backend, [{"x": each} for each in samples], 1e-3, 1e-4)
