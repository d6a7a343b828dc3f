"""Habits of deployment scripts: plain buffers that are older than the trace, hidden state, and trips through torch."""

import types
from collections import deque

import numpy as np
import pytest
import torch
from numpy import array, concatenate, tanh

from tests.numpy.harness import assert_followed

WEIGHTS = np.random.default_rng(0).standard_normal((6, 4))

# Before the trace: obs = zeros(6, float32), head = obs[:3], wide = zeros((3, 6)), and `shared`, a tensor on obs.
STATELESS = """
obs[:3] = q[3:]; obs[3:] = 2 * q[:3]; out = np.tanh(obs @ WEIGHTS)
head[:] = q[:3]; obs[3:] = 1; out = tanh(obs)
holder.parts["obs"][...] = q; out = obs.sum(), obs[2], obs.reshape(2, 3).T * 2
obs[::-1] = q; out = obs
obs[::2] = q[:3]; obs[5::-2] = q[3:]; out = obs
obs.reshape(2, 3)[:, ::-1] = q.reshape(2, 3); out = obs + 0
obs[:] = 0; obs += q; obs *= 2; obs[1:] -= obs[:-1]; out = obs
np.copyto(obs, q); np.copyto(obs, 0.5, where=q > 0); out = obs
np.multiply(q, 2, out=obs); np.clip(obs, -1, 1, out=obs); out = obs
obs.fill(q[0]); np.add(q, 1, out=obs, where=q > 0); out = obs
np.concatenate([q[3:], q[:3]], out=obs); np.sum(q.reshape(3, 2), 1, out=head); out = obs
obs[:] = [q[0], 1, q[1] * q[2], 0, 0, -q[5]]; out = obs
obs[[5, 3, 1, 0, 2, 4]] = q; out = obs
obs[:] = q; obs[abs(obs) < 0.5] = 0; out = obs
obs[:] = q; obs[obs > 0] *= 3; out = obs
obs[:] = 0; obs[q.argmax()] = 1; out = obs
obs[:] = q; np.putmask(obs, q > 0, -1); np.put(obs, [0, -1], q[1]); obs.sort(); out = obs
obs[:] = 0; np.add.at(obs, [0, 0, 2], q[:3]); out = obs
wide[:] = q; wide[:, [0, 2]] = q[:2]; wide[1, ::-1] = q; np.fill_diagonal(wide, q[3]); out = wide
obs[:] = q; out = torch.from_numpy(obs).unsqueeze(0).tanh().numpy()
obs[:] = q; out = shared * 2
shared.copy_(torch.from_numpy(q)); out = obs[::-1] * 2
obs[:] = q; torch.as_tensor(obs)[:2].mul_(3); out = obs
copied = torch.tensor(q); q[0] = 0; out = copied, q
view = (torch.from_numpy(q) + 1); view.numpy()[2:] *= 2; out = view, np.asarray(view), np.array(view, np.float64)
out = torch.tensor([q[0], 1.0]), torch.tensor([q, q]), torch.tensor(q[1]), torch.FloatTensor(q), torch.Tensor(q)
out = torch.from_numpy(q) * q[0], q[1] * torch.from_numpy(q)
out = torch.from_numpy(q) + WEIGHTS[:, 0], np.sin(torch.tensor(q))
tensor = torch.zeros(3); tensor[0] = q[0] * WEIGHTS[0, 0]; out = tensor, array([tensor[0].item(), 1.0])
fresh = np.zeros(6); fresh += q; fresh[0] += q[1]; out = fresh
fresh = np.empty(7); fresh[1:] = q; fresh[0] = 1; out = fresh
fresh = np.eye(3); fresh[0, 1] -= q[0]; fresh[:, 2] *= q[3:]; out = fresh
fresh = WEIGHTS[0].copy(); fresh *= q[:4]; out = concatenate([fresh, array([q[0], q[1]])])
total = q[0]; other = total; total += 1; q[0] = 5; out = total, other
out = q[1] * q[0].item(), q[0].item() * q, q.sum() / q[q > 0].shape[0], q * q[q > 0].size
assert isinstance(q[0], np.float32) and np.isscalar(q[0]) and type(q) is np.ndarray; out = q + 1
out = np.stack(deque([q, 2 * q])), np.array(deque([q[0], q[1]])), q[np.array([0, 1])[1]]
""".strip().splitlines()

STATEFUL = """
obs[3:] = obs[:-3]; obs[:3] = q[:3]; out = obs @ WEIGHTS
obs[:] = 0.9 * obs + 0.1 * q; out = obs.copy()
obs += q; out = 2 * obs
out = q - obs; obs[:] = q
out = q - obs[0]; obs[:] = q
before = obs.copy(); np.copyto(obs, q); out = q - before
wide[:] = np.roll(wide, -1, axis=0); wide[-1] = q; out = wide.flatten()
obs[0] += 0.1; out = q * np.sin(obs[0])
""".strip().splitlines()


def by_name(items):
    return array(items)


def inputs(rng):
    return {"q": rng.standard_normal(6, dtype=np.float32)}


def maker(source):
    def make():
        obs = np.zeros(6, np.float32)
        names = {"np": np, "torch": torch, "array": by_name, "concatenate": concatenate, "tanh": tanh, "deque": deque}
        names |= {"WEIGHTS": WEIGHTS, "head": obs[:3], "wide": np.zeros((3, 6)), "shared": torch.from_numpy(obs)}
        names |= {"obs": obs, "holder": types.SimpleNamespace(parts={"obs": obs})}
        exec(f"def step(q):\n    global obs\n    {source}\n    return out", names)
        return lambda q: names["step"](q)

    return make


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", STATELESS)
def test_writes_are_followed(source):
    assert assert_followed(maker(source), inputs, ticks=2).pipeline.edges == ()


@pytest.mark.parametrize("ticks", [1, 3])
@pytest.mark.parametrize("source", STATEFUL)
def test_a_buffer_read_before_it_is_written_becomes_state(source, ticks):
    assert [edge.feedback for edge in assert_followed(maker(source), inputs, ticks).pipeline.edges] == [True]
