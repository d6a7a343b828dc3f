import inspect

import pytest

from tests.python import branching, refused, stateful
from tests.python.harness import annotated, assert_faithful, declared


def controllers(*modules):
    found = (each for module in modules for _, each in inspect.getmembers(module, inspect.isclass))
    own = [each for each in found if each.__module__.startswith("tests.") and each.__name__ not in PARTS]
    return [pytest.param(each, id=each.__name__) for each in own]


PARTS = ("Command", "Gait", "Terms")


@pytest.mark.parametrize("front", [declared, annotated])
@pytest.mark.parametrize("make", controllers(branching, stateful))
def test_the_graph_equals_the_python(make, front):
    assert_faithful(front(make), make)


@pytest.mark.parametrize("make", controllers(refused))
def test_the_rest_is_refused_by_name_at_its_line(make):
    trace = annotated(make)
    assert trace.nodes["node"].graph is None
    problem = trace.pipeline.nodes[0].refusals[0]
    assert make.words in problem.message
    assert problem.where.text.endswith("# here") or make is refused.CountsInTorchScript
    assert problem.hint
