"""`codegen` in leapp.yaml, on the project of the how-to page, and that code on other processors."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from leapp_build import InferenceManager
from tests.codegen.compiling import SANITIZERS, STRICT, WARNINGS, needs, run
from tests.docs.pages import blocks, example
from tests.engine.conftest import once  # noqa: F401
from tests.support import Project

PAGE = "docs/how-to/use-a-policy-from-cpp.md"
RUNTIME = Path(sys.prefix) / "onnxruntime"
PASSED = b"The self-test passed."
OTHERS = """\
  slow:
    codegen: c
    nodes:
      plan:
        entry: other:plan
        every: 3
        inputs: {x: {shape: [4]}}
        state: {count: {shape: [], dtype: int64}}
        outputs: [y, count]
  spectral:
    codegen: c
    nodes:
      listen: {entry: other:listen, inputs: {x: {shape: [1, 4, 9]}}, outputs: [y]}
"""
OTHER_CODE = """\
import torch

def plan(x, count):
    y = torch.cond(x.sum() > 0, lambda x: x.tanh(), lambda x: x * 2, (x,))
    return y + 0.1 * torch.randn(4) + count % 3, count + 1

def listen(x):
    return torch.nn.functional.fold(x * 2, (4, 4), 2)
"""
CORTEX_M4_START = """
extern void _start(void);
static void reset(void)
{
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* Turns the floating-point unit on. */
    _start();
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20010000, reset};
"""

pytestmark = needs("cc")


def new_checkpoint(project, seed):
    torch.manual_seed(seed)
    policy = runpy.run_path(project.root / "gait.py")["Policy"]()
    torch.save(policy.state_dict(), project.root / "policy.pt")
    return policy


@pytest.fixture(scope="module")
def project(once):  # noqa: F811
    def fill(folder):
        files = {block.title: block.text for block in blocks(PAGE) if block.title}
        project = Project(folder, files | {"leapp.yaml": files["leapp.yaml"] + OTHERS, "other.py": OTHER_CODE})
        new_checkpoint(project, 0)
        project.write("stderr.txt", project.build("--keep-going", status=1).stderr)

    return Project(once("codegen", fill))


@pytest.fixture
def sources(project):
    return [project.root / "build/walk/c" / name for name in ("walk.c", "example.c")]


@needs("cmake", "c++", "make")
def test_the_control_loop_of_the_page_moves_the_joints_as_the_python_does(project, tmp_path):
    robot = project.copy(tmp_path / "robot", ".leapp")
    printed = run("sh", "-ec", example(PAGE, "sh", "cmake"), cwd=robot.root).decode()
    got = dict(line.split() for line in printed.splitlines()[-7:])

    policy, position, state = new_checkpoint(robot, 0), torch.zeros(6), [torch.zeros(1, 1, 64)] * 2
    for _ in range(10):
        position, *state = policy(position, torch.zeros(6), *state)
    ours = [float(got[f"{side}_{joint}"]) for side in ("left", "right") for joint in ("hip", "knee", "ankle")]
    np.testing.assert_allclose(ours, position.detach(), atol=1e-5)


def test_the_code_is_checksummed_and_names_the_users_modules_and_lines(project, sources):
    code = sources[0].read_text()
    assert project.is_whole("walk") and {"c/walk.h", "cpp/walk.hpp"} <= project.bundle("walk").keys()
    assert "run_policy_memory(" in code and "gait.py:13: obs = torch.cat([joint_pos - STANDING" in code
    assert project.bundle("walk")["walk.yaml"] in sources[0].with_suffix(".h").read_text()
    assert not any(str(project.root) in path.read_text() for path in project.root.glob("build/walk/c*/*"))


def test_an_operator_that_c_lacks_is_refused_with_its_line(project):
    stderr = (project.root / "stderr.txt").read_text()
    assert "`listen` cannot become C, because of its `Col2Im` operator" in stderr
    assert "other.py:8" in stderr and "codegen: cpp" in stderr and not (project.root / "build/spectral").exists()


def test_it_is_cached_and_a_new_checkpoint_without_a_compiler_keeps_the_old_bundle(project, tmp_path):
    robot = project.copy(tmp_path / "robot")
    robot.env["CC"] = "no-such-compiler"
    assert robot.build("walk").work == {}
    new_checkpoint(robot, 1)
    assert "install gcc" in robot.build("walk", status=1).stderr and robot.bundle("walk") == project.bundle("walk")
    del robot.env["CC"]
    assert robot.build("walk").work == {"codegen walk": "ran"}
    assert robot.bundle("walk")["c/walk.c"] != project.bundle("walk")["c/walk.c"] and robot.is_whole("walk")


def test_rates_branches_noise_and_integers_run_as_in_onnx_runtime(project, tmp_path):
    folder, random = project.root / "build/slow", np.random.default_rng(0)
    ours, theirs = (InferenceManager(folder, engine=engine, seed=1) for engine in ("c", None))
    for _ in range(40):
        inputs = {"plan/x": random.standard_normal(4, "float32")}
        np.testing.assert_allclose(ours(inputs)["plan/y"], theirs(inputs)["plan/y"], atol=1e-6)
    run("cc", *STRICT, *SANITIZERS, *folder.glob("c/*.c"), "-lm", "-o", tmp_path / "example")
    assert PASSED in run(tmp_path / "example")


@needs("cmake", "c++", "make")
@pytest.mark.skipif(not RUNTIME.exists(), reason="needs ONNX Runtime for C++, from tools/onnxruntime-sdk.sh")
def test_the_cpp_example_passes_its_selftest_and_refuses_a_changed_model(project, tmp_path):
    robot, out = project.copy(tmp_path / "my robot", ".leapp"), tmp_path / "out"
    options = (f"-DONNXRUNTIME_ROOT={RUNTIME}", f"-DCMAKE_CXX_FLAGS={' '.join(WARNINGS)}", "-DCMAKE_BUILD_TYPE=Debug")
    run("cmake", "-S", robot.root / "build/walk/cpp", "-B", out, *options)
    run("cmake", "--build", out)
    program = ("sh", "-c", '"$0" "$@" 2>&1', out / "walk_cpp_example")
    assert PASSED in run(*program)
    assert b"NoSuchProvider" in run(*program, robot.root / "build/walk", "NoSuchProvider", status=1)
    with (robot.root / "build/walk/policy.onnx").open("ab") as file:
        file.write(b"\0")
    assert b"policy.onnx fails its checksum" in run(*program, status=1)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_the_selftest_passes_on_aarch64(sources, tmp_path):
    run("aarch64-linux-gnu-gcc", *STRICT, "-O3", "-static", *sources, "-lm", "-o", tmp_path / "example")
    assert PASSED in run("qemu-aarch64", tmp_path / "example")


@needs("arm-none-eabi-gcc", "qemu-system-arm")
def test_the_selftest_passes_on_a_cortex_m4(sources, tmp_path):
    (tmp_path / "start.c").write_text(CORTEX_M4_START)
    processor = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
    link = ("--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", tmp_path / "example")
    run("arm-none-eabi-gcc", *STRICT, "-Wdouble-promotion", "-O2", *processor, *sources, tmp_path / "start.c", *link)
    board = ("-M", "mps2-an386", "-semihosting", "-display", "none", "-monitor", "none", "-serial", "none")
    assert PASSED in run("qemu-system-arm", *board, "-kernel", tmp_path / "example")
