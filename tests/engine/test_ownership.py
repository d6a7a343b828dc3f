"""Which files the store trusts, and which files publishing may replace."""

import os
import shutil

import pytest

from leapp_build.bundle import publish
from leapp_build.engine.store.digests import FileDigests, hash_file
from leapp_build.engine.store.local import Store, TaskResult
from leapp_build.engine.store.lock import exclusive
from leapp_build.errors import BundleError
from leapp_build.reports.outcome import Progress
from leapp_build.runtime.checksums import write_sums
from tests.support import Project

SPEC = "models:\n  old:\n    model_path: old.pt\nleapp config version: '1.3'\n"


def put(tmp_path, files, earlier=None, is_input=lambda _: False):
    shutil.rmtree(tmp_path / "made", ignore_errors=True)
    made = Project(tmp_path / "made", files).root
    write_sums(made)
    sources = {path.name: publish.Source(path, hash_file(path)) for path in made.iterdir()}
    publish.publish(tmp_path / "robot", sources, earlier or {}, FileDigests().of, is_input)
    return {name: source.sha256 for name, source in sources.items()}


def test_an_input_inside_its_bundle_outlives_it(tmp_path):
    model = Project(tmp_path, {"robot/mine.onnx": "weights"}).root / "robot/mine.onnx"
    earlier = put(tmp_path, {"robot.yaml": "1", "mine.onnx": "weights"})
    assert publish.unpublish(model.parent, earlier, FileDigests().of, model.__eq__) == 2
    put(tmp_path, {"robot.yaml": "2"}, earlier, model.__eq__)
    assert model.read_text() == "weights"


def test_nvidias_bundle_is_overwritten_and_nothing_of_it_deleted(tmp_path):
    project = Project(tmp_path, {"robot/robot.yaml": SPEC, "robot/old.pt": "", "robot/robot.png": "theirs"})
    put(tmp_path, {"robot.yaml": "ours", "robot.png": "ours"})
    assert project.bundle(output=".").keys() == {"SHA256SUMS", "robot.yaml", "robot.png", "old.pt"}


def test_a_users_own_checksums_make_no_file_ours(tmp_path):
    project = Project(tmp_path, {"robot/robot.yaml": "mass: 35", "robot/notes": ""})
    write_sums(tmp_path / "robot")
    with pytest.raises(BundleError, match="did not write"):
        put(tmp_path, {"robot.yaml": "ours"})
    assert len(project.bundle(output=".")) == 3


def test_a_large_object_damaged_under_its_old_mtime_is_not_trusted(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(1 << 20))
    store = Store(tmp_path / ".leapp")
    digest = store.take(tmp_path / "weights")
    store.digests.save()
    path, before = store.path(digest), store.path(digest).stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"x" * (1 << 20))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not Store(tmp_path / ".leapp").has(digest)


def test_junk_in_place_of_the_stores_files_and_folders_gives_way(tmp_path):
    state = Project(tmp_path / ".leapp", dict.fromkeys(["lock/x", "tmp", "v2/records", "v2/objects"], "junk")).root
    with exclusive(state, Progress()), (store := Store(state)).scratch() as folder:
        (folder / "model").write_text("weights")
        store.record("0" * 64, result := TaskResult(store.take_folder(folder)))
    assert Store(state).find("0" * 64, str) == result
