"""Every kind of input that a trace can read. Each node reads its gain of 2 in one way, and an edit makes it 3."""

import os
import shutil
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

from leapp_build.engine.store import digests
from tests.support import Project

GAINS = {
    "lazy": "from lazy_gain import GAIN as gain",
    "outside": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/../lib')\nfrom far import gain",
    "editable": "from editable_gain import gain",
    "package": "from installed_gain import gain",
    "package_entry": None,
    "shadowed": "import sched\ngain = getattr(sched, 'gain', 2)",
    "optional": "try:\n    from maybe import gain\nexcept ImportError:\n    gain = 2",
    "text": "gain = float(open('gain.txt').read())",
    "safetensors": "from safetensors.torch import load_file\ngain = load_file('gain.safetensors')['gain']",
    "torchscript": "import torch\ngain = torch.jit.load('gain.pt').bias.detach()",
    "exported": "import torch\ngain = torch.export.load('gain.pt2').state_dict['bias'].detach()",
    "side_file": "import onnxruntime\ngain = float(onnxruntime.InferenceSession('gain.onnx').run(None, {})[0][0])",
    "symlink": "import pathlib\ngain = float(pathlib.Path('links/latest').resolve().read_text())",
    "listing": "import glob\ngain = float(open(max(glob.glob('logs/*.txt'))).read())",
    "newest": """\
        import pathlib
        gain = float(max(pathlib.Path('runs').iterdir(), key=lambda path: path.stat().st_mtime).read_text())
        """,
    "absent": "import os\ngain = 3 if os.path.exists('override') else 2",
    "variable": "import os\ngain = len(os.environ.get('ROBOT_GAIN', 'ab')[:3])",
    "deps": "import subprocess\ngain = float(subprocess.check_output(['cat', 'hidden/gain.txt']))",
    "env": "import subprocess\ngain = float(subprocess.check_output('echo ${SHELL_GAIN:-2}', shell=True))",
    "scratch": """\
        import os, tempfile, time, torch
        os.makedirs('scratch', exist_ok=True)
        open('scratch/time', 'w').write(str(time.time()))
        open('scratch/time').read()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(2, folder + '/gain')
            gain = torch.load(folder + '/gain')
        """,
}
DECLARED = {"deps": ", deps: ['hidden/*']", "env": ", env: [SHELL_GAIN]"}


def layer(gain):
    module = torch.nn.Linear(1, 1)
    module.bias.data.fill_(gain)
    return module


def save_onnx(project, gain):
    value = onnx.helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, [512])
    weight = onnx.numpy_helper.from_array(np.full(512, gain, "float32"), "gain")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Abs", ["gain"], ["out"])], "g", [], [value], [weight])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    (project.root / "gain.bin").unlink(missing_ok=True)
    onnx.save(model, project.root / "gain.onnx", save_as_external_data=True, location="gain.bin")


def installing(name, code):
    def install(project, gain):
        for old in (project.root / "../site-packages").glob(f"{name}-*"):
            shutil.rmtree(old)
        project.write(f"../site-packages/{name}.py", f"{code} {gain}" + " " * gain)
        project.write(f"../site-packages/{name}-{gain}.0.dist-info/RECORD", f"{name}.py,,\n")

    return install


def keeping_size_and_time(name, old):
    def write(project, gain):
        path = project.root / name
        before = path.stat() if path.exists() else None
        project.write(name, old.replace("2", str(gain)))
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return write


def relink(project, gain):
    project.write(f"links/{gain}", str(gain))
    (project.root / "links/latest").unlink(missing_ok=True)
    (project.root / "links/latest").symlink_to(str(gain))


def make_newest(project, gain):
    for each in (2, 3):
        project.write(f"runs/{each}", str(each))
        os.utime(project.root / f"runs/{each}", (0, 2000 if each == gain else 1000))


def only_for_three(edit):
    return lambda project, gain: edit(project) if gain == 3 else None


# What sets each gain, and what the reason must name.
EDITS = {
    "lazy": (keeping_size_and_time("lazy_gain.py", "GAIN = 2"), "lazy_gain.py"),
    "outside": (keeping_size_and_time("../lib/far.py", "gain = 2"), "far.py"),
    "editable": (keeping_size_and_time("../source/editable_gain.py", "gain = 2"), "editable_gain.py"),
    "package": (installing("installed_gain", "gain ="), "installed_gain"),
    "package_entry": (installing("by_package_entry", "def scale(x): return x *"), "by_package_entry"),
    "shadowed": (only_for_three(lambda project: project.write("sched.py", "gain = 3")), "sched.py"),
    "optional": (only_for_three(lambda project: project.write("maybe/__init__.py", "gain = 3")), "maybe"),
    "text": (keeping_size_and_time("gain.txt", "2" + " " * 100_000), "gain.txt"),
    "safetensors": (
        lambda project, gain: save_file({"gain": np.full(1, gain, "float32")}, project.root / "gain.safetensors"),
        "gain.safetensors",
    ),
    "torchscript": (lambda project, gain: torch.jit.script(layer(gain)).save(project.root / "gain.pt"), "gain.pt"),
    "exported": (
        lambda project, gain: torch.export.save(
            torch.export.export(layer(gain), (torch.ones(1),)), project.root / "gain.pt2"
        ),
        "gain.pt2",
    ),
    "side_file": (save_onnx, "gain.bin"),
    "symlink": (relink, "links/latest"),
    "listing": (lambda project, gain: project.write(f"logs/{gain}.txt", str(gain)), "logs/"),
    "newest": (make_newest, "runs/"),
    "absent": (only_for_three(lambda project: project.write("override", "")), "override"),
    "variable": (only_for_three(lambda project: project.env.update(ROBOT_GAIN="hunter2-secret")), "ROBOT_GAIN"),
    "deps": (keeping_size_and_time("hidden/gain.txt", "2"), "hidden/gain.txt"),
    "env": (only_for_three(lambda project: project.env.update(SHELL_GAIN="3")), "SHELL_GAIN"),
}


def in_workspace(folder):
    project = Project(folder / "project")
    project.env["PYTHONPATH"] = os.pathsep.join(str(folder / name) for name in ("site-packages", "source"))
    return project


def fill(folder):
    (folder / ".git").mkdir(parents=True)
    project = in_workspace(folder)
    manifest = (
        "version: 1\ndefaults: {backend: jit, validation: {ticks: 1, probes: 0}}\npipelines:\n  robot:\n    nodes:\n"
    )
    for name, code in GAINS.items():
        if code:
            project.write(f"by_{name}.py", f"{textwrap.dedent(code)}\ndef scale(x):\n    return x * gain\n")
        ports = f"inputs: {{x: {{shape: [1]}}}}, outputs: [y]{DECLARED.get(name, '')}"
        manifest += f"      {name}: {{entry: 'by_{name}:scale', {ports}}}\n"
    project.write("leapp.yaml", manifest)
    for edit, _ in EDITS.values():
        edit(project, 2)
    project.build()


@pytest.fixture
def project(once, tmp_path):
    return in_workspace(shutil.copytree(once("inputs", fill), tmp_path / "workspace", symlinks=True))


def test_a_moved_and_touched_workspace_is_fresh(project):
    for path in project.root.glob("*.*"):
        os.utime(path)
    project.write("scratch/time", "scratch files are no inputs")
    project.write("notes.txt", "nor are files that nothing read")
    project.env["UNREAD"] = "1"
    assert project.build().work == {}


@pytest.mark.parametrize("node", EDITS)
def test_an_edit_makes_its_reader_stale_and_no_other(project, node):
    edit, named = EDITS[node]
    edit(project, 3)
    status = project.status()
    assert status.having("ran") == {f"trace {node}"}
    assert named in status.reason(f"trace {node}")


def test_the_edits_reach_the_bundle_and_no_value_is_stored(project):
    assert project.build().work == {}
    for edit, _ in EDITS.values():
        edit(project, 3)
    build = project.build()
    assert {task for task in build.having("ran") if task.startswith("trace")} == {f"trace {node}" for node in EDITS}
    assert {key: value.item() for key, value in project.tick().items()} == {f"{n}/y": 3 for n in EDITS} | {
        "scratch/y": 2
    }
    written = [path for top in (".leapp", "build") for path in (project.root / top).rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in written)
    assert project.build().work == {}


def test_a_file_edited_during_the_build_is_not_recorded_as_built(built):
    built.env["LEAPP_WATCH_SYSCALLS"] = "0"  # Unwatched, the subprocess stands for the user's editor.
    built.write("gain.txt", "2")
    built.write(
        "drive.py",
        """\
        import os
        gain = float(open("gain.txt").read())
        if gain == 2:
            os.system("echo 3 > gain.txt")
        def drive(action):
            return action * 0 + gain
        """,
    )
    built.build()
    assert built.tick()["drive/torque"].tolist() == [3, 3, 3]
    assert built.build().work == {}


def test_the_logs_of_an_entrys_trace_and_probes_leave_it_fresh(tmp_path):
    code = """\
        import os, time, torch
        from leapp import annotate

        def run():
            os.makedirs("runs", exist_ok=True)
            with open(f"runs/{len(os.listdir('runs'))}.log", "w"):
                header = "" if os.path.exists("times.csv") else "time\\n"
            with open("times.csv", "a") as file:
                print(header, time.time(), file=file)
            annotate.output_tensors("n", {"y": annotate.input_tensors("n", {"x": torch.ones(1)}) * 2})
        """
    manifest = "version: 1\ndefaults: {backend: jit}\npipelines: {robot: {entry: 'main:run'}}"
    project = Project(tmp_path, {"main.py": code, "leapp.yaml": manifest})
    project.build()
    assert project.status().work == {}


def test_a_large_unchanged_file_is_hashed_once(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    path.write_bytes(bytes(1 << 20))
    monkeypatch.setattr(digests.time, "time_ns", lambda: path.stat().st_ctime_ns + 10**10)
    first = digests.FileDigests(tmp_path / "memory")
    digest = first.of(path)
    first.save()
    monkeypatch.setattr(digests, "hash_file", lambda _: "hashed again")
    assert digests.FileDigests(tmp_path / "memory").of(path) == digest
    path.write_bytes(bytes(1 << 21))
    assert digests.FileDigests(tmp_path / "memory").of(path) == "hashed again"


def test_many_small_files_are_hashed_again_once_any_of_them_changes(tmp_path, monkeypatch):
    paths = [str(tmp_path / name) for name in "abc"]
    for path in paths:
        Path(path).write_text(path, encoding="utf-8")
    monkeypatch.setattr(digests.time, "time_ns", lambda: os.stat(paths[-1]).st_ctime_ns + 10**10)
    first = digests.FileDigests(tmp_path / "memory")
    digest = first.of_all(str(tmp_path), paths)
    first.save()
    monkeypatch.setattr(digests, "hash_file", lambda _: "hashed again")
    later = digests.FileDigests(tmp_path / "memory")
    assert later.of_all(str(tmp_path), paths) == digest
    Path(paths[1]).write_text("other", encoding="utf-8")
    assert later.of_all(str(tmp_path), paths) != digest
