"""Each kernel is traced, and its graph is then held to real Warp on inputs that the trace never saw."""

# In a kernel, only `int(0)` and `float(0.0)` make variables that a loop may change.
# ruff: noqa: UP018, RUF046

import math
from typing import Any

import pytest
import torch
import warp as wp

from tests.recorder.harness import assert_faithful, refusals

wp.set_module_options({"enable_backward": False, "optimization_level": 0})
Table = wp.array2d(dtype=float)
SHAPE = (4, 6)
GAINS = wp.constant(wp.vec3(0.5, 1.0, 2.0))


def launching(kernel, dim, width=6):
    def step(x):
        out = wp.zeros((4, width), dtype=float)
        wp.launch(kernel, dim, [wp.from_torch(x)], [out])
        return wp.to_torch(out)

    return step


def assert_like_warp(make):
    return assert_faithful(make, shapes=[SHAPE] * 8, shape=SHAPE, ticks=2)


@wp.func
def vector_at(x: Table, row: int, start: int = 0):
    return wp.vec3(x[row, start], x[row, start + 1], x[row, start + 2])


@wp.func
def put(out: Table, row: int, start: int, value: Any):
    for k in range(len(value)):
        out[row, start + k] = value[k]


@wp.kernel
def integers(x: Table, out: Table):
    i = wp.tid()
    a, b = int(x[i, 0] * 9.0), 2 * int(x[i, 1] * 3.0) + 1
    put(out, i, 0, wp.vec4(float(a / b), float(a % b), float(a // b), float((a & 5) | (wp.abs(b) << 2) ^ ~a)))
    out[i, 4] = float(wp.sign(a) + wp.step(a) + wp.clamp(a, -2, 3) + wp.nonzero(a))
    if a != 0:
        out[i, 5] = float(100 / a)


@wp.kernel
def floats(x: Table, out: Table):
    i = wp.tid()
    a, b = x[i, 0] * 3.0, x[i, 1]
    half, missing = wp.floor(a) + 0.5, wp.sqrt(b)
    put(out, i, 0, wp.vec4(a % b, a // b, wp.round(half), wp.rint(half)))
    put(out, i, 4, wp.vec4(wp.sign(0.0 * a), wp.frac(a), wp.acos(a) + wp.asin(b), wp.atan2(a, b)))
    put(out, i, 8, wp.vec4(wp.min(missing, a), wp.max(a, missing), wp.clamp(missing, 0.2, 0.9), wp.cbrt(a)))
    put(out, i, 12, wp.vec4(wp.smoothstep(-1.0, 1.0, a), wp.lerp(a, b, 0.3), math.sin(a) ** 2.0, wp.degrees(b)))
    out[i, 16] = wp.where(wp.isnan(missing) or -1.0 < a < 1.0, float(wp.float64(a) * wp.float64(0.1)), wp.pi)


@wp.kernel
def rotations(x: Table, out: Table):
    i = wp.tid()
    u, v = vector_at(x, i), vector_at(x, i, start=3)
    raw = wp.quat(u, v.x)
    q, r = wp.normalize(raw), wp.quat_rpy(v[0], v[1], v[2])
    put(out, i, 0, wp.quat_rotate(raw, v) + 0.5 * wp.quat_rotate_inv(q, u))
    put(out, i, 3, wp.quat_slerp(q, r * wp.quat_inverse(q), 0.3))
    put(out, i, 7, wp.quat_from_matrix(wp.quat_to_matrix(q)))
    axis, angle = wp.quat_to_axis_angle(q)
    put(out, i, 11, wp.quat_from_axis_angle(axis, angle * 0.5) * wp.quat_identity())
    pose = wp.transform(u, q) * wp.transform_inverse(wp.transform(p=v, q=r)) * wp.transform_identity()
    wp.transform_set_translation(pose, pose.p + wp.transform_vector(pose, u))
    put(out, i, 15, wp.transform_point(pose, v) + wp.transform_point(wp.transform(), u))
    put(out, i, 18, wp.quat_to_rpy(wp.transform_get_rotation(pose)))


@wp.kernel
def matrices(x: Table, out: Table):
    i = wp.tid()
    u, v = vector_at(x, i), vector_at(x, i, 3)
    m = wp.outer(u, u) + wp.skew(v) + wp.diag(GAINS) * wp.identity(n=3, dtype=float)
    m[0, 1] += 0.25
    put(out, i, 0, wp.inverse(m) @ u + v * wp.transpose(m) - m[1] + wp.get_diag(m))
    put(out, i, 3, wp.vec3(wp.determinant(m), wp.trace(m), wp.ddot(m, wp.matrix_from_cols(u, v, GAINS))))
    twist = wp.spatial_vector(u, v)
    other = wp.spatial_adjoint(m, wp.mat33(0.5)) * twist
    put(out, i, 6, 0.1 * wp.spatial_cross(twist, other) + wp.spatial_cross_dual(other, twist) / 9.0)
    w = wp.cw_div(wp.spatial_top(twist), GAINS)
    w[int(wp.argmax(v))] = wp.max(u)
    w.y -= wp.length(v) + u[i % 3]
    put(out, i, 12, w + wp.normalize(wp.vec3()))
    put(out, i, 15, wp.mat22(u[0], u[1], u[2], 1.0) * v[1:3])


@wp.func
def dead_band(value: float):
    if wp.abs(value) < 0.5:
        return 0.0, False
    if value > 0.0:
        return value - 0.5, True
    return value + 0.5, True


@wp.kernel
def loops(x: Table, out: Table):
    i = wp.tid()
    total, count = float(0.0), int(0)
    for j in range(x.shape[1]):
        value, counts = dead_band(x[i, j])
        if not counts:
            continue
        if value > 0.8:
            break
        total += value
        count += 1
    out[i, 0] = total
    k, guess = int(0), float(4.0)
    while k < 8 and guess > wp.abs(x[i, 0]):
        guess *= 0.5
        k += 1
    out[i, 1] = guess + float(k)
    for j in range(i, -1, -1):
        out[i, 2] += x[j, 2]
    for j in range(wp.min(count, 3)):
        out[i, 3] = out[i, 3] * 2.0 + x[i, j]
    for j in range(2):
        out[i, 4] += wp.static(j * 0.5 + 1.0) * x[i, -1 - j]
    out[i, 5] = x[i + 1, 0] if i + 1 < x.shape[0] else 7.0


@wp.kernel
def atomics(x: Table, out: Table):
    i, j = wp.tid()
    wp.atomic_add(out, 0, j, x[i, j])
    if x[i, j] > 0.0:
        wp.atomic_sub(out, 1, int(wp.min(x[i, j] * 3.0, 5.0)), 1.0)
        wp.atomic_max(out, 2, 0, x[i, j])
    wp.atomic_min(out, 2, 1 + (i + j) % 2, x[i, j])
    out[3, i] += x[i, j] * 2.0
    if x[i, j] > 1.5:
        out[3, 5] = 1.0


@wp.kernel
def varying_indices(x: Table, out: Table):
    i = wp.tid()
    row = x[i]
    slot = int(row[0] * 2.0) % 3
    if row[1] > -0.5:
        out[i, slot] = x[int(wp.abs(row[2]) * 3.0) % 4, slot]


@pytest.mark.parametrize(
    ("kernel", "dim", "width"),
    [
        (integers, 4, 6),
        (floats, 4, 17),
        (rotations, 4, 21),
        (matrices, 4, 17),
        (loops, 4, 6),
        (atomics, (4, 6), 6),
        (varying_indices, 4, 6),
    ],
    ids=lambda each: getattr(each, "key", ""),
)
def test_a_kernel_computes_what_warp_does(kernel, dim, width):
    assert_like_warp(lambda: launching(kernel, dim, width))


@wp.kernel
def every_side_writes(x: Table, out: Table):
    i, j = wp.tid()
    if x[i, j] > 1.0:
        out[i, j] = 1.0
        return
    if x[i, j] < 0.0 and j > 1:
        out[i, j] = -x[i, j]
    else:
        out[i, j] = x[i, j]


@wp.kernel
def one_side_writes(x: Table, out: Table):
    i, j = wp.tid()
    if x[i, j] > 0.0:
        out[i, j] = x[i, j]


class Keeper:
    def __init__(self, kernel):
        self.kernel, self.held = kernel, wp.zeros(SHAPE, dtype=float)

    def __call__(self, x):
        wp.launch(self.kernel, SHAPE, [x, self.held])
        return wp.to_torch(self.held) + 0


@pytest.mark.parametrize(
    ("kernel", "state"), [(every_side_writes, []), (one_side_writes, ["step_held"])], ids=["all", "one"]
)
def test_a_buffer_is_state_only_if_some_of_it_can_carry_over(kernel, state):
    assert list(assert_like_warp(lambda: Keeper(kernel)).nodes["node"].initial) == state


@wp.struct
class Settings:
    scale: float
    offset: wp.vec3
    joints: wp.array(dtype=int)


@wp.struct
class Reading:
    place: wp.vec3
    count: int


@wp.kernel
def measure(x: wp.array2d(dtype=wp.vec3), settings: Settings, readings: wp.array(dtype=Reading)):
    i = wp.tid()
    reading = Reading()
    reading.place = x[i, 0] * settings.scale + settings.offset
    reading.count = i
    readings[i] = reading
    readings[i].place.z = x[i, 1][2]


@wp.kernel
def report(readings: wp.array(dtype=Reading), settings: Settings, out: wp.array2d(dtype=Any)):
    i, j = wp.tid()
    out[i, settings.joints[j]] = readings[i].place[j] + out.dtype(readings[i].count)


def test_structs_and_a_scatter_to_fixed_joints():
    def make():
        settings, out = Settings(), wp.ones(SHAPE, dtype=float)
        settings.scale, settings.offset, settings.joints = 0.5, GAINS, wp.array([5, 0, 2], dtype=int)

        def step(x):
            readings = wp.empty(4, dtype=Reading)
            wp.launch(measure, 4, [wp.from_torch(x.reshape(4, 2, 3), dtype=wp.vec3), settings, readings])
            wp.launch(report, (4, 3), [readings, settings, out])
            return wp.to_torch(out).clone()

        return step

    assert not assert_like_warp(make).nodes["node"].initial


@wp.kernel
def push(x: Table, head: wp.array(dtype=int), history: Table):
    i = wp.tid()
    history[i, head[i]] = x[i, 0]
    head[i] = (head[i] + 1) % 3


@wp.kernel
def scale(x: Table, factor: float, out: Table):
    i, j = wp.tid()
    out[i, j] = x[i, j] * factor


@wp.kernel
def pick(x: Table, column: int, out: Table):
    i, j = wp.tid()
    out[i, j] = x[i, column]


class RingBuffer:
    def __init__(self):
        self.head, self.history = wp.zeros(4, dtype=int), torch.zeros(4, 3)
        self.alias = wp.from_torch(self.history)

    def __call__(self, x):
        wp.launch(push, 4, [wp.from_torch(x), self.head, self.alias])
        return self.history * 2


class CopiesAndFills:
    def __init__(self):
        self.last, self.scratch = wp.zeros(SHAPE, dtype=float), wp.zeros(SHAPE, dtype=float)

    def __call__(self, x):
        now = wp.array(x.numpy() * 2.0, dtype=float)
        self.scratch.fill_(0.5)
        wp.copy(self.scratch.flatten(), self.last.flatten(), dest_offset=2, src_offset=1, count=9)
        self.scratch[3, 1:3].zero_()
        self.last.assign(now)
        return torch.from_numpy(self.scratch.numpy() + wp.clone(now).numpy())


class Replaces:
    def __init__(self):
        self.last, self.ticks = wp.zeros((4, 2), dtype=wp.vec3), 0

    def __call__(self, x):
        self.ticks += 1
        out = wp.empty(SHAPE, dtype=float)
        wp.launch(scale, SHAPE, [wp.to_torch(self.last).reshape(SHAPE), 1 / self.ticks, out])
        self.last = wp.clone(wp.from_torch(x.reshape(4, 2, 3), dtype=wp.vec3))
        return wp.to_torch(out) + x


class Swaps:
    def __init__(self):
        self.old, self.new = wp.ones(SHAPE, dtype=float), wp.zeros(SHAPE, dtype=float)

    def __call__(self, x):
        wp.launch(scale, SHAPE, [self.old, x.mean().item(), self.new])
        self.old, self.new = self.new, self.old
        wp.to_torch(self.old).add_(x)
        return wp.to_torch(self.old).clone()


class BranchesInPython:
    """On the side that a tick does not take, the column is far outside the array."""

    def __init__(self):
        self.held = wp.zeros(SHAPE, dtype=float)

    def __call__(self, x):
        column = (x[0, 0] > 0).int().item() * 2**30 + 1
        if x[0, 0] <= 0:
            wp.launch(pick, SHAPE, [wp.from_torch(x), column, self.held])
        return wp.to_torch(self.held).clone()


class Recorded:
    def __init__(self):
        self.given, self.out = wp.zeros(SHAPE, dtype=float), wp.zeros(SHAPE, dtype=float)
        self.command = wp.launch(scale, SHAPE, [self.given, 3.0, self.out], record_cmd=True)

    def __call__(self, x):
        wp.copy(self.given, wp.from_torch(x))
        self.command.launch()
        return wp.to_torch(self.out).clone()


def operators():
    return lambda x: wp.to_torch(wp.from_torch(x) * 2.0)


@pytest.mark.parametrize("make", [RingBuffer, CopiesAndFills, Replaces, Swaps, BranchesInPython, Recorded, operators])
def test_arrays_are_followed_through_python(make):
    assert_like_warp(make)


@wp.kernel
def last_writer_wins(x: Table, out: Table):
    i = wp.tid()
    out[0, 0] = x[i, 0]  # refused


@wp.kernel
def reads_a_neighbour(x: Table, out: Table):
    i = wp.tid()
    value = out[(i + 1) % 4, 0]
    out[i, 0] = value + x[i, 0]  # refused


@wp.kernel
def may_collide(x: Table, out: Table):
    i = wp.tid()
    out[0, int(wp.abs(x[i, 0])) % 6] = x[i, 1]  # refused


@wp.kernel
def takes_a_ticket(x: Table, out: Table):
    i = wp.tid()
    ticket = wp.atomic_add(out, 0, 0, x[i, 0])  # refused
    out[i, 1] = ticket


@wp.kernel
def unbounded(x: Table, out: Table):
    i = wp.tid()
    for _ in range(int(x[i, 0])):  # refused
        out[i, 0] += 1.0


@wp.kernel
def out_of_range(x: Table, out: Table):
    i = wp.tid()
    out[i, 0] = x[i * 1000000, 0]  # refused


@wp.kernel
def queries_a_mesh(x: Table, out: Table):
    i = wp.tid()
    if x[i, 0] > 100.0:
        out[i, 0] = wp.mesh_query_ray(wp.uint64(0), GAINS, GAINS, 1.0).t  # refused


@wp.func_native("return 2.0f * value;")
def doubled(value: float) -> float: ...


@wp.kernel
def calls_native_code(x: Table, out: Table):
    i = wp.tid()
    out[i, 0] = doubled(x[i, 0])  # refused


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (last_writer_wins, "threads race"),
        (reads_a_neighbour, "that another reads on line"),
        (may_collide, "may write"),
        (takes_a_ticket, "threads race"),
        (unbounded, "no bound"),
        (out_of_range, "an index is outside `x`"),
        (queries_a_mesh, "`wp.mesh_query_ray` queries"),
        (calls_native_code, "`doubled` is native code"),
    ],
    ids=lambda each: getattr(each, "key", ""),
)
def test_a_refusal_names_the_kernels_line(kernel, words):
    problem = refusals(launching(kernel, 4), shape=SHAPE, ticks=1)[0]
    assert words in problem.message
    assert problem.where.text.endswith("# refused")


def test_a_translation_that_differs_from_warp_is_refused(monkeypatch):
    from leapp_build.trace.warp.arithmetic import BUILTINS

    monkeypatch.setitem(BUILTINS, "round", BUILTINS["rint"])
    problem = refusals(launching(floats, 4, 17), shape=SHAPE, ticks=2)[0]
    assert "differs from Warp's own run: `out`" in problem.message
    assert problem.where.text.startswith("def floats")


def test_a_kernel_that_no_output_needs_is_not_refused():
    def step(x):
        launching(last_writer_wins, 4)(x.clone())
        return x + 1

    assert_like_warp(lambda: step)


def summed(x):
    return x + float(wp.utils.array_sum(wp.from_torch(x.flatten())))


def launched_by_another_name(x, run=wp.launch):
    run(scale, SHAPE, [wp.from_torch(x), 2.0, out := wp.zeros(SHAPE, dtype=float)])
    return wp.to_torch(out)


@pytest.mark.parametrize(("step", "words"), [(summed, "native code"), (launched_by_another_name, "another name")])
def test_what_goes_round_the_translation_is_refused(step, words):
    assert words in refusals(step, shape=SHAPE, ticks=1)[0].message
