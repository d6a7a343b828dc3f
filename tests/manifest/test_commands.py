import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from leapp_build.errors import UsageError
from leapp_build.manifest.load import load_manifest
from leapp_build.tools.init import scaffold
from leapp_build.tools.init.draft import draft_node
from leapp_build.tools.init.scaffold import Draft

ROOT = Path(__file__).parents[2]
ACTIONLINT = os.environ.get("LEAPP_ACTIONLINT") or shutil.which("actionlint")
MODELS = """
import torch
from torch import nn

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.LSTM(7, 5, num_layers=2), nn.Linear(5, 3)

    def forward(self, obs, hidden, cell):
        features, state = self.memory(obs.unsqueeze(0), (hidden, cell))
        return self.actor(features[0]), state

class Camera(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 2, 4, stride=4), nn.Linear(2 * 21 * 21, 2)

    def act_inference(self, image):
        return {"mean action": self.head(self.conv(image).flatten(1)), "note": None}

class Sized(nn.Linear):
    def __init__(self, joints): ...
    def forward(self, on, deterministic: bool, scale=1.0): ...

def no_input(): ...
"""


def leapp(folder, *arguments):
    """Fails if the command imports torch in its own process."""
    code = (
        "import sys; from leapp_build.cli.main import main; status = main()\n"
        "sys.exit(99 if 'torch' in sys.modules else status)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, encoding="utf-8")
    return done.returncode, done.stderr


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def drafted(tmp_path, monkeypatch):
    """The text and the recipe that `leapp init` gives for a model."""
    (tmp_path / "drafted_models.py").write_text(MODELS, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def drafted(model, weights=None, draft=None):
        text = scaffold.drafted_files(model, weights, draft or draft_node(model, weights))["leapp.yaml"]
        (tmp_path / "leapp.yaml").write_text(text, encoding="utf-8")
        (pipeline,) = load_manifest(tmp_path / "leapp.yaml").pipelines.values()
        return text, pipeline.nodes["policy"].recipe

    yield drafted
    sys.modules.pop("drafted_models", None)


def shapes(ports):
    return {port.name: port.shape for port in ports}


def test_init_writes_a_project_that_checks_and_never_overwrites(tmp_path):
    project = tmp_path / "my robot"
    project.mkdir()
    (project / ".gitignore").write_bytes(b"build\r\n*.log")
    assert leapp(tmp_path, "init", "my robot")[0] == 0
    first = contents(project)
    assert first[".gitignore"] == b"build\r\n*.log\r\n.leapp/\r\n__pycache__/\r\n"
    assert first["leapp.yaml"].startswith(b"# yaml-language-server: $schema=leapp.schema.json\n")
    assert first.keys() == {".gitignore", "leapp.yaml", "leapp.schema.json", "example_policy.py"}
    assert list(load_manifest(project / "leapp.yaml").pipelines) == ["example"]

    status, said = leapp(project, "init")
    assert (status, "never overwrites" in said) == (2, True)
    assert leapp(project, "init", "--github")[0] == 0
    assert contents(project) == first | {scaffold.WORKFLOW: scaffold.workflow_files()[scaffold.WORKFLOW].encode()}


def test_a_failed_write_leaves_nothing_and_an_existing_file_is_kept(tmp_path):
    (tmp_path / "kept").write_text("mine", encoding="utf-8")
    with pytest.raises(scaffold.LeappError, match="cannot write"):
        scaffold.write_new(tmp_path, {"new": "", "kept": "ours", "kept/inner": ""})
    assert contents(tmp_path) == {"kept": b"mine"}


def test_a_recurrent_class_is_drafted_with_its_state(drafted):
    Path("my logs").mkdir()
    torch.save(importlib.import_module("drafted_models").Recurrent().state_dict(), "my logs/#1 ${x}.pt")
    text, recipe = drafted("drafted_models:Recurrent", "my logs/#1 ${x}.pt")
    assert shapes(recipe.inputs) == {"obs": (1, 7)}
    assert shapes(recipe.state) == {"hidden": (2, 1, 5), "cell": (2, 1, 5)}
    assert [each.name for each in recipe.outputs] == ["output", "hidden", "cell"]
    assert recipe.weights.path == "my logs/#1 ${x}.pt"
    assert "TODO" not in text


def test_a_draft_finds_the_weights_in_a_training_checkpoint(drafted):
    own = importlib.import_module("drafted_models").Recurrent().state_dict()
    torch.save({"iter": 3, "model": {f"actor.{name}": tensor for name, tensor in own.items()}}, "model_3.pt")
    weights = drafted("drafted_models:Recurrent", "model_3.pt")[1].weights
    assert (weights.path, weights.key, weights.prefix) == ("model_3.pt", "model", "actor.")


def test_a_draft_says_why_it_cannot_read_the_weights(drafted):
    torch.save({"model": Path("object")}, "last.pth")
    assert "# TODO: the checkpoint last.pth holds Python objects" in drafted("drafted_models:Recurrent", "last.pth")[0]


def test_an_image_policy_is_drafted_with_its_method_and_keys(drafted):
    text, recipe = drafted("drafted_models:Camera")
    assert (recipe.call, shapes(recipe.inputs)) == ("act_inference", {"image": (1, 3, 84, 84)})
    assert [(each.name, each.select) for each in recipe.outputs] == [("mean_action", "mean action")]
    assert "the weights are random" in text


def test_what_a_signature_cannot_tell_is_marked(drafted):
    text, recipe = drafted("drafted_models:Sized")
    assert (recipe.args, recipe.call_args) == ({"joints": None}, {"deterministic": None})
    assert list(shapes(recipe.inputs)) == ["on"]
    assert text.count("# TODO") == 5


def test_a_torchscript_file_is_drafted(drafted):
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.memory = torch.nn.Linear(8, 2), torch.nn.LSTM(6, 8)

        def forward(self, obs):
            return self.head(self.memory(obs.unsqueeze(0))[0])

    torch.jit.trace(Policy(), torch.ones(1, 6), check_trace=False).save("policy v2.pt")
    text, recipe = drafted("policy v2.pt")
    assert (recipe.module, shapes(recipe.inputs)) == ("policy v2.pt", {"obs": (1, 6)})
    assert "TODO" not in text


def test_a_function_becomes_an_entry(drafted):
    assert drafted("m:f", draft=Draft(is_function=True, inputs={"x": [1]}))[1].entry == "m:f"


def test_what_cannot_be_drafted_says_what_can(drafted):
    torch.save({}, "checkpoint.pt")
    with pytest.raises(UsageError, match=r"--weights checkpoint\.pt"):
        drafted("checkpoint.pt")
    with pytest.raises(UsageError, match="takes no input"):
        drafted("drafted_models:no_input")


def test_check_takes_files_as_pre_commit_passes_them(tmp_path):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_bytes())
    assert {hook["entry"] for hook in hooks} == {"leapp check"}
    for name, key in (("a", "lnk"), ("b", "link"), ("c", "entri")):
        (tmp_path / name).mkdir()
        text = f"version: 1\npipelines: {{p: {{{key}: true, entry: 'missing:run'}}}}"
        (tmp_path / name / "leapp.yaml").write_text(text, encoding="utf-8")
    status, said = leapp(tmp_path, "check", "a/leapp.yaml", "b/leapp.yaml", "c/leapp.yaml")
    assert status == 2
    assert all(each in said for each in ("a/leapp.yaml:2:17", "Checked b/leapp.yaml", "c/leapp.yaml:2:17"))
    assert leapp(tmp_path / "b", "check")[0] == 0


def test_the_documented_workflow_is_the_one_that_init_writes():
    assert scaffold.workflow_files()[scaffold.WORKFLOW] in (ROOT / "docs/how-to/set-up-ci.md").read_text(
        encoding="utf-8"
    )


@pytest.mark.skipif(not ACTIONLINT, reason="needs actionlint")
def test_the_workflow_passes_actionlint(tmp_path):
    scaffold.write_new(tmp_path, scaffold.workflow_files())
    subprocess.run([ACTIONLINT, scaffold.WORKFLOW], cwd=tmp_path, check=True)
