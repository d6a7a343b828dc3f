"""What only the real command shows."""

import onnx
from onnx import helper

from tests.support import Project

MANIFEST = """\
    version: 1
    pipelines:
      mön robot:
        backend: none
        backend_params: {copy_original_model: true}
        nodes:
          a:
            entry: steps:negate
            backend_params: {model_path: 'my models\\Neg\\m.onnx'}
            inputs: {x: {shape: [3]}, spare: {shape: [3]}}
            outputs: [y]
          関節:
            backend_params: {model_path: my models/Exp/m.onnx}
            inputs: {x: {from: a/y}}
            outputs: [y]
          fixed:
            entry: steps:fixed
            inputs: {x: {shape: [3]}}
            outputs: [y]
            backend: jit
    """
STEPS = """
    import torch

    def negate(x, spare):
        return -x

    def fixed(x):
        return torch.ones(3)
    """


def test_prebuilt_files_of_one_name_with_an_unused_input_and_a_warning_with_no_line_of_code(tmp_path):
    project = Project(tmp_path, {"leapp.yaml": MANIFEST, "steps.py": STEPS})
    x, spare, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]) for name in ("x", "spare", "y"))
    for operator in ("Neg", "Exp"):
        graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", [x, spare], [y])
        (folder := tmp_path / "my models" / operator).mkdir(parents=True)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "m.onnx"
        )
    said = project.build().stderr
    assert "depends on no input\n  --> leapp.yaml:17:" in said
    assert {"m.onnx", "関節/m.onnx"} <= project.bundle("mön robot").keys()
    assert round(float(project.tick("mön robot")["関節/y"][0]), 3) == 0.368
