"""What differs between the machines that people build on: packages, GPUs, slots and the Python."""

import importlib.metadata
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from leapp_build import code_owner
from leapp_build.engine.build import open_context
from leapp_build.engine.context import BuildOptions
from leapp_build.engine.inputs import callers, installed
from leapp_build.engine.inputs.fingerprints import Project as Layout
from leapp_build.engine.steps import step
from leapp_build.engine.steps.bundle import BundleStep
from leapp_build.engine.store.local import TaskResult
from leapp_build.engine.workers.job import REPLY_FILE, Job, Reply
from leapp_build.engine.workers.pool import Pool
from leapp_build.ir.pipeline import Pipeline
from leapp_build.manifest.model import PipelineConfig
from leapp_build.manifest.settings import NodeSettings
from leapp_build.reports.outcome import Progress, TaskId
from tests.support import CHECKOUT


def python(code, **variables):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | variables
    return subprocess.check_output([sys.executable, "-c", code], env=env, encoding="utf-8").strip()


def test_telemetry_is_off_before_onnx_runtime_can_load_unless_the_user_has_chosen():
    code = "import leapp_build, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert (python(code), python(code, ORT_DISABLE_TELEMETRY="0")) == ("1 False", "0 False")


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_what_isaac_sim_bundles_is_not_the_users_code(separator):
    path = "/isaac-sim/exts/omni.isaac.ml_archive/pip_prebundle/torch/nn/functional.py".replace("/", separator)
    assert code_owner.owner_of(path) == "installed" and installed.is_installed(path)
    assert callers._TOOLCHAIN.search(path)


def test_the_ci_recipes_take_nothing_of_ours_from_pypi_and_no_action_on_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}
    for file in ("templates/init/workflow.yml", "docs/how-to/set-up-ci.md"):
        text = (CHECKOUT / file).read_text(encoding="utf-8")
        actions = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", text)
        assert actions and all(int(version) >= first_on_node_24[name] for name, version in actions)
        assert "leapp-build @ git+" in text and not re.search(r"leapp-build(\[|==)|install leapp-build", text)


def test_no_warm_process_asks_for_a_gpu_and_its_workers_still_can():
    code = """
import torch
from leapp_build.backends.pt2 import ExportedProgram
from leapp_build.engine.workers import warm_up
asked, export = [], ExportedProgram.warm_up
torch.cuda.is_available = torch.cuda._lazy_init = lambda: asked.append("driver") or True
ExportedProgram.warm_up = lambda self: (torch.cuda.is_available(), export(self))  # As torch 2.7's exporter does.
for name in ("trace", "lower:pt2", "bind:pt2"):
    warm_up.warm_up(name)
print(len(asked), torch.cuda.is_available() and "driver")
"""
    assert python(code) == "0 driver"


def test_a_script_on_a_machine_with_a_gpu_is_never_forked(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 1)))
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"))
    with Pool() as pool:
        pool.inherit()
        assert not pool._leaders


def test_a_tasks_time_leaves_out_its_wait_for_a_slot(tmp_path):
    class Step(step.Step):
        def own_inputs(self):
            return {"node": self.task.node}

        def make(self):
            return self.execute(Job("", (), ()))

    def work(_, folder):
        time.sleep(0.2)
        (folder / REPLY_FILE).write_bytes(pickle.dumps(Reply()))
        return 0

    pool = SimpleNamespace(wait_until_warm=lambda _: None, run=work)
    with open_context(Layout(tmp_path), tmp_path / ".leapp", tmp_path, BuildOptions(1), Progress(), pool) as context:
        steps = [Step(context, TaskId("trace", "robot", name)) for name in "abcd"]
        assert not any(each.is_current({}) for each in steps)
        began = time.monotonic()
        with ThreadPoolExecutor(len(steps)) as threads:
            assert all(threads.map(Step.run, steps))
        elapsed = time.monotonic() - began
    # Each job had the one slot to itself. With the waits, the times would add up to 2.5 times the whole.
    assert min(each.outcome.seconds for each in steps) >= 0.2
    assert sum(each.outcome.seconds for each in steps) < 1.75 * elapsed


def test_the_key_of_a_linked_bundle_has_its_strictness_and_the_linkers_versions(tmp_path):
    def inputs(strict):
        traced = SimpleNamespace(settings=NodeSettings("onnx", strict=strict), backend=SimpleNamespace(name="onnx"))
        export = SimpleNamespace(name="n", traced=traced, result=TaskResult(data={"external": None}))
        config, whole = PipelineConfig("robot", "robot", link=True), Pipeline("robot", (), (), ())
        return BundleStep(context, config, [export], lambda: whole, []).own_inputs()

    with open_context(Layout(tmp_path), tmp_path / ".leapp", tmp_path, BuildOptions(), Progress(), None) as context:
        strict, lenient = inputs(True), inputs(False)
    assert [label for label in strict if strict[label] != lenient[label]] == ["`validation.strict`"]
    for package in ("onnx-ir", "onnxscript"):
        assert strict[f"the version of {package}"] == importlib.metadata.version(package)
