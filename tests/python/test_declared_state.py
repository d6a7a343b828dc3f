"""State that leapp.yaml names, wherever the code keeps it, and what a refusal says."""

import pytest

from leapp_build.ir.recipe import NodeOptions, State

pytestmark = pytest.mark.filterwarnings("ignore:Lazy modules")

CODE = """
    import collections
    class Controller(nn.Module):
        def __init__(self):
            super().__init__()
            self.frames, self.empty = collections.deque([torch.ones(4), torch.zeros(4)], 2), collections.deque([], 2)
            self.named, self.time, self.unused = {"observation.state": torch.zeros(4)}, 0.0, nn.LazyLinear(1)
        def forward(self, x):
            self.frames.append(x * 2)
            self.empty.append(x * 3)
            self.time += 0.02
            last, self.named["observation.state"] = self.named["observation.state"], x * 4
            return self.frames[0] + self.empty[0] + last + self.time
"""


@pytest.mark.parametrize(
    ("attribute", "dtype", "shape"),
    [
        ("frames.1", "float32", (4,)),
        ("frames", "float32", (2, 4)),
        ("named.observation.state", "float32", (4,)),
        ("time", "float64", ()),
    ],
)
def test_an_attribute_reaches_deques_dotted_keys_and_floats(project, attribute, dtype, shape):
    project.write(CODE)
    node = project.declare(module="user:Controller", state=(State("kept", attribute=attribute),)).passes().node
    assert [(port.dtype, port.shape) for port in node.inputs if port.name == "kept"] == [(dtype, shape)]


def test_a_queue_that_starts_empty_gets_a_length(project):
    project.write(CODE)
    node = project.declare(module="user:Controller", state=(State("kept", (2, 4), attribute="empty"),)).passes().node
    assert {"empty", "empty_length"} <= {port.name for port in node.inputs}
    assert "starts empty" in node.notes[0].message


def test_elements_that_change_and_are_never_read_do_no_harm(project):
    project.write("""
        def run(read="qpos[:, joints]"):
            qpos, joints = torch.zeros(1, 5), torch.tensor([2, 3, 4])
            for _ in range(3):
                qpos[:, :2] += torch.rand(2)
                qpos[:, joints] = annotate.input_tensors("n", {"q": torch.randn(1, 3)})
                annotate.output_tensors("n", {"y": 2 * (qpos[:, joints] if read else qpos)})
    """)
    project.annotate().passes()
    assert "`qpos` is not an input" in project.annotate(args=[""]).node.refusals[0].message


def test_an_assumed_branch_that_goes_both_ways_is_named(project):
    project.write("""
        def run():
            for sign in (1.0, -1.0):
                x = annotate.input_tensors("n", {"x": torch.tensor([sign])})
                gain = 1.0 if x.sum() > 0 else 0.5
                annotate.output_tensors("n", {"y": gain * x})
    """)
    (problem,) = project.annotate(shared=NodeOptions(assume=("x.sum() > 0",))).node.refusals
    assert "on tick 2" in problem.message
    assert "x.sum() > 0" in problem.where.text


def test_a_branch_between_nodes_that_calls_the_users_own_error_is_refused(project):
    project.write("state = {'gain': 1.0}\ndef error(): state['gain'] = 0.0", "safety.py")
    project.write("""
        import safety
        def run():
            for _ in range(2):
                y = annotate.input_tensors("a", {"x": torch.randn(2)}) * 2
                annotate.output_tensors("a", {"y": y})
                if y.max() > 100:
                    safety.error()
                annotate.output_tensors("b", {"z": annotate.input_tensors("b", {"y": y}) * safety.state["gain"]})
    """)
    assert "y.max() > 100" in project.annotate().pipeline.node("b").refusals[0].where.text
