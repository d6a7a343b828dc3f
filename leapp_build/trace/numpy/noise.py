"""NumPy's random functions, as formulas of standard noise. One that has none here is refused where it matters."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.ir.noise import NORMAL, UNIFORM
from leapp_build.trace.noise.draws import in_tick, recorder_of_node, standard_noise
from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.follow import Unfollowed, is_followed, natively
from leapp_build.trace.numpy.reentrancy import hooked, own_work
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.operators import no_formula
from leapp_build.trace.recorder.values import Form

_NOT_DRAWS = {"get_state", "seed", "set_state", "spawn"}
_MOST_CHOICES = 2**40


class _Noise:
    """Has a method for each function that is followed, with NumPy's parameters."""

    def __init__(self, function: str, generator: Any, expected: Any) -> None:
        self._function, self._generator, self._shape = function, generator, np.shape(expected)

    def _standard(self, kind: str, size: Any, *parameters: Any, dtype: Any = np.float64) -> Any:
        def fresh() -> torch.Tensor:
            sampler = self._generator.standard_normal if kind == NORMAL else self._generator.random
            return torch.tensor(sampler(tuple(like.shape), *([dtype] if np.dtype(dtype) == np.float32 else [])))

        with own_work():
            if size is None:
                like = sum((bridge.operand(each, np.dtype(float)) for each in parameters), torch.zeros(()))
            else:
                like = torch.zeros(bridge.sizes(size))
            noise = standard_noise(kind, like, getattr(torch, np.dtype(dtype).name), fresh, self._function)
        return bridge.as_traced_array(noise)

    def _filled(self, kind: str, size: Any, dtype: Any, out: Any) -> Any:
        return self._standard(kind, size if out is None else out.shape, dtype=dtype)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._filled(NORMAL, size, dtype, out)

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._filled(UNIFORM, size, dtype, out)

    random_sample = random

    def randn(self, *size: Any) -> Any:
        return self._standard(NORMAL, size)

    def rand(self, *size: Any) -> Any:
        return self._standard(UNIFORM, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return np.add(loc, np.multiply(scale, self._standard(NORMAL, size, loc, scale)))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None, *_: Any, **__: Any) -> Any:
        with own_work():
            bridge.escape(cov, f"the covariance of `{self._function}`")
            variances, axes = np.linalg.svd(np.asarray(bridge.plain(cov), float))[1:]
            root = np.sqrt(variances)[:, None] * axes
        return np.add(mean, self._standard(NORMAL, self._shape) @ root)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return np.add(low, np.subtract(high, low, dtype=float) * self._standard(UNIFORM, size, low, high))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return np.multiply(scale, -np.log1p(-self._standard(UNIFORM, size, scale)))

    def standard_exponential(self, size: Any = None, dtype: Any = np.float64, method: str = "", out: Any = None) -> Any:
        return -np.log1p(-self._filled(UNIFORM, size, dtype, out))

    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        with own_work():
            if np.max(np.subtract(bridge.plain(high), bridge.plain(low), dtype=float)) > _MOST_CHOICES:
                raise Unfollowed
        choices = np.subtract(high, low, dtype=float) + endpoint
        return np.add(low, np.minimum(np.floor(self._standard(UNIFORM, size, low, high) * choices), choices - 1))

    randint = integers

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        items = np.asarray(a) if np.ndim(a) else None
        count = a if items is None else items.shape[axis]
        if not replace and size is not None:
            times = -np.log1p(-self._standard(UNIFORM, count))
            order = np.argsort(times if p is None else -np.divide(p, np.maximum(times, 1e-200)))
            index = order[: int(np.prod(size))].reshape(size)
        elif p is None:
            index = self.integers(count, size=size).astype(np.int64)
        else:
            running = np.cumsum(np.asarray(p, float))
            index = np.sum(running[:-1] / running[-1] <= self._standard(UNIFORM, size)[..., None], axis=-1)
        return index if items is None else np.take(items, index, axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        return self.choice(x, np.shape(x)[axis] if np.ndim(x) else x, replace=False, axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        x[...] = self.permutation(x, axis)


def _draw(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (is_followed(args, kwargs) or (in_tick() and recorder_of_node() is None)):
        return natively(native, args, kwargs)
    name, bound = native.__name__, getattr(native, "__self__", None)
    generator, rest = (args[0], args[1:]) if bound is None else (bound, args)
    function = f"numpy.random.{name}"
    if name == "shuffle" and rest and type(rest[0]) is np.ndarray and in_tick():
        return _Noise(function, generator, rest[0]).shuffle(*rest, **kwargs)
    with own_work():
        source = copy.deepcopy(generator)
    # NumPy raises its own errors, settles the result's form, and leaves the generator as it always would.
    out = kwargs.get("out")
    expected = natively(native, args, kwargs if out is None else {**kwargs, "out": np.empty_like(out)})
    with own_work():
        numeric = expected is not None and memory.is_numeric(np.asarray(expected)) and np.size(expected) > 0
    if hasattr(_Noise, name) and numeric and in_tick() and not any(expected is each for each in rest):
        try:
            return _like(expected, getattr(_Noise(function, source, expected), name)(*rest, **kwargs), out)
        except Unfollowed:
            pass
    _refuse(function, expected, (rest, kwargs))
    return expected if out is None else _like(expected, expected, out)


def _like(expected: Any, value: Any, out: Any) -> Any:
    if out is not None:
        out[...] = value
        return out
    with own_work():
        dtype = np.asarray(expected).dtype
    array = np.asarray(value).astype(dtype, copy=False)
    return array if isinstance(expected, np.ndarray) else array[()] if bridge.is_numpy(expected) else array.item()


def _refuse(function: str, drawn: Any, arguments: Any) -> None:
    """An array is refused only if an output depends on it. Other results cannot be followed."""
    with own_work():
        bridge.escape(arguments, f"`{function}`")
        if (recorder := recorder_of_node()) is None:
            return
        is_array = isinstance(drawn, np.ndarray) and memory.is_numeric(drawn)
        with without_modes():
            tensor = memory.shared(drawn)[0] if is_array else torch.zeros(())
            recorder.memory.write(tensor, recorder.tape.refused(Form.of(tensor), *no_formula(function)))
        if not is_array:
            hooks.escaped(tensor, f"`{function}`, a draw that cannot become a noise input")


def method_replacements(generator: type) -> dict[str, Any]:
    methods = {name: each for name, each in vars(generator).items() if callable(each) and not name.startswith("_")}
    return {name: hooked(each, _draw) for name, each in methods.items() if name not in _NOT_DRAWS}


def function_replacements() -> dict[Callable[..., Any], Callable[..., Any]]:
    """For `np.random.normal` and the like, which are bound methods of one hidden `RandomState`."""
    names = (vars(np.random.RandomState).keys() & np.random.__all__) - _NOT_DRAWS
    return {(bound := getattr(np.random, name)): hooked(bound, _draw) for name in names}
