import pytest


@pytest.fixture(autouse=True, scope="package")
def warp_on_the_cpu(tmp_path_factory):
    wp = pytest.importorskip("warp")
    wp.config.kernel_cache_dir = str(tmp_path_factory.getbasetemp().parent / "warp-kernels")
    with wp.ScopedDevice("cpu"):
        yield
