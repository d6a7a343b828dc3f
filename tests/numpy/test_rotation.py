"""SciPy's Rotation is followed. SciPy itself is the oracle, also at the places where its formulas change."""

import copy
import itertools
import warnings

import numpy as np
import pytest
import scipy
import torch
from scipy.spatial.transform import Rotation, Slerp

from leapp_build.aten.interpreter import run_graph
from tests.numpy.harness import assert_followed, trace

MOUNT = Rotation.from_euler("zyx", [0.3, -0.2, 0.1])
KEYS = Slerp([-9, 0, 9], Rotation.from_rotvec(np.eye(3)))
SKEWED = [[0, 0, 1], [1, 1, 0], [1, -1, -3]]
THREE_AXES = [each for each in map("".join, itertools.product("xyz", repeat=3)) if each[0] != each[1] != each[2]]
SEQUENCES = [*THREE_AXES, *map(str.upper, THREE_AXES)]

FOLLOWED = """
R.from_quat(q[0]).as_quat(), R(q).as_quat(True), R(q[0], normalize=False).as_quat()
R.from_quat(q, scalar_first=True).as_quat(scalar_first=True), R.from_quat([q[0, 1], 0, 0, 1]).as_matrix()
R.from_rotvec(v).as_quat(), R.from_rotvec(v[0], degrees=True).as_rotvec(True), R(q).as_rotvec()
R.from_mrp(v).as_quat(), R(q).as_mrp(), R(q).magnitude(), R(q[0]).magnitude() * v
R.from_matrix(R(q).as_matrix()).as_quat(), R.from_matrix(np.eye(3) + 0.2 * np.tanh(v)).as_quat()
R.from_euler("z", v[0, 0]).as_quat(), R.from_euler("Y", v[:, :1]).as_quat(), R.from_euler("x", [v[0, 0]]).as_quat()
R.from_euler("xyz", v).as_quat(), R.from_euler("ZX", v[0, :2], degrees=True).as_euler("ZYX", degrees=True)
R.from_davenport(SKEWED, "e", v).as_quat(), R(q).as_davenport(SKEWED, "intrinsic"), R(q).as_davenport(SKEWED, "e")
R(q[0]).apply(v[0]), R(q).apply(v), R(q).apply([0, 0, -1], inverse=True), R(q[0]).apply(v), R(q[:1]).apply(v[0])
(R(q) * MOUNT).as_quat(), (MOUNT.inv() * R(q[0]).inv()).as_quat(), (R(q) * R(q[::-1])).as_quat(), MOUNT.apply(v)
(R(q) ** 0.5).as_quat(), (R(q) ** -1).as_quat(), (R(q) ** 1).as_quat(), (MOUNT ** v[0, 0]).as_quat()
R(q)[1].as_quat(), R(q)[::-1].as_quat(), R(q)[v[0].argmax()].as_quat(), np.array([r.as_quat() for r in R(q)])
R.concatenate([R(q), MOUNT, R.identity()]).as_quat(), R(q).approx_equal(MOUNT, 2.0)
R.from_euler("z", v[0, 0].item()).apply(v), R.from_quat(q[0].tolist()).as_quat(), len(R(q)) * v
""".strip().splitlines()
if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":  # Before, these are compiled, and so refused.
    FOLLOWED += ["copy.deepcopy(R(q)).as_quat()", "KEYS(v[0, 0]).as_quat(), Slerp([0, 1], R(q[:2]))(0.25).as_quat()"]


def inputs(rng):
    return {"q": rng.standard_normal((3, 4), dtype=np.float32), "v": rng.standard_normal((3, 3))}


@pytest.mark.parametrize("source", FOLLOWED)
def test_the_graph_gives_what_scipy_gives(source):
    assert_followed(lambda: eval(f"lambda q, v: ({source})", globals() | {"R": Rotation}), inputs)


def agrees(step, values):
    values = np.array(values, float)
    traced = trace(lambda: step, lambda rng: {"x": np.roll(values, 1, 0)})[0]
    assert not (refused := traced.pipeline.node("node").refusals), refused[0]
    node = traced.nodes["node"]
    weights = {name: torch.tensor(each) for name, each in node.weights.items()}
    np.testing.assert_allclose(run_graph(node.graph, weights, [torch.tensor(values)])[0], step(values), atol=1e-7)


def test_every_sequence_of_euler_angles_and_its_gimbal_locks():
    tilts = (0, np.pi / 2, -np.pi / 2, np.pi, 0.4, -2.0)
    quats = [Rotation.from_euler(seq, [0.7, tilt, -1.9]).as_quat() for seq in SEQUENCES for tilt in tilts]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        agrees(lambda x: np.stack([Rotation(x).as_euler(seq) for seq in SEQUENCES]), [*quats, *np.eye(4)])


def test_no_turn_and_half_turns():
    def step(x):
        turn = Rotation(x)
        back = Rotation.from_rotvec(turn.as_rotvec()), Rotation.from_matrix(turn.as_matrix())
        return np.hstack([turn.as_quat(True), turn.as_rotvec(), turn.as_mrp(), *(each.as_quat() for each in back)])

    agrees(step, [*np.eye(4), *-np.eye(4), [1e-9, 0, 0, 1], [0, 1e-4, 0, -1], [0, -1, 2, 0], [-1, 2, 0, 0]])


def test_matrices_that_are_far_from_a_rotation():
    left, right = Rotation.random(2, 0).as_matrix()
    scales = ([1, 1, 1e-8], [1, 1e-4, 1e-4], [1e4, 1, 1e-4], [3, 2, 1], [1e-3] * 3)
    agrees(lambda x: Rotation.from_matrix(x).as_quat(), [left @ np.diag(each) @ right for each in scales])


def test_a_rotation_that_is_kept_is_state():
    class Heading:
        def __init__(self):
            self.turn = Rotation.identity()

        def __call__(self, q, v):
            self.turn = self.turn * Rotation.from_rotvec(0.1 * v[0])
            return self.turn.apply(q[0, :3])

    assert assert_followed(Heading, inputs, ticks=3).pipeline.edges


def test_the_trace_leaves_the_class_as_it_was():
    before = dict(vars(Rotation))
    trace(lambda: lambda q, v: Rotation(q).apply(v), inputs)
    assert dict(vars(Rotation)) == before
    assert type(copy.copy(MOUNT * MOUNT).as_quat()) is np.ndarray
