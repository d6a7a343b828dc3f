import subprocess
import sys

SCRIPT = """
import sys, torch
from tests.recorder.harness import trace

def step(x):
    count = len(x[x > 0])
    import torch._dynamo
    return x * count

assert "torch._dynamo" not in sys.modules
trace(step, ticks=1)
assert torch._dynamo.trace_rules.is_builtin_callable(len)
"""


def test_dynamo_knows_the_real_len_if_it_loads_inside_a_node(pytestconfig):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
