import numpy as np
import pytest

from leapp_build.errors import TraceError
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.recipe import Input, NodeOptions
from leapp_build.ir.tensors import load_tensors, save_tensors
from leapp_build.trace.probes.feeds import Feed

DOUBLE = "def f(x): return torch.mul(x, 2)"


def probes(feed):
    return np.stack([feed.probe(index) for index in range(8)])


def test_values_depend_on_the_seed_the_node_and_the_port_alone():
    def value(seed, node, port):
        return Feed(node, Port(port, "float32", (8,)), seed).ordinary(0).tobytes()

    assert value(0, "a", "x") == value(0, "a", "x")
    assert len({value(0, "a", "x"), value(1, "a", "x"), value(0, "b", "x"), value(0, "a", "y")}) == 4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint64"])
def test_probes_keep_dtype_and_range_and_reach_its_ends(dtype):
    values = probes(Feed("n", Port("x", dtype, (40,)), 0, (2, 100)))
    assert values.dtype.name == dtype
    assert 2 <= values.min() < 4
    assert 98 < values.max() <= 100


def test_probes_without_a_range_are_large_and_finite():
    values = probes(Feed("n", Port("x", "float16", (40,)), 0))
    assert np.isfinite(values).all()
    assert values.min() < -1000 < 1000 < values.max()
    assert probes(Feed("n", Port("x", "float32", (40,)), 0, (1, np.inf))).min() >= 1


def test_integers_without_a_range_stay_valid():
    tokens = probes(Feed("n", Port("x", "int64", (2, 9)), 0, known=[np.arange(100, 118).reshape(2, 9)]))
    assert (tokens.min(), tokens.max()) == (100, 117)
    for known in ([], [np.ones((2, 9), np.int64)]):
        masks = probes(Feed("n", Port("x", "int64", (2, 9)), 0, known=known))
        assert set(masks.flat) == {0, 1}
        assert masks[..., 0].all()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_samples_file_gives_the_ticks_their_values(project, name):
    rows = np.arange(12.0).reshape(3, 4)
    np.save("x.npy", rows)
    np.savez("x.npz", other=rows[0], x=rows)
    save_tensors({"only": rows}, project.root / "x.safetensors")
    project.write(DOUBLE)
    traced = project.declare(entry="user:f", inputs=[Input("x", samples=name)], options=NodeOptions(ticks=4)).passes()
    assert traced.node.inputs[0] == Port("x", "float32", (4,))
    np.testing.assert_array_equal([tick.inputs["x"] for tick in traced.runs("rollout")], rows[[0, 1, 2, 0]])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (Input("x"), "has no `shape`"),
        (Input("x", (10**6, 10**6)), "the limit is"),
        (Input("x", samples="row.npy"), "did you mean `rows.npy`"),
        (Input("x", (5,), samples="rows.npy"), r"holds \[3, 4\]"),
        (Input("x", dtype="int64", samples="rows.npy"), "cannot hold"),
        (Input("x", samples="user.py"), "cannot read user.py"),
        (Input("x", (4,), fed_back=True, initial=[1, 2]), r"`initial` of shape \[2\]"),
    ],
)
def test_a_bad_input_is_explained(project, spec, message):
    np.save("rows.npy", np.full((3, 4), 0.5))
    project.write(DOUBLE)
    with pytest.raises(TraceError, match=message):
        project.declare(entry="user:f", inputs=[spec])


def test_a_fed_back_input_starts_from_its_initial_value(project):
    project.write(DOUBLE)
    traced = project.declare(entry="user:f", inputs=[Input("x", (2,), fed_back=True, initial=[1, 2])]).passes()
    assert load_tensors(traced.files.initial)["x"].tolist() == [1, 2]


def test_from_takes_the_producers_values_and_dynamic_axes(project):
    project.write("def up(x): return torch.exp(x)\ndef down(y): return torch.log(y).sum(-1)")
    options = NodeOptions({"x": {0: Dim("batch")}})
    up = project.declare(entry="user:up", inputs=[Input("x", (2, 4))], options=options)
    down = project.declare({"y": up.output("y")}, entry="user:down", inputs=[Input("y")], outputs=["z"]).passes()
    assert down.node.inputs[0].dynamic == {0: Dim("batch")}
    assert {len(tick.inputs["y"]) for tick in down.runs("size")} == {1, 3}
    np.testing.assert_array_equal(down.runs("rollout")[20].inputs["y"], up.runs("rollout")[20].outputs["y"])
    with pytest.raises(TraceError, match="its producer gives"):
        project.declare({"y": up.output("y")}, entry="user:down", inputs=[Input("y", (2, 5))])


def test_tracing_again_gives_the_same_bytes(project):
    first, second = (project.declare(module="torch.nn:Linear", args=[4, 2]).folder for _ in range(2))
    assert {path.name: path.read_bytes() for path in first.iterdir()} == {
        path.name: path.read_bytes() for path in second.iterdir()
    }
