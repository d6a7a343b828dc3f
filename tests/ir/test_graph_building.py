from dataclasses import replace

import pytest

from leapp_build.backends.base import ExportJob
from leapp_build.errors import ExportError, Location
from leapp_build.ir.builder import GraphBuilder, isolated
from leapp_build.ir.checker import check_graph
from leapp_build.ir.graph import VARYING, Graph, Op, Origin, Ref, Value, Weight
from leapp_build.ir.port import Dim, Port

X, GAIN = Port("x", "float32", (4, 2), {0: Dim("batch")}), Weight("gain", "float32", (2,))
ROWS, COLUMN = Value("float32", ("batch", 2)), Value("float32", ("batch",))


def built():
    builder = GraphBuilder(X, GAIN)
    (scaled,) = builder.add(Op("aten.mul.Tensor", tuple(builder.given), {}, (ROWS,)))
    columns = Op("aten.unbind.int", (scaled, 1), {}, (COLUMN, COLUMN), unpacks=True)
    _, second = builder.add(columns, Origin(Location("gait.py", 7)))
    return builder.finish([second]), tuple(builder.origins)


def test_the_builder_numbers_inputs_weights_and_outputs_in_turn():
    graph, origins = built()
    assert [op.args for op in graph.ops] == [(Ref(0), Ref(1)), (Ref(2), 1)]
    assert graph.results == (Ref(4),)
    assert graph.values() == [ROWS, Value("float32", (2,)), ROWS, COLUMN, COLUMN]
    assert graph.outputs == (Port("output_0", "float32", (1,), {0: Dim("batch")}),)
    assert list(check_graph(graph, origins)) == []


def test_the_builder_refuses_what_would_renumber_earlier_values():
    with pytest.raises(ValueError, match="`x` comes too late"):
        GraphBuilder(GAIN, X)
    builder = GraphBuilder(X)
    builder.add(Op("aten.relu.default", (Ref(0),), {}, (ROWS,)))
    with pytest.raises(ValueError, match="`gain` comes too late"):
        builder.declare(GAIN)


def test_an_isolated_operation_takes_each_value_once():
    values = [ROWS, Value("int64", None), Value("float32", (VARYING, 2))]
    graph, reads = isolated(Op("aten.cat.default", ((Ref(2), Ref(2)),), {"dim": Ref(1)}, (values[2],)), values)
    assert reads == [Ref(1), Ref(2)]
    assert graph.given() == [Value("int64", ()), values[2]]
    assert (graph.ops[0].args, graph.ops[0].kwargs) == (((Ref(1), Ref(1)),), {"dim": Ref(0)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": (Ref(3), 1)}, "reads value 3, which nothing before it computes"),
        ({"kwargs": {"dim": (Ref(-1),)}}, "reads value -1, which nothing before it computes"),
        ({"args": (Ref(2), 1j)}, "takes 1j, which a graph cannot hold"),
        ({"unpacks": False}, "returns one value, but has 2 outputs"),
    ],
)
def test_a_malformed_operation_is_named_before_it_reaches_a_backend(change, message):
    graph, origins = built()
    with pytest.raises(ExportError) as caught:
        ExportJob(replace(graph, ops=(graph.ops[0], replace(graph.ops[1], **change))), origins=origins)
    assert str(caught.value) == f"gait.py:7: `aten.unbind.int` (operation 1) {message}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"results": ()}, "1 outputs, but 0 results"),
        ({"results": (Ref(5),)}, "`output_0` is value 5, which nothing computes"),
        ({"results": (Ref(2),)}, "declared as float32 [1], but computed as float32 ['batch', 2]"),
        ({"outputs": (Port("y", "int64", (4,)),)}, "`y` is declared as int64 [4], but computed as float32"),
    ],
)
def test_an_output_must_be_what_the_graph_computes(change, message):
    (fault,) = check_graph(replace(built()[0], **change))
    assert message in fault.message


def test_the_graph_of_a_prebuilt_model_needs_only_ports():
    assert list(check_graph(Graph((X,), (), (), (X,), ()))) == []
