"""Softmax and the normalisations. Variances take two passes, since one loses the digits of values far from zero."""

from __future__ import annotations

from collections.abc import Sequence

from leapp_build.codegen.c.operators.elementwise import apply
from leapp_build.codegen.c.operators.reductions import mean, reduce
from leapp_build.codegen.c.operators.registry import operator, require
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.codegen.c.writer import Writer


def _shifted(p: Writer, x: Tensor, axis: int | None, opset: int) -> tuple[Tensor, Sequence[int]]:
    """Less its largest element. Before opset 13, softmax ran over all axes from `axis` on."""
    first = x.axis((-1 if opset >= 13 else 1) if axis is None else axis)
    axes = [first] if opset >= 13 else range(first, x.rank)
    return apply(p, "sub", x := p.store(x), reduce(p, "max", x, axes)), axes


@operator("Softmax")
def softmax(p: Writer, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    shifted, axes = _shifted(p, x, axis, opset)
    powers = p.store(apply(p, "exp", shifted))
    return apply(p, "div", powers, reduce(p, "add", powers, axes))


@operator("LogSoftmax")
def log_softmax(p: Writer, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    shifted, axes = _shifted(p, x, axis, opset)
    return apply(p, "sub", shifted, apply(p, "log", reduce(p, "add", apply(p, "exp", shifted), axes)))


def _inverse_root(p: Writer, variance: Tensor, epsilon: float) -> Tensor:
    return p.store(apply(p, "reciprocal", apply(p, "sqrt", apply(p, "add", variance, epsilon))))


def _standardized(p: Writer, x: Tensor, axes: Sequence[int], epsilon: float) -> list[Tensor]:
    """With the mean, and one over the standard deviation."""
    middle = p.store(mean(p, x := p.store(x), axes))
    centred = apply(p, "sub", x, middle)
    inverse = _inverse_root(p, mean(p, apply(p, "square", centred), axes), epsilon)
    return [apply(p, "mul", centred, inverse), middle, inverse]


def _by_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.reshaped([values.size, *[1] * (x.rank - 2)])


def _affine(p: Writer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return apply(p, "add", apply(p, "mul", x, _by_channel(x, scale)), _by_channel(x, bias))


@operator("LayerNormalization")
def layer_norm(
    p: Writer,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    result, *statistics = _standardized(p, x, range(x.axis(axis), x.rank), epsilon)
    result = apply(p, "mul", result, scale)
    return [result if bias is None else apply(p, "add", result, bias), *statistics]


@operator("RMSNormalization")
def rms_norm(
    p: Writer, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    power = mean(p, apply(p, "square", x := p.store(x)), range(x.axis(axis), x.rank))
    return apply(p, "mul", apply(p, "mul", x, _inverse_root(p, power, epsilon)), scale)


@operator("InstanceNormalization")
def instance_norm(p: Writer, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _affine(p, _standardized(p, x, range(2, x.rank), epsilon)[0], scale, bias)


@operator("GroupNormalization")
def group_norm(
    p: Writer, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Opset 18 has a scale for each group, and later ones for each channel."""
    groups = x.reshaped([x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    result = _standardized(p, groups, range(2, groups.rank), epsilon)[0]
    return p.reshape(
        _affine(p, result if scale.size == num_groups else p.reshape(result, x.shape), scale, bias), x.shape
    )


@operator("BatchNormalization")
def batch_norm(
    p: Writer,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    middle: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    require(spatial and not training_mode, "it is in training mode")
    if (gain := scale.known) is not None and (spread := variance.known) is not None:
        factor = p.number(gain / (spread.astype("float64") + epsilon) ** 0.5, x.dtype)
    else:
        factor = apply(p, "mul", scale, _inverse_root(p, variance, epsilon))
    return _affine(p, apply(p, "sub", x, _by_channel(x, middle)), factor, bias)


@operator("LpNormalization")
def lp_norm(writer: Writer, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    x = writer.store(x)
    norm = reduce(writer, "add", apply(writer, {1: "abs", 2: "square"}[p], x), [x.axis(axis)])
    norm = writer.store(apply(writer, "sqrt", norm)) if p == 2 else norm
    return apply(writer, "where", apply(writer, "equal", norm, 0), 0, apply(writer, "div", x, norm))
