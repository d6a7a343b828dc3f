"""Pins the private parts of torch's two ONNX exporters."""

import onnx
import pytest
import torch
from onnxscript import opset18 as op

from leapp_build.aten.private import onnx as private
from leapp_build.aten.private.export import writes_in_place
from leapp_build.aten.private.onnx_torchscript import ScriptGraph, has_symbolic
from leapp_build.ir.graph import Ref, Value

aten = torch.ops.aten
VECTOR = Value("float32", (3,))


def test_schemas_and_decompositions():
    assert private.schema(aten.relu.default).name == "aten::relu"
    assert private.schema(torch.relu) is None
    assert private.decomposition(aten.linear.default) is aten.linear.default
    assert private.decomposition(aten.silu.default) is not None
    assert private.decomposition(aten._linalg_eigh.default) is None


def test_a_fake_trace_is_functional_and_keeps_sizes_symbolic():
    module, size_of = private.trace_fake(lambda x: [x.sin().add_(1)], [Value("float32", ("batch", 2))])
    _, _, last, _ = module.graph.nodes
    assert last.target is aten.add.Tensor
    assert [size_of(size) for size in last.meta["val"].shape] == ["batch", 2]
    with pytest.raises(Exception) as caught:  # noqa: B017, RUF100
        private.trace_fake(lambda x: x.unbind(), [Value("float32", ("batch",))])
    assert "fixed size" in private.explain(caught.value)


def test_the_library_records_nodes():
    gelu = [private.library_function(aten.gelu.default, opset) for opset in (18, 20)]
    assert None not in gelu
    result, nodes, _ = private.record(
        private.library_function(aten.sin.default, 18), [private.symbolic_tensor()], {}, 18
    )
    assert [node.op_type for node in nodes] == ["Sin"] and result is nodes[0].outputs[0]


def test_a_node_has_the_outputs_that_its_attributes_ask_for():
    x = private.symbolic_tensor()
    assert len(private.record(lambda: op.Split(x, num_outputs=3), [], {}, 18)[0]) == 3
    assert len(private.record(lambda: op.BatchNormalization(x, x, x, x, x), [], {}, 18)[1][0].outputs) == 1


def test_batch_norm_decomposes_without_writing_to_its_statistics():
    function = private.decomposition(aten._native_batch_norm_legit_no_training.default)
    module, _ = private.trace_fake(lambda *x: function(*x, 0.1, 1e-5), [Value("float32", (2, 3)), *[VECTOR] * 4])
    assert not [node for node in module.graph.nodes if writes_in_place(node.target)]
    x, *statistics = torch.randn(2, 3), *torch.rand(4, 3)
    torch.testing.assert_close(module(x, *statistics)[0], torch.batch_norm(x, *statistics, False, 0.1, 1e-5, False))


def test_a_script_graph_exports_and_names_its_culprit():
    assert has_symbolic(aten.sin.default, 17) and not has_symbolic(aten._linalg_eigh.default, 17)
    script = ScriptGraph([VECTOR])
    script.call(aten.sin.default, {"self": Ref(0)}, [VECTOR], "first")
    assert [node.op_type for node in onnx.load_model_from_string(script.export([Ref(1)], 17)).graph.node] == ["Sin"]
    script = ScriptGraph([VECTOR])
    script.call(aten.lgamma.default, {"self": Ref(0)}, [VECTOR], "second")
    with pytest.raises(RuntimeError) as caught:
        script.export([Ref(1)], 17)
    assert "second" in script.culprit(caught.value)
