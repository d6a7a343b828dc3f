"""`select` on a training run."""

import signal
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from tests.gates.models import save_gain
from tests.support import Project, wait_until

FILES = {
    "leapp.yaml": """\
        version: 1
        pipelines:
          walk:
            matrix: {checkpoint: logs/model_*.onnx}
            checks:
              rollout:
                entry: gate:rollout
                args: {seconds: 2}
                expect: {distance: {min: 4}, upright: true}
            select: {max: rollout.distance}
            nodes:
              policy:
                backend: none
                backend_params: {model_path: "${checkpoint}"}
                inputs: {x: {shape: [3]}}
                outputs: [y]
        """,
    "gate.py": """\
        import os
        from pathlib import Path

        import numpy as np

        from leapp_build import InferenceManager

        def rollout(spec, seconds):
            os.system("echo >> ../runs")
            speed = InferenceManager(spec).run_policy({"policy/x": np.ones(3, "float32")})["policy/y"][0]
            distance = seconds * speed * float(Path("slope.txt").read_text())
            return {"distance": distance, "upright": speed < 9, "path": np.zeros((4, 4, 3), "uint8")}
        """,
    "slope.txt": "1",
}
GAINS = {0: 0, 100: 3, 200: 2.5, 300: 10, 400: float("nan")}


def runs(project):
    """How many checks have run since the last call."""
    log = project.root.parent / "runs"
    count = len(log.read_text()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return count


def task(build, stage, pipeline):
    return next(each for each in build.json["tasks"] if (each["stage"], each["pipeline"]) == (stage, pipeline))


def gain(project, name="walk"):
    return project.tick(name)["policy/y"][0]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", FILES)
    for step, value in GAINS.items():
        save_gain(project.root / "logs" / f"model_{step}.onnx", value)
    return project


def test_a_training_run(project, tmp_path):
    project.write("logs/model_500.onnx", "half a file")
    first = project.build("--cache", "../cache")
    assert runs(project) == 5
    assert gain(project) == 3
    assert {path.parent.name for path in project.root.glob("build/*/*.yaml")} == {
        *("walk", "walk-model_100", "walk-model_200")
    }
    assert project.is_whole("walk")
    selected = task(first, "select", "walk")
    assert selected["winner"] == "walk-model_100"
    assert [(row["pipeline"][11:], row["value"]) for row in selected["ranking"]] == [
        *(("100", 6), ("200", 5), ("300", 20), ("0", 0), ("400", None), ("500", None))
    ]
    assert first.json["errors"] == []
    assert any("`walk-model_0` is not published: `rollout.distance` is 0" in each for each in first.json["warnings"])
    check = task(first, "check", "walk-model_300")
    assert (check["status"], check["metrics"]) == ("failed", {"distance": 20, "upright": False})
    assert Path(check["pictures"]["path"]).read_bytes().startswith(b"\x89PNG")
    assert "distance: 6  (at least 4)" in first.stderr
    assert "report-pictures/walk-model_100/rollout/path.png" in first.stderr
    page = (project.root / "build/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png;base64,") == 5
    assert page.count('<circle class="score') == 4
    assert "| 1 | walk-model_100 | 6 | **selected** |" in (project.root / "build/report.md").read_text(encoding="utf-8")
    junit = ET.parse(project.root / "build/junit.xml").getroot()
    assert junit.get("failures") == "0"
    assert junit.find(".//*[@name='check walk-model_100/rollout']/properties/*[@name='distance']").get("value") == "6.0"

    (project.root / "logs/model_500.onnx").unlink()
    (project.root / "logs/model_400.onnx").unlink()
    assert "Up to date" in project.build().stderr
    clone = project.clone(tmp_path / "clone")
    assert not clone.build("--cache", "../cache").having("ran") - {"publish walk-model_100", "publish walk-model_200"}
    assert clone.bundle("walk") == project.bundle("walk")
    assert runs(project) == 0

    project.edit("gate.py", "speed < 9", "speed < 8")
    assert project.build().having("ran", "refit", "restored") == {"check rollout"}
    assert runs(project) == 4

    project.edit("leapp.yaml", "{max: rollout", "{min: rollout")
    project.build()
    assert (gain(project), runs(project)) == (2.5, 0)

    project.edit("leapp.yaml", "min: 4", "min: 100")
    before = project.bundle("walk")
    assert "no combination of `walk` passed" in project.build(status=1).json["errors"][0]
    assert (project.bundle("walk"), runs(project)) == (before, 0)

    project.leapp("clean")
    assert not (project.root / "build").exists()


def test_watch_scores_each_checkpoint_of_a_running_training_once(project, tmp_path):
    log = tmp_path / "log"
    with (
        log.open("w") as file,
        (project.root / "logs/events.log").open("w") as events,
        project.start("watch", stderr=file) as process,
    ):
        try:
            wait_until(lambda: "Watching" in log.read_text())
            assert (gain(project), runs(project)) == (3, 5)
            for step, value, best in [(500, 4, 4), (600, 3.5, 4)]:
                print(step, file=events, flush=True)
                idle = log.read_text().count("Watching")
                save_gain(project.root / f"logs/model_{step}.onnx", value)
                wait_until(lambda idle=idle: log.read_text().count("Watching") > idle)
                assert (gain(project), runs(project)) == (best, 1)
        finally:
            process.send_signal(signal.SIGTERM)


def test_a_lock_takes_new_checkpoints_of_the_same_interface(project):
    for step in (0, 200, 300, 400):
        (project.root / f"logs/model_{step}.onnx").unlink()
    assert project.leapp("lock").returncode == 0
    save_gain(project.root / "logs/model_900.onnx", 4)
    project.build("--locked")
    assert gain(project) == 4

    project.edit("leapp.yaml", "outputs: [y]", "outputs: {y: {kind: kp}}")
    (project.root / "logs/model_100.onnx").unlink()
    refused = project.build("--locked", status=1)
    assert "the interface of `walk-model_900` is not that of `walk-model_100`" in refused.json["errors"][0]
