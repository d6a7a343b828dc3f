"""What ONNX's node tests leave out: whole graphs, NaN, the ends of the integers, and bad indices."""

import itertools
import re

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

from leapp_build.codegen.c.operators import COVERED
from leapp_build.codegen.c.program import Program
from leapp_build.codegen.interface import Interface
from leapp_build.errors import ExportError
from tests.codegen.compiling import SANITIZERS, bundle_of, differences, needs, run_cases
from tests.codegen.graphs import model_of, random_case, typed
from tests.docs.pages import read

pytestmark = needs("cc")

EDGES = [np.nan, np.inf, -np.inf, 0.0, 1e-30, -1e-30, 0.5, -1.5, 2.5, 88.5, -88.5, 200.0, -200.0, 3e37, -3e37]
FLOATS = {
    **{
        name: getattr(torch, name.lower()) for name in ("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Round", "Sqrt", "Log")
    },
    **{name: getattr(functional, name.lower()) for name in ("Elu", "Selu", "Celu", "Softplus", "HardSwish")},
    "LeakyRelu": functional.leaky_relu,
}
PAIRS = {"Max": torch.maximum, "Min": torch.minimum, "Pow": torch.pow, "Less": torch.lt, "Div": torch.div}
ROWS = {
    "ReduceMax": ({"keepdims": 0}, lambda x: x.amax()),
    "ReduceMin": ({"keepdims": 0}, lambda x: x.amin()),
    "ArgMax": ({"keepdims": 0, "axis": -1}, lambda x: x.argmax(-1)),
    "ArgMin": ({"keepdims": 0, "axis": -1}, lambda x: x.argmin(-1)),
    "Softmax": ({}, lambda x: x.softmax(-1)),
    "MaxPool": ({"kernel_shape": [2]}, lambda x: functional.max_pool1d(x, 2, 1)),
}


def one(operator, inputs, *outputs, weights=None, **attributes):
    given = {f"x{at}": np.asarray(each) for at, each in enumerate(inputs)}
    names = [f"y{at}" for at in range(len(outputs))]
    node = onnx.helper.make_node(operator, [*given, *(weights or ())], names, **attributes)
    return typed(model_of([node], given, names, weights), list(given.values()), [*map(np.asarray, outputs)])


def pairs_of(values, dtype):
    return torch.tensor(list(itertools.product(values, repeat=2)), dtype=dtype).T.contiguous()


@pytest.mark.parametrize("flags", [("-O0", *SANITIZERS), ("-O3", "-march=native")], ids=["sanitized", "optimized"])
def test_random_graphs_compute_what_onnx_runtime_does(tmp_path, flags):
    cases = {f"seed{seed}": random_case(seed) for seed in (range(30) if "-O0" in flags else range(30, 36))}
    assert differences(cases, run_cases(tmp_path, cases, *flags), atol=1e-4) == {}


def test_nan_and_infinity_go_where_torch_sends_them(tmp_path):
    cases = {}
    for dtype in (torch.float32, torch.float64):
        x, (a, b), bits = torch.tensor(EDGES, dtype=dtype), pairs_of(EDGES, dtype), str(dtype)[-2:]
        rows = torch.stack([a, b, a.flip(0) * 0], 1)[None]
        cases |= {name + bits: one(name, [x], function(x)) for name, function in FLOATS.items()}
        cases |= {name + bits: one(name, [a, b], function(a, b)) for name, function in PAIRS.items()}
        cases |= {name + bits: one(name, [rows], f(rows), **options) for name, (options, f) in ROWS.items()}
        cases[f"Clip{bits}"] = one("Clip", [x, x[7], x[8]], x.clamp(-1.5, 2.5))
        cases[f"TopK{bits}"] = one("TopK", [x], *x.topk(3), weights={"k": np.array([3])})
    assert differences(cases, run_cases(tmp_path, cases, "-O3", "-march=native"), 1e-6, 1e-37) == {}


def test_the_inline_functions_are_right_to_three_units_in_the_last_place(tmp_path):
    x = torch.cat([torch.linspace(-87, 88, 20001), torch.linspace(-5, 5, 20001), torch.logspace(-30, 0, 2001)])
    wanted = {"Exp": torch.exp, "Tanh": torch.tanh, "Erf": torch.erf, "Elu": functional.elu}
    cases = {name: one(name, [x], function(x.double()).float()) for name, function in wanted.items()}
    assert differences(cases, run_cases(tmp_path, cases, "-O1"), 3 * 2.0**-23, 0) == {}


def test_integers_wrap_around_and_faults_end_the_tick(tmp_path):
    a, b = pairs_of([-(2**63), 2**63 - 1, 2**53 + 1, -7, -1, 1, 3], torch.int64)
    safe = a.where((a != -(2**63)) | (b != -1), 0)  # Torch itself traps on that quotient.
    x, big = np.ones((3, 2), "float32"), torch.tensor([np.nan, 1e30, -1e30, -2.9])
    cases = {
        **{
            name: one(name, [a, b], f(a, b)) for name, f in (("Add", torch.add), ("Mul", torch.mul), ("Less", torch.lt))
        },
        "Abs": one("Abs", [a], a.abs()),
        "Div": one("Div", [a, b], torch.div(safe, b, rounding_mode="trunc") + (a - safe)),
        "Mod": one("Mod", [a, b], safe % b),
        "Cast": one("Cast", [big], np.array([-(2**63)] * 3 + [-2]), to=onnx.TensorProto.INT64),
    }
    faults = {
        "by_zero": (3, one("Div", [a, b * 0], a)),
        "mod_zero": (3, one("Mod", [a, b * 0], a)),
        "past_the_end": (2, one("Gather", [x, 3], x[0])),
        "before_the_start": (2, one("Gather", [x, -4], x[0])),
        "beyond_an_int": (2, one("Gather", [x, 2**32], x[0])),
        "constant": (2, one("Gather", [x], x[0], weights={"at": np.array(3)})),
        "elements": (2, one("GatherElements", [x, [[0, 2]]], x[:1], axis=1)),
        "nd": (2, one("GatherND", [x, [[2, 2]]], x[0, :1])),
        "scatter": (2, one("ScatterElements", [x, [[3, 0]], x[:1]], x)),
        "scatter_nd": (2, one("ScatterND", [x, [[-4]], x[:1]], x)),
    }
    image, grid = torch.ones(1, 1, 3, 3), torch.tensor([[[[1e30, 0], [-1e30, 3e9], [0.2, -0.7]]]])
    for mode in ("zeros", "border"):
        sampled = functional.grid_sample(image, grid, padding_mode=mode, align_corners=False)
        cases[mode] = one("GridSample", [image, grid], sampled, padding_mode=mode)
    results = run_cases(tmp_path, cases | {name: case for name, (_, case) in faults.items()}, *SANITIZERS)
    assert differences(cases, results) == {}
    assert {name: results[name] for name in faults} == {name: status for name, (status, _) in faults.items()}


def test_the_reference_page_lists_the_operators():
    rows = read("docs/reference/codegen.md").partition("| Kind | Operators |")[2]
    assert set(re.findall(r"\w+", " ".join(re.findall(r"\| ([^|(]+)[^|]* \|\n", rows)))) == COVERED


X = np.ones((2, 2), "float32")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (one("NonZero", [X], np.ones((2, 4), "int64")), "`NonZero` operator: the generator does not cover this"),
        (one("Reshape", [X, [4]], X.ravel()), "its `shape` is computed at run time"),
        (one("Relu", [X], X, leak=1), "does not cover its attribute `leak`"),
        (one("Relu", [X], X, domain="acme"), "`acme.Relu` operator"),
        (one("Relu", [X], X[0]), r"is float32 \[2, 2\] and should be float32 \[2\]"),
        (one("MatMul", [X, X.ravel()], X), "its inputs do not fit together"),
        (one("Cast", [X], X, to=onnx.TensorProto.FLOAT16), "C has no float16"),
        (one("Dropout", [X], X, weights={"ratio": np.float32(0.5), "on": np.array(True)}), "in training mode"),
        (one("Expand", [X], X, weights={"shape": np.array([10**9, 2, 2])}), "should be float32"),
    ],
)
def test_what_c_cannot_do_is_refused(tmp_path, case, message):
    with pytest.raises(ExportError, match=message) as raised:
        Program(Interface(bundle_of(tmp_path, {"node": case})), {})
    assert "codegen: cpp" in raised.value.diagnostics[0].hint
