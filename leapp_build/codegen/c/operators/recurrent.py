"""LSTM, GRU and the plain recurrent layer: a loop over time around one step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply, clip
from leapp_build.codegen.c.operators.layout import concatenate
from leapp_build.codegen.c.operators.products import product
from leapp_build.codegen.c.operators.registry import OPERATORS, fixed, require
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.codegen.c.writer import Writer

_Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Its weights have a column for each unit of each gate."""

    p: Writer
    w: Tensor
    r: Tensor
    w_bias: Tensor
    r_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[_Activation]
    linear_before_reset: int

    def gates(self, values: Tensor) -> list[Tensor]:
        units = self.r.shape[0]
        return [values.sliced(values.rank - 1, at, units) for at in range(0, values.shape[-1], units)]

    def joint_gates(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        """One product of the input and the hidden state side by side, which saves a pass."""
        p, known = self.p, [each.known for each in (self.w, self.r, self.w_bias, self.r_bias)]
        if len(arrays := [each for each in known if each is not None]) == len(known):
            weights = p.unit.constant(np.concatenate(arrays[:2]), self.w.views[0].buffer.name)
            bias = p.unit.constant(arrays[2] + arrays[3], self.w_bias.views[0].buffer.name)
        else:
            weights, bias = concatenate(p, self.w, self.r, axis=0), apply(p, "add", self.w_bias, self.r_bias)
        return self.gates(p.store(product(p, concatenate(p, x, hidden, axis=1), weights, bias)))


def _rnn_step(cell: _Cell, x: Tensor, hidden: Tensor) -> None:
    cell.p.assign(hidden, cell.activations[0](cell.joint_gates(x, hidden)[0]))


def _lstm_step(cell: _Cell, x: Tensor, hidden: Tensor, memory: Tensor) -> None:
    p, (squash, candidate, shown) = cell.p, cell.activations
    *sums, new = cell.joint_gates(x, hidden)

    def gate(index: int, value: Tensor) -> Tensor:
        if cell.peepholes is None:
            return apply(p, "mul", squash(sums[index]), value)
        peep = apply(p, "mul", cell.gates(cell.peepholes)[index], memory)
        return apply(p, "mul", squash(apply(p, "add", sums[index], peep)), value)

    p.assign(memory, apply(p, "add", gate(2, memory), gate(0, candidate(new))))
    p.assign(hidden, gate(1, shown(memory)))


def _gru_step(cell: _Cell, x: Tensor, hidden: Tensor) -> None:
    p, (squash, candidate), units = cell.p, cell.activations, hidden.shape[1]
    width = (3 if cell.linear_before_reset else 2) * units
    fresh = cell.gates(p.store(product(p, x, cell.w, cell.w_bias)))
    kept = cell.gates(p.store(product(p, hidden, cell.r.sliced(1, 0, width), cell.r_bias.sliced(0, 0, width))))
    update, reset = (squash(apply(p, "add", fresh[at], kept[at])) for at in range(2))
    if cell.linear_before_reset:
        past = apply(p, "mul", reset, kept[2])
    else:
        past = product(p, apply(p, "mul", reset, hidden), cell.gates(cell.r)[2], cell.gates(cell.r_bias)[2])
    new = p.store(candidate(apply(p, "add", fresh[2], past)))
    p.assign(hidden, apply(p, "add", new, apply(p, "mul", update, apply(p, "sub", hidden, new))))


def _activations(p: Writer, names: Sequence[str], alphas: list[float], betas: list[float]) -> Iterator[_Activation]:
    """Each takes the next alpha and the next beta, if it has one."""
    for name in names:
        handler = next((OPERATORS[each] for each in OPERATORS if each.lower() == name.lower()), None)
        require(handler, f"the generator does not cover the activation `{name}`")
        assert handler is not None
        takes = inspect.signature(handler).parameters
        given = {key: left.pop(0) for key, left in (("alpha", alphas), ("beta", betas)) if key in takes and left}
        yield lambda x, handler=handler, given=given: handler(p, x, **given)  # type: ignore[misc]


def _clipped(p: Writer, activation: _Activation, limit: float) -> _Activation:
    return lambda x: activation(clip(p, x, -limit, limit))


def _layer(step: Callable[..., None], defaults: Sequence[str], states: int) -> Callable[..., list[Tensor]]:
    def handler(
        p: Writer,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        *optional: Tensor | None,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Tensor]:
        given: list[Tensor | None] = [*optional, *[None] * (5 - len(optional))]
        bias, lengths, *initial, peepholes = given
        x = p.store(x.moved(1, 0) if layout else x)
        (length, batch, _), (directions, width, units) = x.shape, r.shape
        require(not input_forget, "the generator does not cover `input_forget`")
        require(lengths is None or (fixed(lengths, "sequence_lens") == length).all(), "its sequences differ in length")
        names = activations or list(defaults) * directions
        functions = list(_activations(p, names, list(activation_alpha), list(activation_beta)))
        bias = bias or p.number(0, x.dtype).broadcast([directions, 2 * width])
        finals = [
            p.assign(p.new(x.dtype, [directions, batch, units]), (each.moved(1, 0) if layout else each) if each else 0)
            for each in initial[:states]
        ]
        shape = [length, directions, batch, units]
        history = finals[0].reshaped(shape) if length == 1 else p.new(x.dtype, shape)
        for way in range(directions):
            own = functions[way * len(defaults) : (way + 1) * len(defaults)]
            if clip is not None:
                own[:2] = [_clipped(p, each, clip) for each in own[:2]]
            weights = [p.store(each[[way]]).moved(0, 1) for each in (w, r)]
            biases = [bias[[way]].sliced(0, first, width) for first in (0, width)]
            cell = _Cell(
                p,
                weights[0],
                weights[1],
                biases[0],
                biases[1],
                peepholes and peepholes[[way]],
                own,
                linear_before_reset,
            )
            source, target = x, history.picked(1, way)
            if way or direction == "reverse":
                source, target = (each.sliced(0, length - 1, length, -1) for each in (source, target))
            with p.loops([length]) as at:
                step(cell, source[at], *(each[[way]] for each in finals))
                if length > 1:
                    p.assign(target[at], finals[0][[way]])
        return [history.moved(2, 0), *(each.moved(1, 0) for each in finals)] if layout else [history, *finals]

    return handler


OPERATORS |= {
    "RNN": _layer(_rnn_step, ["Tanh"], 1),
    "GRU": _layer(_gru_step, ["Sigmoid", "Tanh"], 1),
    "LSTM": _layer(_lstm_step, ["Sigmoid", "Tanh", "Tanh"], 2),
}
