"""The wheel, installed apart from the checkout."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import Project

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_its_data_and_builds_a_new_project(wheel, tmp_path):
    data = [path for name in ("schemas", "templates") for path in (ROOT / name).rglob("*.*") if path.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"leapp_build/{path.relative_to(ROOT).as_posix()}" for path in data} <= set(archive.namelist())

    venv.create(prefix := tmp_path / "env", symlinks=os.name != "nt")
    scripts = prefix / ("Scripts" if os.name == "nt" else "bin")
    python, leapp = scripts / "python", scripts / "leapp"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # This lends the dependencies. The .pth files among them, such as an editable install's, are not read.
    lent = "\n".join(path for path in sys.path if path.endswith("-packages"))
    (next(prefix.rglob("site-packages")) / "lent.pth").write_text(lent, encoding="utf-8")

    project = Project(tmp_path / "my robot")
    left_out = ("PYTHONPATH", "LEAPP_CACHE", "GITHUB_STEP_SUMMARY")
    inside = {"cwd": project.root, "env": {name: value for name, value in os.environ.items() if name not in left_out}}
    assert run(python, "-c", "import leapp_build; print(leapp_build.__file__)", **inside).startswith(str(prefix))
    run(leapp, "init", "--github", **inside)
    run(leapp, "build", **inside)
    assert project.is_whole("example") and (project.root / "build" / "report.html").is_file()
    assert project.tick("example")["actuate/joint_targets"].shape == (1, 3)
