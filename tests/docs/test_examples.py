"""Runs the docs' examples as they are printed."""

import runpy
import shlex
import shutil
import sys

import numpy as np
import pytest
import torch

from leapp_build import InferenceManager
from tests.docs.pages import ROOT, blocks, example
from tests.support import Project

TUTORIAL = "docs/tutorial.md"
GAIT = """
    import torch

    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.memory, self.head = torch.nn.GRU(47, 64), torch.nn.Linear(64, 12)

        def forward(self, obs, hidden):
            features, hidden = self.memory(obs[None], hidden)
            return self.head(features[0]), hidden
    """


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield Project(tmp_path)
    sys.modules.pop("go2", None)


def run(source, **names):
    exec(source, names)
    return names


def shell(project, block):
    """The output of each `leapp` command."""
    printed = {}
    for line in block.splitlines():
        command, _, file = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        if program == "cp":
            shutil.copytree(*arguments[1:])
            continue
        assert program == "leapp"
        done = project.leapp(*arguments)
        assert done.returncode == 0, done.stderr
        printed[arguments[0]] = done.stdout + done.stderr
        if file:
            project.write(shlex.split(file)[0], done.stdout)
    return printed


def tutorial_files(project):
    for block in blocks(TUTORIAL):
        if block.title:
            project.write(block.title, block.text)
    runpy.run_path("stand_in.py")
    return sys.modules["go2"]


def test_the_tutorial(project):
    go2 = tutorial_files(project)
    build, verify, retrain = (block.text for block in blocks(TUTORIAL, "sh"))
    assert "warning" not in shell(project, build)["build"]
    assert "Verified" in shell(project, verify)["verify"]

    control, actor, action = runpy.run_path("control.py"), go2.Actor(), torch.zeros(1, 12)
    actor.load_state_dict(torch.load("logs/model_1500.pt")["actor_state_dict"])
    for _ in range(3):
        action = actor(go2.observe(*map(torch.from_numpy, control["sensors"].values()), action)).detach()
    np.testing.assert_allclose(control["joint_targets"], go2.actuate(action), atol=1e-5)

    torch.save({"actor_state_dict": go2.Actor().state_dict()}, "logs/model_3000.pt")
    printed = shell(project, retrain)
    assert "Refit walk/policy" in printed["build"] and "Exported" not in printed["build"]
    assert "Interface: same" in printed["diff"] and "obs_normalizer._mean moved" in printed["diff"]
    project.edit("leapp.yaml", "FL_hip, FL_thigh", "FL_thigh, FL_hip")
    assert "FL_hip and FL_thigh are swapped" in project.build("--locked", status=1).stderr


def test_the_tutorials_actor_is_rsl_rls(project):
    ours, theirs, obs = tutorial_files(project).Actor(), runpy.run_path("trained.py")["actor"](), torch.randn(2, 48)
    for actor in (ours, theirs):
        actor.load_state_dict(torch.load("logs/model_1500.pt")["actor_state_dict"])
    torch.testing.assert_close(ours(obs), theirs({"policy": obs}))


def test_the_readme(project):
    project.write("leapp.yaml", example("README.md", "yaml", "pipelines:"))
    project.write("gait.py", GAIT)
    policy, obs = runpy.run_path("gait.py")["Policy"](), torch.randn(1, 47)
    (project.root / "logs").mkdir()
    torch.save(policy.state_dict(), "logs/model_1500.pt")
    project.build()
    action = run(example("README.md", "python", "InferenceManager"), obs=obs.numpy())["action"]
    np.testing.assert_allclose(action, policy(obs, torch.zeros(1, 1, 64))[0].detach(), atol=1e-5)
    assert list(run(example("docs/reference/runtime.md", "python", "get_mock_input"))["outputs"]) == ["policy/action"]


def test_the_controller_with_a_queue(project):
    for block in blocks("docs/reference/python.md"):
        project.write(block.title, block.text)
    project.build()
    state = InferenceManager("build/walk").feedback_inputs
    assert sorted(state) == ["control/actions_in", "control/actions_length_in", "control/fallen_in"]


def test_the_script_of_the_api_page(project):
    names, q = run(example("docs/reference/api.md", "python", "compile_graph")), torch.randn(4)
    action = InferenceManager("build/arm/arm.yaml").run_policy({"policy/q": q})["policy/action"]
    torch.testing.assert_close(action, names["policy"](q))


@pytest.mark.parametrize(("page", "result"), [("docs/onnx.md", "feeds"), ("docs/how-to/inspect.md", "found")])
def test_examples_that_check_themselves(project, page, result):
    assert run(example(page, "python", "assert "))[result]


def test_the_repositorys_own_manifest_builds(project):
    shutil.copy(ROOT / "leapp.yaml", project.root)
    shutil.copytree(ROOT / "examples", project.root / "examples")
    assert project.build().json["warnings"] == []
    for name in ("reach", "balance", "gripper"):
        assert project.is_whole(name)
        assert all(np.isfinite(value).all() for value in project.tick(name).values())


def test_the_line_that_the_architecture_follows(project):
    for block in blocks("docs/architecture.md"):
        if block.title:
            project.write(block.title, block.text)
    assert project.build().having("ran") == {"trace actuate", "export actuate", "validate actuate", "bundle walk"}
    printed = project.leapp("inspect", "walk/actuate").stdout
    assert all(line in printed for line in example("docs/architecture.md", "text", "aten.mul").splitlines())
    project.edit("gait.py", "import torch", "import torch  # A comment.")
    assert project.build().work == {"trace actuate": "ran"}
    project.edit("gait.py", "0.8", "0.7")
    assert project.build().work["export actuate"] == "refit"


def test_the_best_checkpoint_is_selected(project):
    for block in blocks("docs/how-to/check-and-select.md"):
        project.write(block.title, block.text)
    (project.root / "logs").mkdir()
    for step, gain in enumerate((0.0, -4.0, -2.0)):
        torch.save({"weight": torch.tensor([[gain]]), "bias": torch.zeros(1)}, f"logs/model_{step}.pt")
    project.build()
    assert project.tick("walk")["policy/speed"] == -4
    assert "path: logs/model_1.pt" in (project.root / "build/walk/walk.yaml").read_text(encoding="utf-8")
    assert not (project.root / "build/walk-model_0").exists()
