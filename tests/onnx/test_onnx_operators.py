"""Operators whose meaning differs between torch and ONNX, or that ONNX or its runtime lacks."""

import pytest
import torch
from torch.nn import functional

from leapp_build.backends.registry import find_backend
from leapp_build.errors import ExportError
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from tests.onnx.exporting import BACKENDS, build, capture

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def matrices(dtype, seed):
    random = torch.Generator().manual_seed(seed)
    x, y = (torch.randn(4, 4, generator=random, dtype=torch.float64) * 4 for _ in range(2))
    return x.to(dtype), torch.where(y.abs() < 1, 3, y).to(dtype)


def division(x, y):
    return x % y, x % -3, x.fmod(y), x // y, x.div(y, rounding_mode="trunc"), x / y


def elementwise(x, y):
    return torch.where(x > y, x, y), x.clamp(-2, 2), x.sum(0), x.cumsum(1), x.amax(), x.argmin(1), -x + 0.1, x.any(1)


def trigonometry(x, y):
    unit = x.tanh()
    return x.tan(), x.atan(), unit.asin(), unit.acos(), x.sinh(), x.asinh(), torch.atan2(x, y), x.log1p(), x * 0.1


def writes(x, y):
    masked, moved, strided = x.clone(), x.clone(), x.clone()
    masked[y > 0] = 0
    moved[y > 0] = y[y > 0]
    strided[1:, ::2] = y[0, :2]
    rows = y.argmax(1)
    added = x.index_add(0, rows // 3, y)
    return masked, moved, strided, added, x[rows, -1 - rows], x.index_put((rows,), y, accumulate=True), x[x > 0].sum()


def algebra(x, y):
    square = x @ x.T + torch.eye(4)
    return torch.linalg.inv(x), torch.linalg.solve(x, y[0]), torch.linalg.det(x), torch.linalg.cholesky(square)


def spectra(x, y):
    flat = torch.cat([x[:2], x[:1]])
    return torch.linalg.pinv(flat.T, rtol=1e-10), torch.linalg.svdvals(y[:2]), torch.linalg.eigvalsh(x[:2, :2])


def frames(x, y):
    return x.T @ y[0], x.t().mv(y[1]), (2 * x.T) @ y[2], x.view(2, 2, 4).mT @ y[0, :2], torch.matrix_exp(x / 4)


def scalars(x, y):
    one = x[0, 0]
    return one.prod(-1), one.var(0, unbiased=False), one.scatter(0, one.argmax(0), 2.0), x.prod(-1), *one.sort(0)


def axes(x, y):
    pooled = functional.avg_pool1d(x, 2, 2, 1), functional.max_pool2d(x[None], 3, 2, 1)
    return *pooled, x.permute(-1, 0), x.unfold(-2, 2, 1), functional.cosine_similarity(x[:, :1], y), x[0, 0].topk(1)[0]


def shared_axes(x, y):
    return x.repeat_interleave(2, -1), y[:-1], y.softmax(-1), x.index_fill(-2, torch.tensor([0]), 0.5), y.tile(3, 2)


def ellipses(x, y):
    cube = y.view(2, 2, 4)
    return (
        torch.einsum("...ij,...kj->...ik", x, cube),
        torch.einsum("...i,...i", x[0], cube),
        torch.einsum("i...,i...->...", x, y),
    )


def tails(x, y):
    return functional.logsigmoid(40 * x), (40 * y).logcumsumexp(1)


def scans(x, y):
    return *x.chunk(3), x.roll(-5), x.cumprod(1), *x.cummax(0), x.median(), torch.searchsorted(y[0].sort().values, x)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((division, dtype) for dtype in (torch.float32, torch.int8, torch.int64)),
        *((elementwise, dtype) for dtype in (torch.int16, torch.float64)),
        *((function, torch.float64) for function in (trigonometry, algebra, spectra, scans)),
        *((function, torch.float32) for function in (writes, frames, scalars, axes, shared_axes, ellipses, tails)),
    ],
)
def test_matches_torch_on_fresh_inputs(function, dtype, backend, tmp_path):
    built = build(capture(function, matrices(dtype, 0)), tmp_path, backend)
    tolerance = 1e-9 if dtype == torch.float64 else 1e-5
    built.check(function, *matrices(dtype, 1), rtol=tolerance, atol=tolerance)
    assert not built.model.notes


def test_windows_on_an_axis_that_varies(backend, tmp_path):
    def windows(x):
        return functional.adaptive_avg_pool2d(x, (3, 2)), *functional.adaptive_max_pool2d(x, 2, True)

    captured = capture(windows, (torch.randn(2, 6, 5),), dynamic=({1: torch.export.Dim.DYNAMIC},))
    build(captured, tmp_path, backend).check(windows, torch.randn(2, 7, 5))


def test_products_and_shifts_along_an_axis_that_varies(backend, tmp_path):
    def along(x):
        pooled = functional.max_pool1d(x.T, 2, 1)
        return (
            torch.tensordot(x, x, ([0], [0])),
            torch.inner(x, x),
            torch.cdist(x, x + 1),
            x.roll((1, -1), (0, 1)),
            pooled,
        )

    with Session("pipeline", shared=NodeOptions(dynamic_axes={"x": {0: Dim("n", 2)}})) as session:
        x = session.inputs("node", {"x": torch.randn(5, 3)})["x"]
        session.outputs("node", {f"y{index}": y for index, y in enumerate(along(x))}, {}, None, {})
    traced = session.finish().nodes["node"]
    build((traced.graph, traced.origins, traced.weights), tmp_path, backend).check(along, torch.randn(7, 3))


def test_atan2_on_the_axes(backend, tmp_path):
    sides = torch.tensor([0.0, -0.0, 1.0, -1.0, torch.inf, -torch.inf])
    y, x = (each.clone() for each in torch.cartesian_prod(sides, sides).unbind(1))
    build(capture(torch.atan2, (y, x)), tmp_path, backend).check(torch.atan2, y, x)


def test_a_tiny_epsilon_survives(backend, tmp_path):
    def direction(x):
        return x / (x.norm() + 1e-9)

    build(capture(direction, (torch.ones(3),)), tmp_path, backend).check(direction, torch.zeros(3))


def test_losing_float64_is_a_warning_at_the_line(backend, tmp_path):
    def smooth(x, y):
        return functional.conv1d(x[None], y[..., None])

    built = build(capture(smooth, matrices(torch.float64, 0)), tmp_path, backend)
    built.check(smooth, *matrices(torch.float64, 1))
    (note,) = built.model.notes
    assert note.level == "warning" and "float32" in note.message and note.where is not None


class Hard(torch.nn.Module):
    def forward(self, x, y):
        values = torch.linalg.lu_factor(x)[0]
        return values, x.scatter_add(1, y.argsort(1), y)


def test_what_cannot_be_exported_is_named(backend, tmp_path):
    captured = capture(Hard(), matrices(torch.float32, 0))
    with pytest.raises(ExportError, match="linalg_lu_factor") as caught:
        build(captured, tmp_path, backend)
    assert "lu_factor(x)" in caught.value.diagnostics[0].where.text
    unsupported = find_backend(backend).unsupported
    assert unsupported(captured[0], {}) == ["aten.linalg_lu_factor.default"]
    assert unsupported(captured[0], {"opset_version": 13}) == [
        "aten.linalg_lu_factor.default",
        "aten.scatter_add.default",
    ]


def test_an_opset_that_is_too_old_names_the_one_that_works(backend, tmp_path):
    captured = capture(lambda x, y: x.scatter_add(1, y.argsort(1), y), matrices(torch.float32, 0))
    with pytest.raises(ExportError, match=r"(?s)scatter_add.*opset 13.*16 or more"):
        build(captured, tmp_path, backend, opset_version=13)
