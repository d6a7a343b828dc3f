"""The same annotated code under leapp-build and under NVIDIA's leapp, which lives in an environment of its own."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import leapp_build

PIPELINES = Path(__file__).with_name("pipelines.py")
PEER = Path(__file__).parents[2] / os.environ.get("LEAPP_PEER_PYTHON", ".peer/bin/python")


def interface(folder, name):
    spec = yaml.safe_load((folder / name / f"{name}.yaml").read_text(encoding="utf-8"))
    models = spec["models"]
    ports = {
        node: (model["inputs"], model["outputs"], model["parameters"]["backend"]) for node, model in models.items()
    }
    return ports, spec["pipeline"]


# One test, so that pytest-xdist starts the peer once.
@pytest.mark.skipif(not PEER.exists(), reason="`make test` installs the peer; or set LEAPP_PEER_PYTHON")
def test_specs_agree_and_each_runtime_runs_the_bundles_of_the_other(tmp_path, monkeypatch):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "leapp", leapp_build)
    pipelines = runpy.run_path(str(PIPELINES))
    returned = pipelines["export_all"](ours)

    peer = subprocess.run([PEER, PIPELINES, ours, theirs], capture_output=True, encoding="utf-8", timeout=600)
    assert peer.returncode == 0, peer.stdout + peer.stderr
    answer = json.loads((theirs / "answer.json").read_text(encoding="utf-8"))

    assert returned == answer["returned"]
    for name in returned:
        for our_part, their_part in zip(interface(ours, name), interface(theirs, name), strict=True):
            assert our_part == their_part
    expected = {key: pytest.approx(values, rel=1e-4, abs=1e-5) for key, values in answer["on theirs"].items()}
    assert answer["on ours"] == expected
    assert pipelines["run_all"](theirs) == expected
    assert pipelines["run_all"](ours) == expected
