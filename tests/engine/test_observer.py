"""What the hooks make of ordinary code. They need no torch, so each case is a short process."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from leapp_build.engine.inputs.fingerprints import Fingerprints
from leapp_build.engine.inputs.fingerprints import Project as Layout
from leapp_build.engine.inputs.questions import Question
from tests.support import Project

OBSERVE = """
import glob, json, os, pathlib, pickle, shutil, sqlite3, sys
from leapp_build.engine.inputs import fingerprints, hooks, installed, observer, questions
installed.search_path()
project = fingerprints.Project(pathlib.Path.cwd(), ("../lib",), ("build",))
sys.path[:0] = project.import_folders()
watcher = observer.Observer(project)
(watching := hooks.Hooks(watcher)).install()
import case
watching.stop()
seen = watcher.finish([])
files = [questions.Question("file", each) for each in seen.unhashed]
print(json.dumps([*seen.answers.items(), *((each, watcher.fingerprints.ask(each)) for each in files)]))
"""
HEAD = "import glob, os, pathlib, pickle, shutil, sqlite3\nhere = pathlib.Path(__file__).resolve().parent\n"
FILES = {"../lib/far.py": "", "../data/gain": "2", "runs/a": "", "runs/b": "", "build/robot/SHA256SUMS": ""}
# The code, and the file whose writing must be noticed.
CASES = {
    "listing of a folder that it made": ("os.makedirs('new'); glob.glob('new/*')", "new/model.pt"),
    "look in a folder that it made": ("os.makedirs('new/sub'); os.path.exists('new/sub/best')", "new/sub/best"),
    "cache folder": ("if not os.path.isdir('new'): os.mkdir('new'); open('new/gain', 'w').close()", "new/gain"),
    "checkpoint beside the bundles": ("glob.glob('build/*.pt')", "build/model.pt"),
    "shadow in a project that is on the search path": ("import sched", "sched.py"),
    "python_path": ("import far", "../lib/far.py"),
    "file beside the project": ("(here.parent / 'data/gain').read_text()", "../data/gain"),
    "listing beside the project": ("os.listdir(here.parent / 'data')", "../data/more"),
    "database by URI": ("sqlite3.connect('file:gain.db?mode=ro', uri=True)", "gain.db"),
    "sizes, not times": ("[path.stat().st_size for path in pathlib.Path('runs').iterdir()]", "runs/a"),
    "literal glob": ("list(pathlib.Path('runs').glob('best'))", "runs/best"),
}


def observe(project, code):
    project.write("case.py", HEAD + code)
    env = os.environ | {"PYTHONPATH": str(project.root)}
    answers = json.loads(subprocess.check_output([sys.executable, "-c", OBSERVE], cwd=project.root, env=env))
    return {Question.from_json(question): answer for question, answer in answers}


def changed(project, answers):
    fingerprints = Fingerprints(Layout(project.root, ("../lib",), ("build",)))
    return [question for question, answer in answers.items() if fingerprints.ask(question) != answer]


@pytest.mark.parametrize("case", CASES)
def test_a_copy_of_the_workspace_is_fresh_until_its_own_file_changes(tmp_path, case):
    code, file = CASES[case]
    project = Project(tmp_path / "first/project", FILES)
    sqlite3.connect(project.root / "gain.db").close()
    answers = observe(project, code)
    copy = Project(shutil.copytree(tmp_path / "first", tmp_path / "second") / "project")
    shutil.rmtree(copy.root / "new", ignore_errors=True)
    os.utime(copy.root / "runs/a", (0, 4e9))
    assert changed(copy, answers) == []
    (tmp_path / "first").rename(tmp_path / "moved")
    assert changed(copy, answers) == []
    copy.write(file, "3")
    assert changed(copy, answers)


def test_of_a_copied_environment_the_machines_variables_count_only_by_name(tmp_path, monkeypatch):
    project = Project(tmp_path, {})
    for name in ("MAX_TOKENS", "HUB_TOKEN", "ARM_TIMEOUT"):
        monkeypatch.setenv(name, "2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = "os.environ['NEW'] = '1'; dict(os.environ)['MAX_TOKENS']; os.path.expandvars('$ARM_TIMEOUT')"
    answers = observe(project, code)
    assert {Question("env", "MAX_TOKENS"), Question("env", "ARM_TIMEOUT")} <= answers.keys()
    assert Question("env", "HUB_TOKEN") not in answers
    assert Question("variables") not in changed(project, answers)


def test_the_hooks_leave_code_working(tmp_path):
    code = """
entries = list(os.scandir('runs'))
assert [entry.name for entry in entries] == ['a', 'b'] and isinstance(entries[0], os.DirEntry)
assert pickle.loads(pickle.dumps(os.listdir)) is os.listdir
shutil.copytree('runs', 'copy')
shutil.rmtree('copy')
"""
    project = Project(tmp_path / "project", FILES)
    assert changed(project, observe(project, code)) == []
