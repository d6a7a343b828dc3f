"""What the hooks make of ordinary code. They need no torch, so each case is a short process."""

import contextlib
import importlib.util
import json
import ntpath
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from leapp_build.engine.inputs import observer
from leapp_build.engine.inputs.fingerprints import Fingerprints
from leapp_build.engine.inputs.fingerprints import Project as Layout
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store import digests
from tests.support import CHECKOUT, Project, wait_until

OBSERVE = """
import glob, json, os, pathlib, pickle, shutil, sqlite3, sys
from leapp_build.engine.inputs import fingerprints, hooks, installed, observer, questions, syscalls
system_calls = syscalls.watch()
installed.search_path()
project = fingerprints.Project(pathlib.Path.cwd(), ("../lib",), ("build",))
sys.path[:0] = project.import_folders()
watcher = observer.Observer(project)
(watching := hooks.Hooks(watcher, system_calls)).install()
import case
watching.stop()
seen = watcher.finish([])
files = [questions.Question("file", each) for each in seen.unhashed]
print(json.dumps([*seen.answers.items(), *((each, watcher.fingerprints.ask(each)) for each in files)]))
"""
HEAD = """
import ctypes, glob, linecache, os, pathlib, pickle, shutil, sqlite3, subprocess, sys, tempfile
here, libc = pathlib.Path(__file__).resolve().parent, ctypes.CDLL(None)
"""
FILES = {"../lib/far.py": "", "../data/gain": "2", "runs/a": "", "runs/b": "", "build/robot/SHA256SUMS": ""}
IN_SCRATCH = "t = (folder := tempfile.TemporaryDirectory()).name; "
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
    "linecache": ("linecache.getline('runs/a', 1)", "runs/a"),
    "linecache of a missing file": ("linecache.getline('gain.txt', 1)", "gain.txt"),
    "touched and then read": ("open('gain.txt', 'a').close(); open('gain.txt').read()", "gain.txt"),
    "dir_fd open": ("os.open('a', os.O_RDONLY, dir_fd=os.open('runs', os.O_RDONLY))", "runs/a"),
    "dir_fd look": ("os.access('c', os.F_OK, dir_fd=os.open('runs', os.O_RDONLY))", "runs/c"),
    "listing by descriptor": ("os.listdir(os.open('runs', os.O_RDONLY))", "runs/c"),
    "link in a scratch folder": (IN_SCRATCH + "os.symlink(here / 'runs/a', t + '/x'); open(t + '/x')", "runs/a"),
    "folder link in a scratch folder": (IN_SCRATCH + "os.symlink(here, t + '/x'); open(t + '/x/runs/a')", "runs/a"),
    "hard link in a scratch folder": (IN_SCRATCH + "os.link('runs/a', t + '/x'); open(t + '/x')", "runs/a"),
    "link in a scratch file's place": (
        "open('x', 'w'); os.remove('x'); os.symlink('runs/a', 'x'); open('x')",
        "runs/a",
    ),
}
# What only the system sees.
NATIVE_CASES = {
    "C": ("libc.fopen(b'runs/a', b'r')", "runs/a"),
    "C, in vain": ("libc.fopen(b'runs/c', b'r')", "runs/c"),
    "C, beside the project": ("libc.fopen(b'../data/gain', b'r')", "../data/gain"),
    "C, for update": ("libc.fopen(b'runs/a', b'r+')", "runs/a"),
    "C, in a folder": ("libc.openat(os.open('runs', os.O_RDONLY), b'a', 0)", "runs/a"),
    "C, listing": ("libc.opendir(b'runs')", "runs/c"),
    "C, in a thread": (
        "import threading as T; (t := T.Thread(target=libc.open, args=(b'x', 0))).start(); t.join()",
        "x",
    ),
    "subprocess": ("os.system('cd runs; cat a')", "runs/a"),
    "subprocess with scratch": (
        "os.system('d=$(mktemp -d); cp runs/a $d/x; mv $d/x $d/y; cat $d/*; rm -r $d')",
        "runs/a",
    ),
    "subprocess with a link": ("os.system('d=$(mktemp -d); ln -s $PWD/runs/a $d/x; cat $d/x; rm -r $d')", "runs/a"),
    "another Python": ("subprocess.run([sys.executable, '-S', '-c', 'import far'], cwd='../lib')", "../lib/far.py"),
    "fork": ("os.waitpid(pid, 0) if (pid := os.fork()) else os._exit(len(open('runs/a').read()))", "runs/a"),
}


def observe(project, code, script=OBSERVE, **variables):
    project.write("case.py", HEAD + code)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(project.root), str(CHECKOUT)]),
        **variables,
    }
    answers = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=project.root, env=env))
    return {Question.from_json(question): answer for question, answer in answers}


def changed(project, answers):
    fingerprints = Fingerprints(Layout(project.root, ("../lib",), ("build",)))
    return [question for question, answer in answers.items() if fingerprints.ask(question) != answer]


@pytest.fixture(scope="module")
def system_calls():
    code = "from leapp_build.engine.inputs import syscalls; raise SystemExit(syscalls.watch() is None)"
    if subprocess.run([sys.executable, "-c", code]).returncode:
        pytest.skip("this system does not show a process's system calls")


@pytest.mark.parametrize("case", CASES)
def test_the_hooks_alone_see_what_python_reads(tmp_path, case):
    assert_fresh_until_it_changes(tmp_path, *CASES[case], LEAPP_WATCH_SYSCALLS="0")


@pytest.mark.parametrize("case", NATIVE_CASES)
def test_the_system_shows_what_compiled_code_and_subprocesses_read(tmp_path, case, system_calls):
    assert_fresh_until_it_changes(tmp_path, *NATIVE_CASES[case])


def test_the_system_adds_nothing_to_what_the_hooks_have_judged(tmp_path, system_calls):
    code = "\n".join(code for code, _ in CASES.values()) + "\nos.system('true'); import decimal, ssl, zoneinfo"
    seen = []
    for switch in "10":
        project = Project(tmp_path / "workspace/project", FILES | {"gain.db": ""})
        seen.append(observe(project, code, "import fcntl\n" + OBSERVE, LEAPP_WATCH_SYSCALLS=switch))
        shutil.rmtree(tmp_path / "workspace")
    assert seen[0] == seen[1]


def assert_fresh_until_it_changes(tmp_path, code, file, **variables):
    """A copy of the workspace must be fresh too, and look at its own file."""
    project = Project(tmp_path / "first/project", FILES)
    sqlite3.connect(project.root / "gain.db").close()
    answers = observe(project, code, **variables)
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


def test_a_file_that_is_added_to_and_read_depends_on_what_it_held(tmp_path):
    project, code = Project(tmp_path), "open('count', 'a').write('.'); open('count').read()"
    assert changed(project, answers := observe(project, code)) == [Question("file", "count")]
    (tmp_path / "count").unlink()
    assert changed(project, answers) == []
    project.write("count", ".")
    assert changed(project, observe(project, code)) == [Question("file", "count")]
    assert changed(project, observe(project, "open('count', 'a').write('.')")) == []


@pytest.mark.parametrize("switch", "01")
@pytest.mark.parametrize("writer_is_open", [True, False])
def test_a_commit_that_is_still_in_sqlites_log_is_a_change(tmp_path, writer_is_open, switch):
    project, writer = Project(tmp_path), sqlite3.connect(tmp_path / "gain.db")
    writer.executescript("pragma journal_mode=wal; create table t(gain); insert into t values (2)")
    if not writer_is_open:
        writer.close()
    code = "assert sqlite3.connect('gain.db').execute('select * from t').fetchall() == [(2,)]"
    answers = observe(project, code, LEAPP_WATCH_SYSCALLS=switch)
    assert changed(project, answers) == []
    with contextlib.closing(writer), contextlib.closing(sqlite3.connect(tmp_path / "gain.db")) as other:
        other.executescript("update t set gain = 3")
        assert changed(project, answers) == [Question("journal", "gain.db-wal")]


@pytest.mark.parametrize(
    "code", ["os.chdir('latest'); open('gain')", "os.open('gain', 0, dir_fd=os.open('latest', 0))", "SHELL"]
)
def test_a_link_to_a_folder_that_is_entered_counts(tmp_path, code, request):
    if code == "SHELL":
        request.getfixturevalue("system_calls")
        code = "os.system('cd latest; wc gain > /dev/null')"
    project = Project(tmp_path, {"old/gain": "2", "new/gain": "3"})
    (tmp_path / "latest").symlink_to("old")
    assert changed(project, answers := observe(project, code)) == []
    (tmp_path / "latest").unlink()
    (tmp_path / "latest").symlink_to("new")
    assert changed(project, answers) == [Question("link", "latest")]


def test_an_error_of_the_observer_spares_the_job_and_its_result_is_never_reused(tmp_path):
    project = Project(tmp_path, {"gain": "2"})
    code = "import __main__; __main__.watcher.read = lambda *_: int('?'); assert open('gain').read() == '2'"
    (question,) = changed(project, observe(project, code))
    assert question.kind == "unseen" and "ValueError" in question.subject


def test_arguments_that_are_no_paths_are_no_error_of_the_observer(tmp_path):
    code = """
for call in (open, os.stat, os.listdir, os.readlink, os.remove, sqlite3.connect, os.environ.get):
    for odd in (1.5, 'a\\0b', None, 999):
        try: call(odd)
        except (TypeError, ValueError, OSError): pass
os.stat(0); open(os.dup(0)).close(); libc.open(None, 0); libc.open(8, 0); libc.openat(999, b'a', 0)
"""
    project = Project(tmp_path)
    assert changed(project, observe(project, code)) == []


def test_a_daemon_that_outlives_the_job_can_still_open_files(tmp_path, system_calls):
    project = Project(tmp_path, {"gain": "2"})
    os.mkfifo(tmp_path / "go")
    code = "subprocess.Popen('read _ < go; cp gain copy', shell=True, stdout=subprocess.DEVNULL)"
    project.write("case.py", HEAD + code)
    subprocess.run([sys.executable, "-c", OBSERVE], cwd=tmp_path, stdout=subprocess.DEVNULL, check=True, timeout=60)
    (tmp_path / "go").write_text("\n")
    wait_until(lambda: (tmp_path / "copy").exists() and (tmp_path / "copy").read_text() == "2", 30)


@pytest.mark.parametrize("load", ["MjModel.from_xml_path('scene.xml')", "MjSpec.from_file('scene.xml').compile()"])
def test_the_includes_and_assets_of_a_mujoco_scene_count(tmp_path, load, system_calls, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    if not importlib.util.find_spec("mujoco"):
        pytest.skip("MuJoCo is not installed")
    files = {
        "scene.xml": "<mujoco><include file='robot.xml'/></mujoco>",
        "robot.xml": "<mujoco><asset><mesh file='foot.obj'/></asset></mujoco>",
        "foot.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n",
    }
    answers = observe(project := Project(tmp_path, files), f"import mujoco; mujoco.{load}")
    assert changed(project, answers) == []
    for name in files:
        project.write(name, "")
    assert {question.subject for question in changed(project, answers)} == set(files)


def test_a_scene_is_never_reused_where_its_files_cannot_be_seen(tmp_path):
    scene = "class MjSpec:\n    @staticmethod\n    def from_file(path): pass\n"
    project = Project(tmp_path, {"mujoco.py": scene, "scene.xml": ""})
    code = "import mujoco; mujoco.MjSpec.from_file('scene.xml')"
    (question,) = changed(project, observe(project, code, LEAPP_WATCH_SYSCALLS="0"))
    assert "`deps`" in question.subject
    with_deps = OBSERVE.replace("system_calls))", "system_calls, has_deps=True))")
    assert changed(project, observe(project, code, with_deps, LEAPP_WATCH_SYSCALLS="0")) == []


def test_as_on_windows_a_compiled_exists_is_seen(tmp_path):
    compiled = "import functools, os, posix; os.path.exists = functools.partial(posix.access, mode=os.F_OK)\n"
    answers = observe(project := Project(tmp_path), "os.path.exists('gain')", compiled + OBSERVE)
    project.write("gain", "")
    assert changed(project, answers) == [Question("kind", "gain")]


def test_as_on_windows_the_store_is_no_input(tmp_path, monkeypatch):
    monkeypatch.setattr(observer, "absolute", ntpath.normpath)
    watcher = observer.Observer(Layout(tmp_path))
    assert watcher.spell("C:/robot/.leapp/tmp/1/in/0.samples.safetensors") is None
    assert watcher.spell("C:/robot/gain.txt") is not None


def test_as_on_windows_without_a_change_time_no_digest_is_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "HAS_CHANGE_TIME", False)
    memory, file = digests.FileDigests(tmp_path / "memory"), tmp_path / "model.pt"
    found = []
    for content in (b"a", b"b"):
        file.write_bytes(content * 100_000)
        os.utime(file, (1, 1))
        found.append(memory.of(file))
    assert found[0] != found[1]
