import shutil
import socket
import subprocess
import sys
import threading
import urllib.request

import pytest

from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store import remote
from leapp_build.engine.store.local import Store, TaskResult
from leapp_build.engine.store.shared import SharedCache
from tests.engine.test_least_work import spy_on_imports
from tests.support import Project, free_port, save_checkpoint, wait_until

SECRET = "dummy-secret-key"


@pytest.fixture
def cache(original, tmp_path):
    return shutil.copytree(original.root.parent / "cache", tmp_path / "cache")


def test_a_fresh_clone_restores_everything_without_torch(original, cache, tmp_path):
    clone = original.clone(tmp_path / "elsewhere" / "clone")
    clone.env["LEAPP_CACHE"] = str(cache)
    imported = spy_on_imports(clone, tmp_path)
    assert set(clone.build().work.values()) == {"restored"}
    assert clone.bundle() == original.bundle()
    assert "torch" not in imported()
    assert not any(bytes(original.root) in path.read_bytes() for path in cache.rglob("*") if path.is_file())


def test_a_read_only_clone_refits_from_the_shared_lowering_and_adds_nothing(original, cache, tmp_path):
    clone, before = original.clone(tmp_path / "clone"), Project(tmp_path).bundle("cache", ".")
    save_checkpoint(clone.root / "policy.safetensors", 1)
    assert clone.build("--cache", cache, "--cache-read-only").work["export policy"] == "refit"
    assert Project(tmp_path).bundle("cache", ".") == before


def test_a_damaged_object_gives_one_warning_a_right_build_and_is_mended(original, cache, tmp_path):
    for name in ("drive.pt", "robot.png"):
        (stored,) = cache.rglob(original.bundle()[name])
        stored.write_bytes(stored.read_bytes()[::-1])
    clone = original.clone(tmp_path / "clone")
    (warning,) = clone.build("--cache", cache).json["warnings"]
    assert "damaged" in warning
    assert clone.bundle() == original.bundle()
    assert set(original.clone(tmp_path / "next").build("--cache", cache).work.values()) == {"restored"}


def test_a_failed_validation_is_not_shared(built, tmp_path):
    built.edit("leapp.yaml", "rtol: 1e-3", "rtol: 0, atol: 0, strict: false")
    built.edit("leapp.yaml", "backend: jit", "backend: none\n        backend_params: {model_path: old.pt}")
    shutil.copy(built.root / "build/robot/drive.pt", built.root / "old.pt")
    built.edit("drive.py", "0.25", "0.75")
    assert built.build("--cache", tmp_path / "cache").json["warnings"]
    assert not list((tmp_path / "cache").rglob(built.bundle()["robot.yaml"]))


def test_concurrent_writers_leave_a_whole_cache(original, tmp_path):
    writers = [original.copy(tmp_path / name).start("build", "--cache", tmp_path / "cache") for name in "abc"]
    assert [writer.communicate() and writer.returncode for writer in writers] == [0, 0, 0]
    assert set(original.clone(tmp_path / "clone").build("--cache", tmp_path / "cache").work.values()) == {"restored"}


def test_a_cache_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_PATIENCE_SECONDS", 0.1)
    released = threading.Event()
    monkeypatch.setattr(remote._Folder, "get", lambda *_: released.wait())
    shared = SharedCache(str(tmp_path / "cache"), Store(tmp_path / ".leapp"))
    assert shared.find("0" * 64, str) is None
    released.set()
    assert "too slow" in shared.warning.message


def test_any_fsspec_url_serves(tmp_path):
    url, (writer, reader) = f"memory://{tmp_path.name}", (Store(tmp_path / name) for name in "ab")
    (tmp_path / "model").write_bytes(b"weights")
    result = TaskResult({"model": writer.take(tmp_path / "model")}, None, {Question("env", "GAIN"): "2"})
    SharedCache(url, writer).share_all({"0" * 64: result})
    assert SharedCache(url, reader).find("0" * 64, lambda _: "3") is None
    assert SharedCache(url, reader).find("0" * 64, lambda _: "2") == result
    assert reader.holds(result)


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


@pytest.fixture
def s3():
    pytest.importorskip("s3fs")
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with socket.socket() as probe:
                wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(urllib.request.Request(f"http://127.0.0.1:{port}/team", method="PUT")).close()
            yield s3_environment(port)
        finally:
            server.kill()


def test_s3_restores_a_fresh_clone(built, s3, tmp_path):
    built.env |= s3
    assert built.build("--cache", "s3://team/leapp").json["warnings"] == []
    clone = built.clone(tmp_path / "clone")
    assert set(clone.build("--cache", "s3://team/leapp").work.values()) == {"restored"}
    assert clone.bundle() == built.bundle()


def test_an_unreachable_cache_gives_one_warning_without_credentials(built):
    pytest.importorskip("s3fs")
    built.env |= s3_environment(free_port())
    built.edit("leapp.yaml", "ankle", "foot")
    build = built.build("--cache", f"s3://dummy:{SECRET}@team/leapp")
    assert len(build.json["warnings"]) == 1
    assert build.work == {"bundle robot": "ran"}
    assert SECRET not in build.stderr
    assert not any(SECRET.encode() in path.read_bytes() for path in built.root.rglob("*") if path.is_file())
