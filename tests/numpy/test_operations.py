"""Each expression is traced once, and its graph must equal NumPy on inputs that the trace never saw."""

import copy

import numpy as np
import pytest
from scipy import special

from tests.numpy.harness import assert_followed

HOME = np.linspace(-1, 1, 6)
ORDER = np.array([3, 0, -1, 2, 2, 1])
ODD = np.arange(6) % 2 == 1

# q: float32 (6,), m: float64 (3, 3), t: float32 (2, 3, 4), n: int32 (6,), image: uint8 (4, 5, 3)
EXPRESSIONS = """
q + HOME, q * 0.1, 2 - q, q / 3, q ** 2, 2 ** q, abs(q) ** 0.3, -q, +q, q // 0.3, q % 0.3, *divmod(q, 0.7)
n + 1, n * 0.5, n / 2, n // 3, n % 3, -n, n ** 2, n & 3, n | 4, n ^ 5, ~n, n * q, n + np.int64(1)
image + 200, image * image, image / 255, image - image[0], image > 100, image.sum(), image.mean(), image.max((0, 1))
q * np.float64(2), q[0] * 2.0, q[0] * m[0, 0], q * m[0, 0], np.float32(m[0, 1]) * q, np.float64(q), np.int32(q[0] * 9)
q > 0, q <= HOME, q == q[0], n != 2, (q > 0) & (q < 1), ~(q > 0), (q > 0) | ODD, (q > 0) + ODD, (q > 0) * q
np.sin(m), np.cos(m), np.tanh(m), np.exp(m), np.log(abs(m)), np.sqrt(abs(m)), np.log1p(abs(m)), np.expm1(m)
np.tan(m), np.arctan(m), np.arctan2(m, m.T), np.arcsin(np.tanh(m)), np.arccos(np.tanh(m)), np.sinh(m), np.cosh(m)
np.log2(abs(m)), np.log10(abs(m)), np.exp2(m), np.cbrt(m), np.hypot(m, 2), np.logaddexp(m, 0), np.arcsinh(m)
np.sign(q), np.floor(q), np.ceil(m), np.trunc(m), np.rint(m), np.round(m, 2), q.round(), round(m[0, 0], 1), np.fix(m)
np.deg2rad(m), np.degrees(q), np.copysign(1.0, q), np.heaviside(q, 0.5), np.fmod(m, 0.3), np.reciprocal(m), np.sinc(m)
np.maximum(q, 0), np.minimum(q, HOME), np.fmax(q, 0), np.isnan(q), np.isfinite(m), np.isinf(m), np.logical_not(n)
np.clip(q, -0.5, 0.5), q.clip(HOME - 1, HOME), np.clip(q, None, q[0]), np.clip(n, -1, 2), np.clip(m[0, 0], -1, 1)
np.where(q > 0, q, 0), np.where(ODD, n, q), np.where(q > 0, 1.0, -1.0), np.where(q > 0, ODD, False)
np.select([q > 1, q > 0], [q, -q], 7.0), np.choose(n % 2, [q, -q]), np.nan_to_num(np.where(q > 0, q, np.nan))
q.sum(), t.sum(1), np.sum(t, (0, 2), keepdims=True), n.sum(), (q > 0).sum(), q.prod(), np.prod(t, -1)
q.sum(where=ODD), q.max(initial=0.5), np.add.reduce(m), np.subtract.reduce(m, 1), np.multiply.outer(q, HOME)
t.max(), t.min(1), np.amax(m, 0), np.ptp(q), t.argmax(), np.argmin(t, 1), (q > 0).any(), np.all(t > -1, 2)
t.mean(), np.mean(m, 0), t.std(), np.var(m, 1, ddof=1), np.average(q, weights=abs(HOME)), np.mean([q, -2 * q], axis=0)
np.median(q), np.median(m, 0), np.nanmean(q), np.nansum(m), np.count_nonzero(q > 0), np.percentile(q, 30)
q.cumsum(), np.cumsum(t, 1), np.cumprod(q), np.maximum.accumulate(q), np.diff(q), np.gradient(m, axis=0)
np.sort(q), np.argsort(q), np.sort(m, 0)[::-1], q[np.argsort(q)[:2]], np.searchsorted(HOME, q), np.digitize(q, HOME)
t.reshape(6, 4), t.T, t.transpose(1, 0, 2).reshape(-1), t.ravel(), t.flatten("F"), t.T.ravel("K"), np.moveaxis(t, 0, 2)
q[None].squeeze(), np.expand_dims(q, 1), np.atleast_2d(q[0]), np.broadcast_to(q, (2, 6)), t.swapaxes(0, 1) * 2
np.concatenate([q, HOME, [1.0, q[0]]]), np.hstack([q, n, m[0, 0]]), np.vstack([q, q]), np.stack([q, HOME], 1)
np.column_stack([q, q]), np.append(q, 1.0), np.r_[q, 0, q[1]], np.c_[q, q], np.block([[m, m], [m, np.eye(3)]])
*np.split(q, 2), np.tile(q, 2), np.repeat(m, 2, 1), np.roll(q, 2), np.roll(t, -1, 1), np.roll(m, (1, 1), (0, 1))
np.flip(t), np.fliplr(m), np.rot90(m), np.delete(q, [1, 3]), np.insert(q, 2, q[0]), np.take(t, [2, 0], 1)
np.diag(q), np.diag(m), np.trace(m), np.triu(m), np.take_along_axis(m, m.argsort(1), 1), np.kron(m, m)
np.pad(q, (1, 2)), np.pad(m, 1, "edge"), np.pad(q, 2, "reflect"), np.pad(m, ((0, 1), (2, 0)), constant_values=q[0])
q[0], q[-1], m[1, 2], t[1, :, 2], t[..., 1], q[1::2], q[::-1], q[4:0:-2], t[::-1, :, ::-2], image[..., ::-1] / 255
q[ORDER], q[[0, 2]], q[ODD], m[[0, 1], [2, 0]], t[:, [0, 2]], t[0, :, [1, 3]], t[:, ::-1, [0]], m[np.ix_([0, 2], [1])]
q[q.argmax()], HOME[q.argmin()], m[q[:3].argmax()], HOME[n % 6], t[:, n[0] % 3], q.flat[2], sum(q), sum(m)
q[q > 0].sum(), (q[q > 0] * 2).sum(), q[np.nonzero(q > 0)].sum(), m[m[:, 0] > 0].sum(0), q[np.where(q > 0)[0]].sum()
m @ m, m @ q[:3], q @ q, t @ t[0].T, np.dot(m, q[:3]), q.dot(HOME), np.outer(q, q), np.inner(m, m), np.vdot(m, m)
np.cross(q[:3], q[3:]), np.cross(m, [0, 0, 1.0]), np.cross(m, m.T, axis=0), np.tensordot(t, m, (1, 0))
np.einsum("ij,j->i", m, q[:3]), np.einsum("abc,abc->a", t, t), np.linalg.matrix_power(m, 3)
np.linalg.norm(q), np.linalg.norm(t, axis=-1, keepdims=True), np.linalg.norm(q, 1), np.linalg.norm(m, np.inf)
np.linalg.inv(m), np.linalg.det(m), np.linalg.solve(m, q[:3]), np.linalg.cholesky(m @ m.T + np.eye(3))
np.interp(q, HOME, HOME ** 2), np.interp(q[0], [0, 1], [2, 5], left=-1, right=9), np.interp(0.3, HOME, q)
np.convolve(q, [0.25, 0.5, 0.25], "same"), np.convolve(q, q[:2]), np.correlate(q, q[:4], "same"), np.polyval(q, m)
np.linspace(q[:2], q[2:4], 5), np.unwrap(4 * m), np.isclose(q, 0.0, atol=0.5), special.expit(q)
np.array([q[0], 1, m[0, 0]]), np.array([[q[0], 0], [0, q[1]]], np.float32), np.asarray([q, q]), np.array(q, ndmin=2)
np.array(q.tolist()), np.array([q[0].item(), 2.0]), q * m[0, 0].item(), np.array([2 * each for each in q])
q.astype(np.float64), (9 * q).astype(int), q.astype(bool), q.copy(), copy.deepcopy(q), np.ascontiguousarray(t.T)
np.linalg.multi_dot([m, m, m]), np.linalg.lstsq(np.c_[HOME, ORDER], q)[0], np.polyfit(HOME, q, 1), *np.linalg.slogdet(m)
np.nanmax(np.where(q > 1, np.nan, q)), np.nanstd(m, 0), q.mean(where=q > -1), np.median(q[q > -1]), np.isin(n, [1, 2])
np.fromiter(q, float), np.ediff1d(q), np.apply_along_axis(np.sum, 1, m), np.array([x for _, x in np.ndenumerate(m)])
np.interp(q, [0, 1], [2, 5], period=3), np.roll(q, n[0]), *np.unravel_index(t.argmax(), t.shape), q[q > -1][::-1][0]
*np.histogram(q, 4, (-1, 1)), np.histogram(m, HOME)[0], np.bincount(abs(n), q).sum(), *np.modf(3 * m), (m > 0) @ (m < 0)
np.inner(q[0], m), q[0].flatten("F"), np.repeat(q[0], 2, 0), q[0].cumsum(0)
np.zeros_like(q) + q, np.ones_like(q) * q[0], np.full(3, q[0]), np.full_like(q, q[1]), np.eye(3) * m, np.arange(6) * q
""".strip().splitlines()


def inputs(rng):
    return {
        "q": rng.standard_normal(6, dtype=np.float32),
        "m": rng.standard_normal((3, 3)),
        "t": rng.standard_normal((2, 3, 4), dtype=np.float32),
        "n": rng.integers(-5, 6, 6, dtype=np.int32),
        "image": rng.integers(0, 256, (4, 5, 3), dtype=np.uint8),
    }


def step_of(expressions):
    names = {"np": np, "special": special, "copy": copy, "HOME": HOME, "ORDER": ORDER, "ODD": ODD}
    return eval(f"lambda q, m, t, n, image: ({expressions},)", names)


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_the_graph_equals_numpy(expressions):
    assert_followed(lambda: step_of(expressions), inputs)
