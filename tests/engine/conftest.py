import pytest
from filelock import FileLock

from tests.support import Project, robot


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Makes a folder once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent

    def make(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return make


@pytest.fixture(scope="session")
def original(once):
    """The robot project, built, with its results in the shared cache `../cache`. Tests leave it alone."""
    return Project(once("robot", lambda folder: robot(folder / "project").build("--cache", "../cache")) / "project")


@pytest.fixture
def built(original, tmp_path):
    return original.copy(tmp_path / "project")
