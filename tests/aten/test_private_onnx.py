"""Pins the private parts of torch's two ONNX exporters."""

import onnx
import pytest
import torch

from leapp_build.aten.private import onnx as private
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
    private.load_decompositions()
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
