"""These need a GPU. With TF32, the LSTM and the wide products would miss the tolerances."""

import numpy as np
import pytest
import torch

from leapp_build import InferenceManager
from tests.support import Project

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU")

POLICY = """
    import leapp, torch
    from leapp import annotate

    def run(backend=None):
        torch.set_float32_matmul_precision("high")
        memory, head = torch.nn.LSTM(256, 256).cuda(), torch.nn.Linear(256, 256).cuda()
        for _ in range(3):
            x = annotate.input_tensors("n", {"x": torch.randn(4, 64, 256, device="cuda")})
            annotate.output_tensors("n", {"y": 100 * head(memory(x)[0])}, export_with=backend)
    """
SCRIPT = """
    import leapp, torch
    from leapp import annotate

    assert torch.cuda.is_available()
    leapp.start("robot", save_path="build")
    x = annotate.input_tensors("n", {"x": torch.randn(3)})
    annotate.output_tensors("n", {"y": 2 * x}, export_with="pt2")
    leapp.stop()
    leapp.compile_graph()
    """


@pytest.mark.parametrize("backend", ["jit", "pt2"])
def test_a_policy_that_is_traced_on_a_gpu_validates_and_runs_there_as_on_the_cpu(tmp_path, backend):
    settings = f"entry: 'policy:run', backend: {backend}, validation: {{atol: 1e-4}}"
    Project(tmp_path, {"policy.py": POLICY, "leapp.yaml": f"version: 1\npipelines: {{robot: {{{settings}}}}}"}).build()
    given = {"n/x": np.random.default_rng(0).standard_normal((4, 64, 256), dtype="float32")}
    managers = (InferenceManager(tmp_path / "build/robot", device=device) for device in ("cpu", "cuda"))
    on_cpu, on_gpu = (manager.run_policy(given)["n/y"] for manager in managers)
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-4, atol=1e-4)


def test_a_script_that_has_only_asked_for_the_gpu_exports(tmp_path):
    project = Project(tmp_path, {"script.py": SCRIPT})
    done = project.leapp("run", "script.py")
    assert done.returncode == 0, done.stderr
    assert project.tick()["n/y"] == pytest.approx([2, 2, 2])
