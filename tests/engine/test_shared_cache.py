import asyncio
import base64
import functools
import http.server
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


def result_in(store, content, *variables):
    (file := store.scratch_path()).write_bytes(content)
    return TaskResult({"model": store.take(file)}, None, {Question("env", name): "2" for name in variables})


def assert_traces_travel(tmp_path, write_url, read_url):
    writer, reader = (Store(tmp_path / name) for name in "ab")
    results = {
        str(index) * 64: result_in(writer, bytes([index]) * (1 + (index == 8) * 2_200_000), "GAIN")
        for index in range(9)
    }
    (sharing := SharedCache(write_url, writer)).share_all(results)
    cache = SharedCache(read_url, reader)
    for key, result in results.items():
        assert cache.find(key, lambda _: "3") is None
        assert cache.find(key, lambda _: "2") == result, (sharing.warning, cache.warning)
        assert reader.holds(result)
    assert cache.find("f" * 64, str) is None
    assert (sharing.warning, cache.warning) == (None, None)
    return cache


def test_another_fsspec_driver_serves(tmp_path):
    assert_traces_travel(tmp_path, *[f"memory://{tmp_path.name}"] * 2)


def test_a_web_server_that_lists_nothing_restores_traces_and_is_read_only(tmp_path, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"dummy:a@b").decode()
            return super().send_head() if known else self.send_error(401)

        def list_directory(self, _):
            self.send_error(403)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/team cache"
        assert assert_traces_travel(tmp_path, str(tmp_path / "team cache"), f"http://dummy:a%40b@{place}").read_only
        (refused := SharedCache(f"http://{place}", Store(tmp_path / "c"))).find("0" * 64, str)
        server.shutdown()
    assert "cannot be used" in refused.warning.message


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    """A server over `tmp_path` that takes the key in a new home folder. Gives its URL and its line of known_hosts."""
    asyncssh = pytest.importorskip("asyncssh")
    host, user = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    (tmp_path / ".ssh").mkdir()
    user.write_private_key(tmp_path / ".ssh/id_ed25519")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host],
            authorized_client_keys=asyncssh.import_authorized_keys(user.export_public_key().decode()),
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(tmp_path)),
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    port = server.get_port()
    yield f"sftp://dummy@127.0.0.1:{port}/cache", f"[127.0.0.1]:{port} {host.export_public_key().decode()}"
    loop.call_soon_threadsafe(server.close)


def test_sftp_serves_once_its_host_is_known(tmp_path, sftp, monkeypatch):
    monkeypatch.setattr(remote, "_PATIENCE_SECONDS", 120)  # The server shares this process, on a busy machine.
    url, known_host = sftp
    (stranger := SharedCache(url, Store(tmp_path / "c"))).find("0" * 64, str)
    assert "known_hosts" in stranger.warning.hint
    (tmp_path / ".ssh/known_hosts").write_text(known_host)
    assert_traces_travel(tmp_path, url, url)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(("before", "after"), [("", ""), ("A", "A"), ("", "A"), ("A", "AB"), ("AB", "A")])
def test_a_forced_result_replaces_a_stale_one_whatever_each_has_read(tmp_path, before, after):
    key, url, two = "0" * 64, str(tmp_path / "cache"), lambda _: "2"
    store, late, clone = (Store(tmp_path / name) for name in "abc")
    stale, new = result_in(store, b"stale", *before), result_in(store, b"new", *after)
    for result, displace in ((stale, None), (new, two)):
        store.record(key, result, displace=displace)
        SharedCache(url, store).share_all({key: result}, displace=displace)
    SharedCache(url, late).share_all({key: result_in(late, b"stale", *before)})
    assert store.find(key, two) == SharedCache(url, clone).find(key, two) == new
    assert not after or SharedCache(url, clone).find(key, lambda _: "3") is None


def test_a_result_that_was_forced_without_the_cache_replaces_the_shared_one_later(tmp_path):
    key, url, store = "0" * 64, str(tmp_path / "cache"), Store(tmp_path / "a")
    for content in (b"stale", b"new"):
        SharedCache(url, store).share_all({key: (result := result_in(store, content))})
    assert SharedCache(url, Store(tmp_path / "b")).find(key, str) == result


def test_force_mends_the_cache_for_every_fresh_clone(tmp_path):
    manifest = """
        version: 1
        defaults: {backend: jit, validation: {ticks: 1, probes: 0}}
        pipelines: {robot: {nodes: {n: {entry: 'n:f', inputs: {x: {shape: [1]}}, outputs: [y]}}}}
        """
    unseen = "import ctypes\nlibc = ctypes.CDLL(None)\ngain = 3 if libc.getenv(b'UNSEEN') else 2\n"
    project = Project(tmp_path / "project", {"leapp.yaml": manifest, "n.py": unseen + "def f(x): return x * gain"})
    project.env["LEAPP_CACHE"] = str(tmp_path / "cache")
    project.build()
    project.env["UNSEEN"] = "1"
    project.build("--force")
    assert set((clone := project.clone(tmp_path / "clone")).build().work.values()) == {"restored"}
    assert clone.tick()["n/y"] == 3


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
