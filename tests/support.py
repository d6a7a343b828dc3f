"""Drives the real `leapp` command in a project folder."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import save_file

from leapp_build import InferenceManager

LEAPP = [str(Path(sys.executable).with_name("leapp"))]
CHECKOUT = Path(__file__).resolve().parents[1]
_NOT_INHERITED = ("PYTEST_CURRENT_TEST", "GITHUB_STEP_SUMMARY", "LEAPP_CACHE")


class Build:
    def __init__(self, done):
        self.status, self.stderr = done.returncode, done.stderr
        self.json = json.loads(done.stdout)

    def having(self, *statuses):
        return {self.name(task) for task in self.json["tasks"] if task["status"] in statuses}

    @staticmethod
    def name(task):
        return f"{task['stage']} {task['node'] or task['pipeline']}"

    @property
    def work(self):
        """The status of each task that is not fresh."""
        return {self.name(task): task["status"] for task in self.json["tasks"] if task["status"] != "fresh"}

    def reason(self, name):
        return next(task["reason"] for task in self.json["tasks"] if self.name(task) == name)


class Project:
    def __init__(self, root, files=None):
        self.root, self.env = Path(root), {}
        self.root.mkdir(parents=True, exist_ok=True)
        for name, text in (files or {}).items():
            self.write(name, text)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    def copy(self, root, *left_out):
        shutil.copytree(self.root, root, symlinks=True, ignore=shutil.ignore_patterns(*left_out))
        other = Project(root)
        other.env = dict(self.env)
        return other

    def clone(self, root):
        return self.copy(root, ".leapp", "build")

    def start(self, *arguments, **options):
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED} | self.env
        if "PYTHONPATH" in self.env:  # A test's own folders must not displace the checkout under test.
            env["PYTHONPATH"] += f"{os.pathsep}{CHECKOUT}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([*LEAPP, *map(str, arguments)], cwd=self.root, env=env, **pipes | options)

    def leapp(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                output = process.communicate(timeout=300)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def build(self, *arguments, status=0, **options):
        done = self.leapp("build", "--json", *arguments, **options)
        assert done.returncode == status, done.stderr
        return Build(done)

    def status(self, *arguments):
        return Build(self.leapp("status", "--json", *arguments))

    def bundle(self, name="robot", output="build"):
        folder = self.root / output / name
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    def tick(self, name="robot"):
        """The bundle's outputs for inputs of all ones."""
        manager = InferenceManager(str(self.root / "build" / name / f"{name}.yaml"))
        return manager.run_policy(
            {key: np.ones(value.shape, "float32") for key, value in manager.get_mock_input().items()}
        )

    def is_whole(self, name="robot"):
        files = self.bundle(name)
        sums = (self.root / "build" / name / "SHA256SUMS").read_text(encoding="utf-8").splitlines()
        return sums == [f"{digest}  {file}" for file, digest in sorted(files.items()) if file != "SHA256SUMS"]


ROBOT = {
    "leapp.yaml": """\
        version: 1
        defaults:
          backend: onnx
          validation: {rtol: 1e-3, ticks: 6}
        vars: {checkpoint: policy.safetensors}
        pipelines:
          robot:
            nodes:
              sense:
                entry: sense:sense
                inputs:
                  joints: {shape: [3], kind: state/joint/position, element_names: [hip, knee, ankle]}
                  last: {shape: [3], feedback: policy/action}
                outputs: [obs]
              policy:
                module: policy:Policy
                weights: ${checkpoint}
                inputs:
                  obs: {from: sense/obs}
                outputs: [action]
              drive:
                entry: drive:drive
                backend: jit
                inputs:
                  action: {from: policy/action}
                outputs: [torque]
        """,
    "sense.py": """\
        import torch

        def sense(joints, last):
            return torch.cat([joints * 0.5, last])
        """,
    "policy.py": """\
        import torch

        class Policy(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(6, 3)

            def forward(self, obs):
                return self.layer(obs).tanh()
        """,
    "drive.py": """\
        def drive(action):
            return action * 0.25
        """,
}


def robot(root):
    """Three declared nodes with a checkpoint and a feedback edge."""
    project = Project(root, ROBOT)
    save_checkpoint(project.root / "policy.safetensors", 0)
    return project


def save_checkpoint(path, seed):
    rng = np.random.default_rng(seed)
    shapes = {"layer.weight": (3, 6), "layer.bias": (3,)}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: 0.2 * rng.standard_normal(shape, dtype="float32") for name, shape in shapes.items()}, path)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
