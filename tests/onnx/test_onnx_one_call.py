"""`leapp_build.onnx`."""

import io

import onnx
import pytest
import torch
from torch import nn

from leapp_build.errors import LeappError
from leapp_build.onnx import (
    VerificationError,
    check_model_weights,
    export,
    is_supported,
    match_input_parameters,
    verify,
)

X = torch.linspace(-1, 1, 12).reshape(3, 4)


@pytest.fixture
def mlp():
    return nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2)).eval()


def first_axis(value):
    return value.type.tensor_type.shape.dim[0].dim_param


def test_a_path_a_file_and_a_proto_hold_the_same_model(mlp, tmp_path):
    proto, file = export(mlp, (X,), verify=True), io.BytesIO()
    assert export(mlp, X, tmp_path / "m.onnx") is None
    export(torch.export.export(mlp, (X,)), f=file, verify=True)
    assert onnx.load(tmp_path / "m.onnx") == proto == onnx.load_model_from_string(file.getvalue())
    export(mlp, X, tmp_path / "big.bin", external_data=True)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["big.bin", "big.bin.data", "m.onnx"]
    assert verify(tmp_path / "big.bin", mlp(X), X)


@pytest.mark.parametrize(
    "dynamic",
    [
        {"dynamic_axes": {"obs": {0: "batch"}, "action": {0: "batch"}}},
        {"dynamic_shapes": ({0: torch.export.Dim("batch")},)},
        {"dynamic_shapes": {"input": {0: "batch"}}},
    ],
)
def test_dynamic_sizes(mlp, dynamic):
    proto = export(mlp, (X,), input_names=["obs"], output_names=["action"], **dynamic)
    assert [first_axis(proto.graph.input[0]), first_axis(proto.graph.output[0])] == ["batch", "batch"]
    assert verify(proto, mlp(X[:1]), {"obs": X[:1]})


def test_a_function_with_keywords_and_nested_results():
    def control(error, *, gain):
        return {"effort": error * gain, "parts": (error.abs(),)}

    proto = export(
        control, (X,), kwargs={"gain": X}, backend="onnx-torchscript", dynamic_axes={"error": [], "gain": []}
    )
    assert [each.name for each in proto.graph.input] == ["error", "gain"]
    assert verify(proto, control(X, gain=X + 1), [X, X + 1])


def test_verify_reports_or_raises(mlp):
    proto = export(mlp, (X,), output_names=["action"])
    result = verify(proto, mlp(X) + 1, X)
    assert not result and result.max_abs_error == pytest.approx(1, abs=1e-4)
    with pytest.raises(VerificationError, match="`action` is off"):
        verify(proto, mlp(X) + 1, X, raise_on_mismatch=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 17}, "opset_version"),
        ({"input_names": ["obs"], "dynamic_axes": {"ob": [0]}}, "did you mean `obs`"),
        ({"input_names": ["obs"], "dynamic_axes": {"obs": [1]}}, "cannot capture|fixes its size"),
        ({"external_data": True}, "give a path"),
    ],
)
def test_mistakes_are_named(mlp, options, message):
    with pytest.raises(LeappError, match=message):
        export(mlp, (X,), **options)


def test_check_model_weights(mlp):
    proto = export(mlp, (X[0],))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X.numpy(), "stray"))
    rows = check_model_weights(mlp, proto)
    assert rows[:2] == [("0.weight", "transposed", (4, 32), (32, 4)), ("0.bias", "matched", (32,), (32,))]
    assert rows[-1].status == "unknown" and "stray" in proto.metadata_props[0].value


def test_one_graph_runs_another_modules_weights(mlp):
    proto = export(mlp, (X,), weights_as_inputs=True, verify=True)
    other = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    assert verify(proto, other(X), match_input_parameters(other, [each.name for each in proto.graph.input], (X,)))


def test_is_supported():
    assert all(map(is_supported, [torch.ops.aten.relu.default, torch.ops.aten.add, torch.atan2, "aten::linalg_inv"]))
    assert not any(map(is_supported, [torch.ops.aten.linalg_eig.default, "aten.no_such_operator", print]))
