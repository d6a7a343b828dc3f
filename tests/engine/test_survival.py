"""Crashes, signals, damage and bad input each leave a whole bundle, and the next build heals."""

import json
import resource
import shutil
import signal
import threading

import psutil
import pytest

from leapp_build.engine.workers.slots import Slots
from tests.support import is_alive, wait_until

FAILURES = {
    "exception": ("def helper():\n    raise ValueError('no gain')\nhelper()", ["ValueError", "no gain", "drive.py"]),
    "import": ("import no_such_module", ["no_such_module", "drive.py"]),
    "exit": ("import sys; sys.exit(0)", ["exit"]),
    "hard exit": ("import os; os._exit(0)", ["exited with status 0"]),
    "segfault": ("import ctypes; ctypes.string_at(0)", ["SIGSEGV"]),
    "out of memory": ("import os; os.kill(os.getpid(), 9)", ["SIGKILL", "memory"]),
}
BLOCKS = """\
    import os, time
    os.system("touch ../started")
    while os.system("test -e ../proceed"):
        time.sleep(0.05)
    def drive(action):
        return action * 0.5
    """


def test_each_way_for_user_code_to_fail_is_reported_by_node(built, original):
    nodes = {f"bad{index}": failure for index, failure in enumerate(FAILURES.values())}
    manifest = (built.root / "leapp.yaml").read_text()
    for name, (code, _) in nodes.items():
        built.write(f"{name}/drive.py", code)
        manifest += f"      {name}: {{entry: '{name}/drive.py:drive', inputs: {{x: {{shape: [1]}}}}, outputs: [y]}}\n"
    built.write("leapp.yaml", manifest)
    build = built.build("--keep-going", status=1)
    assert build.having("failed") == {f"trace {name}" for name in nodes}
    assert build.work["bundle robot"] == "skipped"
    assert all(word in build.stderr for name, (_, words) in nodes.items() for word in (name, *words))
    assert "leapp_build" not in build.stderr
    assert built.bundle() == original.bundle()
    assert "SIGSEGV" in (built.root / "build/report.html").read_text()


def test_a_missing_checkpoint_names_the_node_and_skips_what_needs_it(built, original):
    (built.root / "policy.safetensors").unlink()
    build = built.build(status=1)
    assert (build.work["trace policy"], build.work["trace drive"]) == ("failed", "skipped")
    assert "policy.safetensors" in build.stderr
    assert built.bundle() == original.bundle()


def test_a_bad_manifest_exits_2_with_its_place(built):
    built.edit("leapp.yaml", "backend: jit", "backnd: jit")
    assert "leapp.yaml:23:9" in built.build(status=2).stderr


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_leaves_the_old_bundle_and_no_worker(built, original, tmp_path, how):
    built.write("drive.py", BLOCKS)
    with built.start("build", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)) as process:
        wait_until((tmp_path / "started").exists)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert workers
    wait_until(lambda: not any(map(is_alive, workers)), seconds=20)
    assert built.bundle() == original.bundle()
    shutil.copy(original.root / "drive.py", built.root)
    assert built.build().work == {}


def test_a_second_build_waits_and_says_so(built, tmp_path):
    built.write("drive.py", BLOCKS)
    with built.start("build") as first:
        wait_until((tmp_path / "started").exists)
        with built.start("build") as second:
            try:
                assert "waiting for another build" in second.stderr.readline()
            finally:
                (tmp_path / "proceed").touch()
            assert (first.wait(), second.wait()) == (0, 0)
            assert "Up to date" in second.stderr.read()


def test_a_full_disk_leaves_the_old_bundle(built, original):
    built.edit("leapp.yaml", "ankle", "foot")
    build = built.build(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    assert "Traceback" not in build.stderr
    assert built.bundle() == original.bundle()
    assert built.build().work == {"bundle robot": "ran"}
    assert built.is_whole()


@pytest.mark.parametrize(
    "pattern", ["build/robot/*.onnx", "build/robot/SHA256SUMS", "build/robot/*", ".leapp/v2/history", "build/report.*"]
)
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"\xff{")])
def test_damaged_outputs_and_history_are_restored(built, original, pattern, damage):
    for path in built.root.glob(pattern):
        damage(path)
    assert built.build().having("ran") == set()
    assert built.bundle() == original.bundle()
    assert "robot" in (built.root / "build/report.md").read_text()


def test_a_damaged_object_is_made_again(built, original):
    digest = built.bundle()["drive.pt"]
    (built.root / ".leapp/v2/objects" / digest[:2] / digest).write_bytes(b"damaged")
    (built.root / "build/robot/drive.pt").unlink()
    assert "export drive" in built.build().having("ran", "refit")
    assert built.bundle() == original.bundle()


def test_publishing_that_stopped_between_its_renames_is_mended(built, original):
    (built.root / "build/robot/notes.txt").write_text("mine")
    (built.root / "build/robot").rename(built.root / "build/.robot.leapp-previous")
    shutil.copytree(original.root / "build/robot", built.root / "build/.robot.leapp-staging")
    built.build()
    assert built.bundle().keys() == {*original.bundle(), "notes.txt"}
    assert not list(built.root.glob("build/.*"))


def test_a_renamed_nodes_files_leave_and_the_users_stay(built):
    built.edit("leapp.yaml", "version: 1", "version: 1\noutput: .")
    for name in ("robot/notes.txt", "robot/deep/er.txt", "report.md"):
        built.write(name, "mine")
    assert "report.md" in built.build().json["warnings"][0]
    built.edit("leapp.yaml", "      drive:", "      motor:")
    built.build()
    assert {"motor.pt", "notes.txt", "deep/er.txt"} <= built.bundle(output=".").keys()
    assert "drive.pt" not in built.bundle(output=".")
    assert built.leapp("clean").returncode == 0
    assert built.bundle(output=".").keys() == {"notes.txt", "deep/er.txt"}
    assert (built.root / "report.md").read_text() == "mine"


def test_a_users_file_in_the_bundles_way_is_never_overwritten(built):
    built.edit("leapp.yaml", "version: 1", "version: 1\noutput: .")
    built.write("robot/robot.yaml", "mass: 35")
    assert "did not write" in built.build(status=1).stderr
    built.leapp("clean")
    assert (built.root / "robot/robot.yaml").read_text() == "mass: 35"


def test_clean_keeps_the_store_unless_told(built, original):
    built.leapp("clean")
    assert not (built.root / "build").exists()
    assert built.build().work == {"bundle robot": "restored"}
    assert built.bundle() == original.bundle()
    built.leapp("clean", "--all")
    assert not (built.root / ".leapp").exists()


def test_prune_keeps_to_its_limit_and_prefers_the_last_build(built):
    def stored(*arguments):
        return json.loads(built.leapp("cache", *arguments, "--json").stdout)["bytes"]

    built.edit("leapp.yaml", "ankle", "foot")
    built.build()
    everything = stored("info")
    assert 0 < stored("prune", "--max-size", everything - 1) < everything
    assert built.build().work == {}
    assert stored("prune", "--max-size", "1kB") <= 1000


def test_a_job_waits_while_memory_would_run_short():
    slots, order = Slots(4, free=lambda: 100), []

    def second():
        with slots.claim(60):
            order.append("second")

    with slots.claim(60):
        (thread := threading.Thread(target=second)).start()
        with slots.claim(10):
            thread.join(0.2)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
