"""Checks that pass, and every way to fail one."""

import sys
import xml.etree.ElementTree as ET

import psutil
import pytest

from leapp_build.errors import ManifestError
from leapp_build.manifest.load import load_manifest
from tests.gates.models import save_gain
from tests.support import Project, is_alive

NODES = (
    "nodes: {policy: {backend: none, backend_params: {model_path: m.onnx}, inputs: {x: {shape: [3]}}, outputs: [y]}}"
)
GATE = """\
    import ctypes
    import os
    import subprocess
    from pathlib import Path

    def raises(spec):
        assert False, "it fell"

    def crashes(spec):
        ctypes.string_at(0)

    def exits(spec):
        os._exit(0)

    def hangs(spec):
        Path("../child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        ctypes.PyDLL(None).sleep(600)

    def returns(spec, value):
        return value

    def overwrites(spec):
        Path(spec).write_text("spoilt")
        return {"nan": float("nan")}
    """
FAILURES = {
    "raises": ("entry: gate:raises", "gate.py:7: the check `raises` raised AssertionError: it fell"),
    "crashes": ("entry: gate:crashes", "in the check `crashes`, the worker process was killed by SIGSEGV"),
    "exits": ("entry: gate:exits", "in the check `exits`, the worker process exited"),
    "hangs": (
        "entry: gate:hangs, timeout: 2",
        "in the check `hangs`, the worker process was ended at its timeout of 2 s",
    ),
    "bare": ("entry: gate:returns, args: [false]", "the check `bare` returned bool, not a mapping"),
    "list": ("entry: gate:returns, args: [{a: [1, 2]}]", "`a`, which the check `list` returned, is no metric"),
    "misspelt": ("entry: gate:returns, args: [{speed: 1}], expect: {sped: {min: 0}}", "did you mean `speed`?"),
    "nan": ("entry: gate:overwrites, expect: {nan: {max: 1}}", "`nan.nan` is NaN, and should be at most 1"),
    "near": ("entry: gate:returns, args: [{a: {b: 3.9999999}}], expect: {a.b: {min: 4}}", "`near.a.b` is 3.9999999,"),
    "status": ("command: [sh, -c, 'echo fell; exit 3']", "the command of the check `status` exited with status 3"),
    "absent": ("command: [./sim]", "the check `absent` cannot run `./sim`"),
    "garbled": ("command: [echo, \"{'a': 1}\"]", "the last line that the check `garbled` printed is not JSON"),
}


def manifest(checks):
    lines = [f"      {name}: {{{keys}}}" for name, keys in checks.items()]
    return "\n".join(["version: 1", "pipelines:", "  walk:", f"    {NODES}", "    checks:", *lines, ""])


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_failed_check_leaves_the_previous_bundle(tmp_path):
    sim = 'echo starting; test -f "$1" && cat score.json; echo'
    keys = 'command: [sh, sim.sh, "{spec}"], deps: [score.json], expect: {score: {min: 1, max: 2}}'
    files = {"leapp.yaml": manifest({"sim": keys}), "gate.py": GATE, "sim.sh": sim, "score.json": '{"score": 1}'}
    project = Project(tmp_path / "project", files)
    save_gain(project.root / "m.onnx", 2)
    assert project.build().json["tasks"][-2]["metrics"] == {"score": 1}
    project.write("score.json", '{"score": 2}')
    assert project.build().work == {"check sim": "ran"}
    project.edit("sim.sh", "starting", "going")
    assert project.build().reason("check sim") == "sim.sh changed"
    before = project.bundle("walk")

    project.write("leapp.yaml", manifest({name: keys for name, (keys, _) in FAILURES.items()}))
    project.edit("leapp.yaml", "    checks:", "    frequency: 50\n    checks:")
    failed = project.build(status=1)
    assert failed.having("failed") == {f"check {name}" for name in FAILURES}
    assert failed.having("skipped") == {"publish walk"}
    for _, message in FAILURES.values():
        assert any(message in error for error in failed.json["errors"]), message
    assert project.bundle("walk") == before
    assert ET.parse(project.root / "build/junit.xml").getroot().get("failures") == str(len(FAILURES))
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or not is_alive(psutil.Process(child))

    project.write("leapp.yaml", manifest({}).replace("checks:", "frequency: 50"))
    project.build()
    assert project.is_whole("walk")
    assert "frequency: 50" in (project.root / "build/walk/walk.yaml").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("checks: {a: {}}", "has nothing to run"),
        ("checks: {a: {entry: 'g:f', command: [x]}}", "exclude each other"),
        ("checks: {a: {command: ./sim --fast}}", "should be a list"),
        ("checks: {a: {entry: 'g:f', expect: {m: {min: 2, max: 1}}}}", "no value of `m` can pass"),
        ("checks: {a: {entry: 'g:f', expect: {m: {mim: 2}}}}", "did you mean `min`"),
        ("checks: {a: {entry: 'g:f', expect: {m: 4}}}", "for example, `m: {min: 4}`"),
        ("checks: {../a: {entry: 'g:f'}}", "becomes a file name"),
        ("checks: {a: {entry: 'g:f'}}, select: {max: a.m}", "needs a `matrix`"),
        ("checks: {roll: {entry: 'g:f'}}, select: {max: rol.m}, matrix: {n: [1]}", "did you mean `roll`"),
    ],
)
def test_mistakes_in_the_manifest(tmp_path, keys, message):
    (tmp_path / "leapp.yaml").write_text(f"version: 1\npipelines:\n  walk: {{{NODES}, {keys}}}\n")
    with pytest.raises(ManifestError) as raised:
        load_manifest(tmp_path / "leapp.yaml")
    assert message in str(raised.value)
