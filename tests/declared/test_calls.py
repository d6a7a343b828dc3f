import sys

import numpy as np
import pytest
import torch

from leapp_build.errors import TraceError
from leapp_build.ir.recipe import DeclaredRecipe, Input, Output, State
from leapp_build.trace.declared.runner import Code
from leapp_build.trace.loading import Restarter

A, B = Input("a", (3,)), Input("b", (3,))


def first(traced):
    tick = traced.passes().runs("trace")[0]
    return {**tick.inputs, **{f"out {name}": value for name, value in tick.outputs.items()}}


@pytest.mark.parametrize(
    ("signature", "call_args"),
    [
        ("b, a", None),
        ("p, q", None),
        ("b, p", None),
        ("p, /, *, b", None),
        ("p, gain, q", {"gain": 1}),
        ("p, q, gain", [1]),
    ],
)
def test_inputs_go_by_keyword_where_names_match_and_else_in_order(project, signature, call_args):
    left, right = "a" if "a" in signature.split(", ") else "p", "b" if "b" in signature else "q"
    project.write(f"def f({signature}): return torch.sub({left}, {right})")
    tick = first(project.declare(entry="user:f", inputs=[A, B], call_args=call_args))
    np.testing.assert_array_equal(tick["out y"], tick["a"] - tick["b"])


@pytest.mark.parametrize("annotation", ["Mapping[str, Tensor]", "dict[str, Tensor]"])
def test_an_annotation_may_exist_only_for_the_type_checker(project, annotation):
    head = "import typing\nif typing.TYPE_CHECKING: from collections.abc import Mapping; from torch import Tensor\n"
    annotation = annotation if sys.version_info >= (3, 14) else repr(annotation)
    project.write(f"{head}def f(obs: {annotation}): return obs['a'] - obs['b']")
    tick = first(project.declare(entry="user:f", inputs=[A, B]))
    np.testing.assert_array_equal(tick["out y"], tick["a"] - tick["b"])


@pytest.mark.parametrize(
    "source",
    [
        "def f(*both): return torch.sub(*both)",
        "def f(**both): return torch.sub(both['a'], both['b'])",
        "def f(obs: dict[str, torch.Tensor]): return obs['a'] - obs['b']",
    ],
)
def test_open_signatures_and_mappings_take_all_inputs(project, source):
    project.write(source)
    tick = first(project.declare(entry="user:f", inputs=[A, B]))
    np.testing.assert_array_equal(tick["out y"], tick["a"] - tick["b"])


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("def f(x, gain): return x", {}, "gives no value for `gain`"),
        ("def f(): return 1", {}, "no parameter for `x`"),
        ("def f(x, gain=1): return x", {"call_args": {"gian": 2}}, "did you mean `gain`"),
        ("def f(x): return x, x", {}, "returns a tuple of 2 values"),
        ("def f(x): pass", {}, "returns None"),
        ("def f(x): return 'text'", {}, "not a tensor"),
        ("def f(x): return {'mean': x}", {"outputs": [Output("y", "maen")]}, "did you mean `mean`"),
        ("def f(x): return {'z': x, 'w': -x}", {"outputs": ["y", "z"]}, "give each output a `select`"),
        ("def f(x): return torch.abs(x)", {"outputs": [Output("y", shape=(5,))]}, r"declared as float32 \[5\]"),
        ("def ff(x): return x", {}, "did you mean `ff`"),
    ],
)
def test_a_declaration_that_does_not_fit_the_code_is_explained(project, source, keys, message):
    project.write(source)
    with pytest.raises(TraceError, match=message):
        project.declare(entry="user:f", **keys)


def test_outputs_are_selected_by_key_attribute_and_index(project):
    project.write("""
        from types import SimpleNamespace
        def f(x): return {"pair": (torch.neg(x), x * 2), "dist": SimpleNamespace(mean=x + 1), "text": "no"}
    """)
    outputs = [Output("p", "pair.1"), Output("q", "dist.mean"), Output("r", "pair[-2]")]
    tick = first(project.declare(entry="user:f", outputs=outputs))
    np.testing.assert_array_equal(
        [tick["out p"], tick["out q"], tick["out r"]], [tick["x"] * 2, tick["x"] + 1, -tick["x"]]
    )


def test_named_results_go_by_name_and_nested_ones_in_order(project):
    project.write("""
        def named(x): return {"q": torch.neg(x), "extra": x * 9, "p": x * 2}
        def nested(x): return x * 2, (None, [torch.neg(x)])
    """)
    for entry in ("user:named", "user:nested"):
        tick = first(project.declare(entry=entry, outputs=["p", "q"]))
        np.testing.assert_array_equal([tick["out p"], tick["out q"]], [tick["x"] * 2, -tick["x"]])


def test_a_file_entry_imports_its_neighbours_even_under_a_taken_name(project):
    project.write("GAIN = 3", "my code/gains.py")
    project.write("from gains import GAIN\ndef f(x): return torch.mul(x, GAIN)", "my code/json.py")
    tick = first(project.declare(entry="my code/json.py:f"))
    np.testing.assert_array_equal(tick["out y"], tick["x"] * 3)


def test_a_file_entry_inside_a_package_may_import_relatively(project):
    project.write("GAIN = 3", "robot/__init__.py")
    project.write("from . import GAIN\ndef f(x): return torch.mul(x, GAIN)", "robot/control.py")
    project.declare(entry="robot/control.py:f").passes()


def test_a_module_is_built_with_args_put_in_eval_mode_and_called_by_method(project):
    project.write("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(4, width), nn.Dropout(0.5))
            def act(self, obs, gain): return self.body(obs) * gain
    """)
    traced = project.declare(module="user:Net", args={"width": 6}, call="act", call_args={"gain": 2}).passes()
    assert traced.node.outputs[0].shape == (6,)


def load_callable(recipe, meta=False):
    Restarter(recipe.seed).restart()
    return Code(recipe, meta).function


def test_a_torchscript_file_takes_keywords(project):
    project.write("""
        class Net(nn.Module):
            def forward(self, b, a, gain: float = 2.0): return (a - b) * gain
    """)
    torch.jit.script(load_callable(DeclaredRecipe("n", module="user:Net"))).save("net.pt")
    tick = first(project.declare(module="net.pt", inputs=[A, B]))
    np.testing.assert_array_equal(tick["out y"], (tick["a"] - tick["b"]) * 2)


def test_a_module_can_be_built_on_the_meta_device(project):
    assert load_callable(DeclaredRecipe("n", module="torch.nn:Linear", args=[2, 3]), meta=True).weight.is_meta


@pytest.mark.parametrize(
    "source",
    [
        "def f(x: np.ndarray): return x.astype('float32').clip(-1, 1)",
        "def f(x): return np.clip(x, -1, 1)",
        "def f(x): return x.copy().clip(-1, 1)",
        "def f(x): return torch.from_numpy(x).clamp(-1, 1)",
        "def f(x): return x.clamp(-1, np.cos(0))",
    ],
)
def test_code_gets_arrays_or_tensors_as_it_needs(project, source):
    project.write(source)
    tick = first(project.declare(entry="user:f"))
    np.testing.assert_array_equal(tick["out y"], tick["x"].clip(-1, 1))


@pytest.mark.parametrize(
    ("source", "message", "line"),
    [
        ("def f(x):\n    return helper(x)\ndef helper(x):\n    return nn.Linear(9, 1)(x)", "RuntimeError: mat1", 5),
        ("import absent_package", "No module named 'absent_package'", 2),
        ("def f(x):\n    raise SystemExit(3)", r"sys.exit\(3\)", 3),
        ("def f(x:\n", "SyntaxError", 2),
    ],
)
def test_a_failure_names_the_node_and_shows_only_the_users_frames(project, source, message, line):
    project.write(source)
    with pytest.raises(TraceError, match=message) as caught:
        project.declare(name="policy", entry="user:f")
    (problem,) = caught.value.diagnostics
    assert "`policy`" in problem.message
    assert (problem.where.file, problem.where.line) == ("user.py", line)
    assert all('"user.py"' in row for row in problem.details.splitlines() if "File" in row)


RECURRENT = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.memory = nn.LSTM(4, 5), None
        def forward(self, x):
            y, self.memory = self.rnn(x[None], self.memory)
            return y
"""


def test_state_is_passed_after_the_inputs_and_updated_by_its_output(project):
    project.write("def f(x, total): return torch.tanh(total), total + x")
    traced = project.declare(entry="user:f", state=(State("sum", (4,), initial=2),), outputs=["y", "sum"]).passes()
    ticks = traced.runs("rollout")
    assert [(str(edge.source), str(edge.target), edge.feedback) for edge in traced.pipeline.edges] == [
        ("node/sum", "node/sum", True)
    ]
    assert len(ticks) == 50
    np.testing.assert_allclose(ticks[-1].outputs["sum"], 2 + sum(tick.inputs["x"] for tick in ticks), atol=1e-4)


@pytest.mark.parametrize("attributes", [("memory.0", "memory[1]"), ("memory", "memory")])
def test_attribute_state_may_start_as_none_and_be_a_tuple(project, attributes):
    project.write(RECURRENT)
    state = tuple(State(name, attribute=attribute) for name, attribute in zip("hc", attributes, strict=True))
    traced = project.declare(module="user:Net", state=state).passes()
    assert {port.name: port.shape for port in traced.node.inputs} == {"x": (4,), "h": (1, 5), "c": (1, 5)}
    net = load_callable(DeclaredRecipe("node", module="user:Net"))
    for tick in traced.runs("rollout"):
        np.testing.assert_allclose(net(torch.tensor(tick.inputs["x"])).detach(), tick.outputs["y"], atol=1e-6)


def test_attribute_state_starts_from_the_modules_own_value(project):
    project.write("""
        class Filter(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("level", torch.full((4,), 7.0))
            def forward(self, x):
                self.level.mul_(0.9).add_(x)
                return self.level * 2
    """)
    traced = project.declare(module="user:Filter", state=(State("h", attribute="level"),)).passes()
    assert [port.name for port in traced.node.inputs] == ["x", "h"]
    assert traced.runs("trace")[0].inputs["h"].tolist() == [7] * 4


def test_none_that_does_not_mean_zeros_needs_an_initial_value(project):
    project.write("""
        class Filter:
            level = None
            def __call__(self, x):
                self.level = x if self.level is None else torch.lerp(self.level, x, 0.1)
                return self.level
    """)
    with pytest.raises(TraceError, match="does not treat as zeros"):
        project.declare(module="user:Filter", state=(State("h", (4,), attribute="level"),))
    project.declare(module="user:Filter", state=(State("h", (4,), initial=0, attribute="level"),)).passes()


@pytest.mark.parametrize(
    ("source", "outputs", "message"),
    [
        ("def f(x, h): return torch.add(x, h)", ["y"], "nothing updates the state `h`"),
        ("def f(x, h): return torch.add(x, h), h[:2]", ["y", "h"], r"\[2\]|\(2,\)"),
    ],
)
def test_state_that_is_not_carried_is_an_error(project, source, outputs, message):
    project.write(source)
    with pytest.raises(TraceError, match=message):
        project.declare(entry="user:f", state=(State("h", (4,)),), outputs=outputs)


@pytest.mark.parametrize("static", [True, False])
def test_a_constant_output_is_a_warning_unless_it_is_static(project, static):
    project.write("def act(x): return torch.full((4,), 20.0), x * 2")
    traced = project.declare(entry="user:act", outputs=[Output("kp", static=static), "y"]).passes()
    assert traced.runs("trace")[0].outputs["kp"].tolist() == [20] * 4
    assert ["`static: true`" in note.hint for note in traced.node.notes] == [True] * (not static)


def test_the_entry_may_be_a_function_of_numpy(project):
    tick = first(project.declare(entry="numpy:cumsum", inputs=[A]))
    np.testing.assert_allclose(tick["out y"], tick["a"].cumsum())
