"""Each kind of edit, and the tasks that it costs."""

import os
import sys

import pytest

from tests.support import Project, save_checkpoint

SPY = """\
    import os, sys
    def note(event, arguments):
        if event == "import" and arguments[0] in ("torch", "torch._dynamo", "jsonschema", "jinja2"):
            with open({log!r}, "a") as file:
                file.write(arguments[0] + "\\n")
    sys.addaudithook(note)
    """


def spy_on_imports(project, tmp_path):
    log = tmp_path / "imports"
    log.touch()
    project.env["PYTHONPATH"] = str(Project(tmp_path / "spy", {"sitecustomize.py": SPY.format(log=str(log))}).root)
    return lambda: set(log.read_text().split())


def test_an_unchanged_project_runs_nothing_and_loads_nothing_heavy(built, tmp_path):
    for path in built.root.glob("*.*"):
        os.utime(path)
    imported = spy_on_imports(built, tmp_path)
    build = built.build()
    assert build.work == {}
    assert len(build.json["tasks"]) == 10
    assert imported() == set()


def test_a_comment_and_a_refactor_stop_at_the_trace(built):
    built.edit("drive.py", "return action * 0.25", "# Scaled.\n    torque = action * 0.25\n    return torque")
    build = built.build()
    assert build.work == {"trace drive": "ran"}
    assert build.reason("trace drive") == "drive.py changed"


def test_an_edited_node_is_exported_alone_and_a_revert_is_restored(built, original):
    built.edit("drive.py", "0.25", "0.75")
    assert built.status().having("ran") == {"trace drive"}
    tasks = ["trace drive", "export drive", "validate drive", "bundle robot"]
    build = built.build()
    assert build.work == dict.fromkeys(tasks, "ran")
    assert build.reason("export drive") == "drive.py changed"
    assert built.tick()["drive/torque"] == pytest.approx(3 * original.tick()["drive/torque"])

    built.edit("drive.py", "0.75", "0.25")
    assert built.build().work == dict.fromkeys(tasks, "restored")
    assert built.bundle() == original.bundle()


def test_an_edited_node_loads_no_other_nodes_code(built, tmp_path):
    for name in ("sense", "policy"):
        built.write(
            f"{name}.py", f"open({str(tmp_path / 'loaded')!r}, 'w')\n" + (built.root / f"{name}.py").read_text()
        )
    built.build()
    (tmp_path / "loaded").unlink()
    built.edit("drive.py", "0.25", "0.75")
    assert built.build().work["export drive"] == "ran"
    assert not (tmp_path / "loaded").exists()


def test_a_tolerance_only_validates(built):
    built.edit("leapp.yaml", "rtol: 1e-3", "rtol: 1e-4")
    build = built.build()
    assert build.work == {f"validate {node}": "ran" for node in ("sense", "policy", "drive")}
    assert "tolerance" in build.reason("validate sense")


def test_semantics_only_render_the_spec(built):
    built.edit("leapp.yaml", "ankle", "foot")
    assert built.build().work == {"bundle robot": "ran"}
    assert "foot" in (built.root / "build/robot/robot.yaml").read_text()


def test_a_new_checkpoint_is_refit_without_an_exporter_to_a_clean_builds_bytes(built, tmp_path):
    save_checkpoint(built.root / "policy.safetensors", 1)
    clean = built.clone(tmp_path / "another folder")
    imported = spy_on_imports(built, tmp_path)
    build = built.build()
    assert {task: status for task, status in build.work.items() if "export" in task} == {"export policy": "refit"}
    assert build.reason("export policy") == "policy.safetensors changed"
    assert "torch._dynamo" not in imported()

    clean.env["PYTHONHASHSEED"] = "123"
    assert clean.build("-j", 1).having("fresh", "refit", "restored") == set()
    assert built.bundle() == clean.bundle()


def test_force_runs_the_chosen_nodes_tasks(built):
    build = built.build("robot/drive", "--force")
    assert build.having("ran") == {"trace sense", "trace policy", "trace drive", "export drive", "validate drive"}
    assert build.reason("export drive") == "--force"


def test_a_dry_run_changes_nothing(built):
    built.edit("leapp.yaml", "backend: jit", "backend: jit-trace")
    before = built.bundle(".leapp", ".") | built.bundle()
    build = built.build("--dry-run")
    assert build.having("ran") == {"export drive"}
    assert build.reason("export drive") == "the backend changed"
    assert built.bundle(".leapp", ".") | built.bundle() == before


@pytest.mark.parametrize(("target", "meant"), [("robto", "robot"), ("robot/polcy", "policy"), ("drive", "robot/drive")])
def test_a_mistyped_target_gets_a_suggestion(built, target, meant):
    assert f"`{meant}`" in built.build(target, status=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every worker is spawned")
def test_spawned_workers_give_the_same_bytes(built, original):
    built.env["LEAPP_START_METHOD"] = "spawn"
    built.edit("drive.py", "0.25", "0.250")
    built.edit("leapp.yaml", "backend: jit", "backend: jit\n        validation: {rtol: 1e-2}")
    assert built.build().work == {"trace drive": "ran", "validate drive": "ran"}
    assert built.bundle() == original.bundle()
