import os
import signal
import threading
import time

import pytest

from leapp_build.engine.inputs import changes
from leapp_build.engine.inputs.fingerprints import Fingerprints
from leapp_build.engine.inputs.fingerprints import Project as Layout
from leapp_build.engine.inputs.questions import Question
from tests.support import Project, save_checkpoint, wait_until


def test_watch_follows_code_checkpoints_and_the_manifest_through_failures(built, original, tmp_path):
    log = tmp_path / "log"

    def after(edit):
        idle = log.read_text().count("Watching")
        edit()
        wait_until(lambda: log.read_text().count("Watching") > idle)
        return log.read_text().split("Watching")[idle]

    def write_in_halves():
        save_checkpoint(tmp_path / "new", 1)
        content = (tmp_path / "new").read_bytes()
        with (built.root / "policy.safetensors").open("wb", buffering=0) as file:
            file.write(content[:100])
            time.sleep(1)
            file.write(content[100:])

    with log.open("w") as file, built.start("watch", stderr=file) as process:
        try:
            wait_until(lambda: "Watching" in log.read_text())
            assert "no_such_name" in after(lambda: built.edit("drive.py", "0.25", "no_such_name"))
            after(lambda: built.edit("drive.py", "no_such_name", "0.75"))
            assert built.tick()["drive/torque"] == pytest.approx(3 * original.tick()["drive/torque"])
            assert "leapp.yaml:" in after(lambda: built.edit("leapp.yaml", "version", "versoin"))
            after(lambda: built.edit("leapp.yaml", "versoin", "version"))
            output = after(write_in_halves)
            assert "Refit" in output and "error" not in output
            matrix = "  robot:\n    matrix: {run: 'logs/*/*.pt'}\n"
            assert "matches no file" in after(lambda: built.edit("leapp.yaml", "  robot:\n", matrix))
            assert "error" not in after(lambda: built.write("logs/first/model.pt", ""))
        finally:
            process.send_signal(signal.SIGTERM)
    assert built.build().work == {}


class Watcher:
    """The watch's loop around a build that lists `logs/`, reads `gain`, and takes no time."""

    def __init__(self, root, pattern=None):
        self.project = Project(root, {"leapp.yaml": "", "gain": "2", "logs/run/model_1.pt": ""})
        self.changes = changes.Changes(Layout(root), root / "leapp.yaml")
        if pattern:
            self.changes.follow(pattern)
        asked = [Question("file", "gain"), *([] if pattern else [Question("list", "logs/run")])]
        self.answers = [(each, Fingerprints(Layout(root)).ask(each)) for each in asked]
        self.inputs = [str(root / each.subject) for each in asked]
        self.idle, self.builds = threading.Event(), threading.Event()

    def start(self):
        def wait():
            self.changes.wait(self.inputs, self.answers, self.idle.set)
            self.builds.set()

        threading.Thread(target=wait, daemon=True).start()
        wait_until(lambda: self.idle.is_set() or self.builds.is_set())
        return self


PATTERNS = pytest.mark.parametrize("pattern", [None, "logs/*/model_*.pt"])


@PATTERNS
def test_an_open_log_beside_the_checkpoints_neither_starts_a_build_nor_holds_one_up(tmp_path, pattern, monkeypatch):
    monkeypatch.setattr(changes, "_REST_SECONDS", 1000)
    monkeypatch.setattr(changes, "_LONGEST_WRITE_SECONDS", 1000)
    (tmp_path / "logs/run").mkdir(parents=True)
    with (tmp_path / "logs/run/events").open("wb", buffering=0) as log:
        watcher = Watcher(tmp_path, pattern).start()
        log.write(b"step 1")
        assert not watcher.builds.wait(0.5)
        watcher.project.write("logs/run/model_2.pt", "")
        wait_until(lambda: log.write(b".") and watcher.builds.is_set(), 30)


def test_a_new_log_that_is_never_closed_only_delays_a_build(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_REST_SECONDS", 0.2)
    watcher = Watcher(tmp_path).start()
    with (tmp_path / "logs/run/events").open("wb", buffering=0) as log:
        wait_until(lambda: log.write(b".") and watcher.builds.is_set(), 20)


def test_the_first_checkpoint_of_a_new_run_starts_a_build(tmp_path):
    watcher = Watcher(tmp_path, "logs/*/model_*.pt").start()
    (tmp_path / "logs/next").mkdir()
    assert not watcher.builds.wait(0.5)
    watcher.project.write("logs/next/model_1.pt", "")
    assert watcher.builds.wait(30)


def move_older_file_in(project):
    project.write("older", "3")
    os.utime(project.root / "older", (1, 1))
    os.replace(project.root / "older", project.root / "gain")


@PATTERNS
@pytest.mark.parametrize(
    "edit",
    [
        lambda project: project.write("logs/run/model_2.pt", ""),
        lambda project: (project.root / "gain").unlink(),
        lambda project: project.write("leapp.yaml", "version: 1"),
        move_older_file_in,
    ],
)
def test_a_change_during_a_build_starts_the_next(tmp_path, pattern, edit):
    edit((watcher := Watcher(tmp_path, pattern)).project)
    assert watcher.start().builds.is_set()
