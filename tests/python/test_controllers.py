import inspect
import runpy
import sys

import pytest
import torch

from leapp_build.trace.python.rewrite.functions import rewritten
from tests.python import branching, filtered, held, indirect, per_joint, refused, selections, stateful
from tests.python.harness import annotated, assert_faithful, declared


def controllers(*modules):
    found = (each for module in modules for _, each in inspect.getmembers(module, inspect.isclass))
    own = [each for each in found if each.__module__.startswith("tests.") and each.__name__ not in PARTS]
    return [pytest.param(each, id=each.__name__) for each in own if not each.__name__.startswith("_")]


PARTS = ("Command", "Gait", "Leg", "Phase", "Preset", "Sequence", "Terms")


@pytest.mark.parametrize("front", [declared, annotated])
@pytest.mark.parametrize("make", controllers(branching, stateful, per_joint, indirect, filtered, held, selections))
def test_the_graph_equals_the_python(make, front):
    assert_faithful(front(make), make)


def test_the_numbers_that_a_trace_leaves_behind_are_pythons_own():
    class Delays:
        last = (0.0, 0.0)

        def step(self, x):
            y, self.last = torch.tensor(self.last), (x[0].item(), self.last[0])
            return y

    controller = Delays()
    annotated(lambda: controller)
    assert [*map(type, controller.last)] == [float, float]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python 3.12 added type parameters")
def test_a_generic_function_is_rewritten_and_not_the_scope_around_it(tmp_path):
    (path := tmp_path / "generic.py").write_text("def first[T](x: T) -> T:\n    return x\n")
    code = runpy.run_path(str(path))["first"].__code__
    assert rewritten(code, None).co_argcount == 1


@pytest.mark.parametrize("make", controllers(refused))
def test_the_rest_is_refused_by_name_at_its_line(make):
    trace = annotated(make)
    assert trace.nodes["node"].graph is None
    problem = trace.pipeline.nodes[0].refusals[0]
    assert make.words in problem.message
    assert problem.where.text.endswith("# here") or make is refused.CountsInTorchScript
    assert problem.hint
