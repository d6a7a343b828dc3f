"""What cannot be followed is refused at the user's line, with a single traced tick too."""

import ctypes
import math
import pickle
import struct
import threading

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
import torch
from scipy.spatial.transform import Rotation

from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import listener
from tests.numpy.harness import assert_followed, eager, trace

# `obs` is a plain buffer, older than the trace, that holds a copy of q.
FOLLOWED = """
out = float(q[0])
out = int(9 * obs[0])
out = math.sin(obs.sum())
out = math.hypot(*q[:2].astype(float))
out = 1.0 if q[0] > 0 else 2.0
out = max(obs[0], obs[1])
out = [1.0, 2.0][(q[:2]).argmax()]
out = q[: q.argmax() + 1].sum()
out = 0.5 in q
some = q[q > 0]; out = [1.0] * len(some)
out = np.allclose(q, 0, atol=1.5)
""".strip().splitlines()
ESCAPES = """
out = np.zeros(q.argmax() + 1).size
some = np.tile(q, 11)[np.tile(q, 11) > 0]; out = [0.0] * len(some)
out = np.delete(q, np.flatnonzero(q > 9))
out = struct.unpack("6f", obs.tobytes())
out = struct.unpack("6f", obs)
out = memoryview(obs)[0]
out = np.frombuffer(bytes(obs), np.float32)
out = ctypes.c_float.from_address(obs.ctypes.data).value
out = ctypes.c_float.from_address(obs.__array_interface__["data"][0]).value
out = (ctypes.c_float * 6).from_buffer(obs)[0]
out = pickle.loads(pickle.dumps(obs))
out = obs.view(np.int32) % 2
out = np.array(list(obs), dtype=object).astype(float)
out = np.vectorize(math.erf)(obs)
out = np.fft.rfft(obs).real
out = np.linalg.svd(obs.reshape(2, 3))[1]
out = np.partition(obs, 2)
out = np.histogram(obs, 6)[0]
out = scipy.special.gamma(obs)
out = scipy.signal.lfilter([0.5, 0.5], [1.0, 0.2], obs)
out = scipy.ndimage.uniform_filter1d(obs, 3)
out = scipy.linalg.blas.sdot(obs, obs)
out = scipy.linalg.expm(obs[:4].reshape(2, 2))[0, 0]
out = Rotation.from_rotvec(obs.reshape(2, 3)).mean().as_quat()
out = Rotation.align_vectors([0, 0, 1.0], obs[:3])[0].as_quat()
out = Rotation.from_davenport(obs[:3], "e", 0.3).as_quat()
out = TURN.as_euler("xyz", degrees=q[0] > 0)
both = Rotation.identity(2); both[0] = Rotation.from_quat(obs[:4]); out = both.as_quat()
out = np.random.default_rng(0).beta(1, obs**2)
out = np.random.RandomState(0).poisson()
row = obs.reshape(2, 3)[q[:2].argmax()]; row[:] = 0; out = 1
""".strip().splitlines()

TURN = Rotation.from_euler("z", 0.3)


def inputs(rng):
    return {"q": rng.standard_normal(6, dtype=np.float32)}


def maker(source, folder):
    path = folder / "controller.py"
    path.write_text(f"def step(q):\n    obs[:] = q\n    {source}\n    return q * 0 + np.sum(out)\n", encoding="utf-8")

    def make():
        names = {"np": np, "math": math, "struct": struct, "ctypes": ctypes, "pickle": pickle, "scipy": scipy}
        names |= {"Rotation": Rotation, "TURN": TURN, "obs": np.zeros(6, np.float32)}
        exec(compile(path.read_text(encoding="utf-8"), str(path), "exec"), names)
        return names["step"]

    return make


def test_the_global_generator_is_refused(tmp_path):
    state = np.random.get_state()
    try:
        traced, _ = trace(maker("out = np.random.gamma(2, size=6)", tmp_path), inputs)
    finally:
        np.random.set_state(state)
    assert 3 in [each.where.line for each in traced.pipeline.node("node").refusals if "random" in each.message]


@pytest.mark.parametrize("source", FOLLOWED)
def test_python_on_a_traced_value_is_followed(source, tmp_path):
    assert_followed(maker(source, tmp_path), inputs)


if np.lib.NumpyVersion(np.__version__) >= "2.3.0":  # Before, it is written in Python, and followed.
    ESCAPES.append("out = np.unique(obs)")


@pytest.mark.parametrize("source", ESCAPES)
def test_it_is_refused_at_its_line_and_the_caller_gets_numpys_result(source, tmp_path):
    make = maker(source, tmp_path)
    traced, results = trace(make, inputs)
    refusals = traced.pipeline.node("node").refusals
    assert (3, source) in [(each.where.line, each.where.text.strip()) for each in refusals if each.hint]
    if "row" not in source:
        np.testing.assert_array_equal(results[0][0], eager(make, inputs, [0])[0][0], strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "out = Rotation.from_euler('z', 0.3).as_matrix() @ q[:3]",
        "out = scipy.signal.butter(2, 0.2)[0] * q[:3]",
        "out = q * np.fft.rfft(np.arange(4.0)).real[0] * math.sin(np.ones(2)[0])",
        "print(q, q[0], f'{q[1]:.2f}', float(q[2]), q.tobytes())\n    out = q",
        "assert np.isfinite(q).all() and np.allclose(q, obs)\n    out = q",
        "if np.linalg.norm(q) > 100: raise ValueError(q)\n    out = q",
        "out = q * struct.calcsize('f') * len(q)",
    ],
)
def test_checks_printing_and_compiled_code_on_constants_pass(source, tmp_path):
    assert trace(maker(source, tmp_path), inputs)[0].pipeline.node("node").refusals == ()


def test_another_thread_is_refused():
    def step(q):
        found = []
        thread = threading.Thread(target=lambda: found.append(np.tanh(q)))
        thread.start()
        thread.join()
        return q + found[0]

    assert "thread" in trace(lambda: step, inputs)[0].pipeline.node("node").refusals[0].message


def test_an_exception_undoes_the_patches_and_values_stay_usable():
    def patched():
        return dict(vars(np.ndarray)), dict(vars(np.ufunc)), np.array, np.zeros, np.random.randn, np.float32.__new__

    before = patched()
    with pytest.raises(KeyError), Session("test"):
        array = listener().inputs("node", {"q": np.array([1.0, 4.0])})["q"] * 2
        scalar = array[1]
        raise KeyError
    assert patched() == before
    assert type(array) is np.ndarray
    assert memoryview(array).tolist() == [2.0, 8.0]
    assert (scalar + 1, np.sqrt(2 * scalar), float(scalar), f"{scalar:.1f}", hash(scalar)) == (9, 4, 8, "8.0", 8)
    assert type(scalar * 2) is type(pickle.loads(pickle.dumps(scalar))) is np.float64
    assert np.array([scalar, 1]).tolist() == [8, 1]
    assert (torch.ones(1) * scalar).item() == 8
