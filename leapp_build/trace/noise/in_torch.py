"""Torch's random operators, as formulas of standard noise. The recorder refuses those that have none here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import DispatchMode
from leapp_build.ir.noise import NORMAL, UNIFORM
from leapp_build.trace.noise.draws import in_tick, recorder_of_node, standard_noise
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.operators import Dispatch, Operator, describe
from leapp_build.trace.recorder.values import Symbol
from leapp_build.trees import map_leaves

_MOST_FLOAT32_CHOICES = 4096
"""With 24 random bits, no choice among so many is favoured by more than 0.03%."""
_MOST_CHOICES = 2**40


def with_noise(dispatch: Dispatch = lambda op, args, kwargs: op(*args, **kwargs)) -> Dispatch:
    """`dispatch` gets the operations of a formula in place of a random operator."""

    def handler(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operator = describe(op)
        if operator.seeded and operator.namespace == "aten" and in_tick():
            call = _Call(operator, args, kwargs)
            if (formula := _FORMULAS.get(operator.name.removesuffix("_"))) and call.can_be_followed():
                expected = call.natively()
                if expected.numel() and not expected.is_complex():
                    with DispatchMode(dispatch):
                        return call.deliver(formula(call), expected)
        return dispatch(op, args, kwargs)

    return handler


class _Call:
    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._operator, self._recorder = operator, recorder_of_node()
        self._arguments = args, kwargs
        self.given = {**operator.defaults, **operator.bind(args, kwargs)}
        """A traced number is still its sentinel here, which a recorded operation takes."""

    def _resolved(self, arguments: Any) -> Any:
        sentinels = self._recorder and self._recorder.sentinels
        return sentinels.resolve(arguments) if sentinels else arguments

    def plain(self, arguments: Any) -> Any:
        return map_leaves(Symbol, lambda symbol: symbol.plain, self._resolved(arguments))

    def can_be_followed(self) -> bool:
        if self._operator.name in ("randint", "randint_like", "random_"):
            high, low = self.plain([self.given.get("high", self.given.get("to")), self.given.get("low", 0)])
            return high is not None and int(high) - self.plain(self.given.get("from", low)) <= _MOST_CHOICES
        # Under autograd, dropout comes apart into this operator.
        under_autograd = self._recorder is not None and self._recorder.tape.open[-1].differentiates
        return not (under_autograd and self._operator.target == "aten.bernoulli_.float")

    def natively(self) -> Tensor:
        """Torch raises its own errors, settles the result's form, and leaves the generator as it always would."""
        operator, generator = self._operator, self.given.get("generator")
        tensors = [each for each in self.given.values() if isinstance(each, Tensor)]
        device = generator.device if generator else tensors[0].device if tensors else self.given.get("device")
        self._source = _copy_of(generator, torch.device(device or "cpu"))
        written = [self.given[name] for name in operator.written]
        args, kwargs = map_leaves(
            Tensor, lambda each: each.clone() if any(each is it for it in written) else each, self._arguments
        )
        result: Tensor = operator.op(*self.plain(args), **self.plain(kwargs))
        self.dtype, self.device = result.dtype, result.device
        return result

    def deliver(self, value: Tensor, expected: Tensor) -> Tensor:
        if self._operator.written:
            target: Tensor = self.given[self._operator.written[0]]
            return (target if target.shape == value.shape else target.resize_(value.shape)).copy_(value)
        value = value if value.dtype == expected.dtype else value.to(expected.dtype)
        varies = self._recorder is not None and self._recorder.memory.varies(value)
        return value if varies or value.stride() == expected.stride() else expected.copy_(value)

    def __getitem__(self, name: str) -> Any:
        """An argument to compute with."""
        found = self._resolved(self.given[name])
        return TracedNumber(found).tensor if isinstance(found, Symbol) else found

    def zeros(self, size: Any) -> Tensor:
        return torch.ops.aten.zeros.default(size, device=self.device)  # type: ignore[no-any-return]

    def noise(self, kind: str, like: Tensor | None = None, dtype: torch.dtype | None = None) -> Tensor:
        if like is None:
            like = self.zeros(self.given["size"]) if "size" in self.given else self.given["self"]
        shape, source = like.shape, self._source
        dtype = dtype or (self.dtype if self.dtype.is_floating_point else torch.float32)

        def fresh() -> Tensor:
            sampler = torch.randn if kind == NORMAL else torch.rand
            return sampler(shape, dtype=dtype, device=source.device, generator=source)

        return standard_noise(kind, like, dtype, fresh, self._operator.name)


def _copy_of(generator: torch.Generator | None, device: torch.device) -> torch.Generator:
    if generator is not None:
        return generator.clone_state()
    if device.type in ("cpu", "meta"):
        return torch.default_generator.clone_state()
    return torch.Generator(device).set_state(torch.get_device_module(device).get_rng_state(device))


def _scaled(noise: Tensor, scale: Any, shift: Any) -> Tensor:
    noise = noise * scale if isinstance(scale, Tensor) or scale != 1 else noise
    return noise + shift if isinstance(shift, Tensor) or shift != 0 else noise


def _normal(call: _Call) -> Tensor:
    tensors = [call.given[name] for name in ("mean", "std") if isinstance(call.given[name], Tensor)]
    like = tensors[0] + tensors[-1] if tensors else None
    return _scaled(call.noise(NORMAL, like), call["std"], call["mean"])


def _exponential(uniform: Tensor) -> Tensor:
    return -torch.log1p(-uniform)


def _bernoulli(call: _Call) -> Tensor:
    chance: Tensor = call["p"] if "p" in call.given else call["self"]
    wide = isinstance(call.given.get("p", chance), Tensor) and chance.dtype == torch.float64
    return call.noise(UNIFORM, dtype=torch.float64 if wide else torch.float32) < chance


def _integers(call: _Call) -> Tensor:
    low = call["from"] if "from" in call.given else call["low"] if "low" in call.given else 0
    choices = call["to" if "to" in call.given else "high"] - low
    few = isinstance(choices, int) and choices <= _MOST_FLOAT32_CHOICES
    uniform = call.noise(UNIFORM, dtype=torch.float32 if few else torch.float64)
    return _scaled(torch.clamp(torch.floor(uniform * choices), max=choices - 1).to(torch.int64), 1, low)


def _multinomial(call: _Call) -> Tensor:
    weights: Tensor = call["self"]
    count = call.given["num_samples"]
    dtype = torch.float64 if weights.dtype == torch.float64 else torch.float32
    weights = weights.to(dtype)
    if call.given["replacement"] and call.plain(count) > 1:
        like = weights.narrow(-1, 0, 1).expand([*[-1] * (weights.dim() - 1), count])
        running = weights.cumsum(-1)
        bounds = (running / running.narrow(-1, -1, 1)).narrow(-1, 0, weights.shape[-1] - 1)
        return (bounds.unsqueeze(-2) <= call.noise(UNIFORM, like, dtype).unsqueeze(-1)).to(torch.int64).sum(-1)
    # A race in which each choice takes an exponential time. The floor keeps a weight of 0 from being divided by 0.
    speeds = weights / _exponential(call.noise(UNIFORM, weights, dtype)).clamp(min=1e-20)
    return speeds.argmax(-1, keepdim=True) if call.plain(count) == 1 else speeds.topk(count).indices


def _geometric(call: _Call) -> Tensor:
    miss = 1 - call["p"]
    rate = -(miss.log() if isinstance(miss, Tensor) else math.log(miss))
    return torch.floor(_exponential(call.noise(UNIFORM)) / rate) + 1


_FORMULAS: dict[str, Callable[[_Call], Tensor]] = {
    **dict.fromkeys(("randn", "randn_like"), lambda call: call.noise(NORMAL)),
    **dict.fromkeys(("rand", "rand_like"), lambda call: call.noise(UNIFORM)),
    **dict.fromkeys(("randint", "randint_like", "random"), _integers),
    "normal": _normal,
    "log_normal": lambda call: _normal(call).exp(),
    "uniform": lambda call: _scaled(call.noise(UNIFORM), call["to"] - call["from"], call["from"]),
    "bernoulli": _bernoulli,
    "exponential": lambda call: _exponential(call.noise(UNIFORM)).clamp(min=1e-20) / call["lambd"],
    "cauchy": lambda call: _scaled(torch.tan(math.pi * (call.noise(UNIFORM) - 0.5)), call["sigma"], call["median"]),
    "geometric": _geometric,
    "multinomial": _multinomial,
    "randperm": lambda call: call.noise(UNIFORM, call.zeros([call.given["n"]]), torch.float32).argsort(),
}
