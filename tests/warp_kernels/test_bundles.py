import numpy as np
import pytest
import warp as wp

import leapp_build as leapp
from leapp_build import annotate

wp.set_module_options({"enable_backward": False, "optimization_level": 0})


@wp.kernel
def lean(gravity: wp.array(dtype=wp.vec3), yaw: float, tilt: wp.array(dtype=wp.vec3), counts: wp.array(dtype=int)):
    robot = wp.tid()
    seen = wp.quat_rotate_inv(wp.quat_rpy(0.0, 0.0, yaw), wp.normalize(gravity[robot]))
    if seen.z < 0.0:
        tilt[robot] = wp.lerp(tilt[robot], seen, 0.5)
        wp.atomic_add(counts, int(seen.x * 3.0) % 2, 1)


class Controller:
    def __init__(self):
        self.tilt = wp.zeros(4, dtype=wp.vec3)

    def step(self, gravity):
        gravity = annotate.input_tensors("lean", {"gravity": wp.array(gravity, dtype=wp.vec3)})
        counts = wp.zeros(3, dtype=int)
        with annotate.warp_op("lean"):
            wp.launch(lean, 4, [gravity, 0.3, self.tilt, counts])
        tilt, counts = annotate.output_tensors(
            "lean", {"now": wp.clone(self.tilt), "counts": counts}, export_with="onnx"
        )
        return {"lean/now": tilt.numpy(), "lean/counts": counts.numpy()}


def test_warp_arrays_are_ports_and_the_bundle_is_plain_onnx(tmp_path):
    ticks = np.random.default_rng(0).standard_normal((20, 4, 3), dtype="float32")
    controller = Controller()
    with leapp.start("robot", save_path=str(tmp_path)):
        for gravity in ticks[:2]:
            controller.step(gravity)
    leapp.compile_graph(visualize=False)
    manager, controller = leapp.InferenceManager(str(tmp_path / "robot")), Controller()
    for gravity in ticks:
        got = manager.run_policy({"lean/gravity": gravity})
        for name, want in controller.step(gravity).items():
            assert got[name] == pytest.approx(want, abs=1e-5)
