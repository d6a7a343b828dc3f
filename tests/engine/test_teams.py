"""The interface lock, a matrix of checkpoints, and the same matrix on Ray."""

import contextlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from leapp_build.engine.workers import cluster, cluster_node
from leapp_build.errors import LeappError
from tests.support import Build, free_port, save_checkpoint, wait_until

# The second keeps Ray on the loopback address.
RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
RAY |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "dummy-token-of-the-test-cluster"}


def test_locked_passes_for_new_weights_and_names_swapped_joints(built):
    assert "leapp lock" in built.build("--locked", status=1).stderr
    assert built.leapp("lock").returncode == 0
    save_checkpoint(built.root / "policy.safetensors", 1)
    built.build("--locked")
    before = built.bundle()
    built.edit("leapp.yaml", "hip, knee", "knee, hip")
    (error,) = built.build("--locked", status=1).json["errors"]
    assert "hip" in error and "knee" in error
    assert built.bundle() == before


def as_matrix(project):
    project.edit("leapp.yaml", "vars: {checkpoint: policy.safetensors}\n", "")
    project.edit("leapp.yaml", "  robot:\n", "  robot:\n    matrix: {checkpoint: 'logs/*.safetensors'}\n")
    for seed in (1, 2):
        save_checkpoint(project.root / f"logs/model_{seed}.safetensors", seed)
    return project


def bundles(project):
    return {path.name: project.bundle(path.name) for path in (project.root / "build").glob("robot?*")}


def test_a_matrix_shares_nodes_and_lowerings(built):
    as_matrix(built).edit("sense.py", "0.5", "0.4")
    tasks = built.build().json["tasks"]
    ran = Counter(Build.name(task) for task in tasks if task["status"] == "ran")
    assert (ran["trace sense"], ran["export sense"], ran["trace policy"], ran["export policy"]) == (1, 1, 2, 0)
    assert len({bundle["policy.onnx"] for bundle in bundles(built).values()}) == 2


@pytest.fixture
def ray_address(tmp_path_factory):
    pytest.importorskip("ray")
    port, client_port = free_port(), free_port()
    options = ["--node-ip-address=127.0.0.1", f"--port={port}", "--num-cpus=2", "--object-store-memory=100000000"]
    options += ["--include-dashboard=false", "--disable-usage-stats", "--block"]
    options += [f"--ray-client-server-port={client_port}", "--num-gpus=1"]
    command = [Path(sys.executable).with_name("ray"), "start", "--head", *options]
    log = tmp_path_factory.mktemp("ray") / "log"
    # Without this file, Ray asks the cloud providers' metadata services where it runs, even with statistics off.
    (log.parent / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    env = os.environ | RAY | {"PYTHONUNBUFFERED": "1", "HOME": str(log.parent)}
    env["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Its fork handlers can crash the server that the head starts for a client.
    with log.open("w") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as head:
        leader = psutil.Process(head.pid)
        try:
            wait_until(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            yield f"ray://127.0.0.1:{client_port}", leader
        finally:
            for process in [*leader.children(recursive=True), leader] if head.poll() is None else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def test_ray_gives_a_local_builds_bytes_and_survives_a_lost_worker(built, ray_address, tmp_path):
    address, head = ray_address
    marker = tmp_path / "running"
    # The first trace of `drive` tells its process and waits there, to be killed.
    wait = f"import os\nos.system(f'test -e {marker} || (echo {{os.getpid()}} > {marker}; sleep 100)')\n"
    wait += "print('GPU', os.environ.get('CUDA_VISIBLE_DEVICES'))\n"
    built.edit("leapp.yaml", "backend: jit", "backend: jit\n        gpus: 1")
    as_matrix(built).write("drive.py", wait + "def drive(action):\n    return action * len(os.environ['ROBOT_GAIN'])\n")
    built.edit("leapp.yaml", "    matrix:", "    checks: {where: {entry: 'gate:where'}}\n    matrix:")
    built.write("gate.py", "import os\ndef where(spec): return {'on_ray': 'leapp-node-' in os.getcwd()}")
    built.env["ROBOT_GAIN"] = "ab"
    local = built.copy(tmp_path / "local")
    built.env |= RAY | {"RAY_ADDRESS": address}
    with built.start("build", "--executor", "ray", "--cache", tmp_path / "cache") as process:
        wait_until(lambda: (marker.exists() and marker.read_text()) or process.poll() is not None, 300)
        assert process.poll() is None, process.communicate()[1]
        ancestors = psutil.Process(int(marker.read_text())).parents()
        assert head in ancestors
        next(each for each in ancestors if each.cmdline()[0].startswith("ray::")).kill()
        stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    assert "this machine instead" not in stderr
    assert "GPU 0" in "".join(log.read_text() for log in built.root.glob(".leapp/logs/*drive-trace*"))
    assert stderr.count("on_ray: true") == 2, stderr
    local.build()
    assert len(bundles(built)) == 2
    assert bundles(built) == bundles(local)


def test_a_client_tries_again_only_if_the_heads_server_failed_to_start():
    def init(*_, **__):
        raise RuntimeError(failures.pop(0))

    failures = ["Initialization failure from server", "Traceback\nconnection refused", "unused"]
    with pytest.raises(LeappError, match=r"cluster: connection refused\nhelp: .*ray://"):
        cluster._join(SimpleNamespace(init=init), "ray://127.0.0.1:1")


def test_a_worker_with_other_versions_is_refused():
    wanted = cluster_node.toolchain() | {"torch": "1.0"}
    with pytest.raises(LeappError, match=r"worker has torch .* this machine has 1\.0"):
        cluster_node.run_assignment(cluster_node.Assignment(None, "", None, {}, {}, wanted))
