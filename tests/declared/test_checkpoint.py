"""An entry's probes are forks from its first annotation, where that is safe."""

import pytest
import torch

from leapp_build.aten.private.dispatch import DispatchMode, mode_depths
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import EntryRecipe, NodeOptions
from leapp_build.trace.annotated.entry import trace_entry
from leapp_build.trace.probes.checkpoint import Checkpoint, NeedsFreshRun
from leapp_build.trace.probes.reruns import probe_entry
from tests.declared.projects import Traced

ENTRY = """
    import random, threading
    done = threading.Event()
    def run():
        with open("set-ups", "a") as file:
            file.write("x")
        net = nn.Linear(3, 3)
        {set_up}
        for _ in range(3):
            x = annotate.input_tensors("n", dict(x=torch.randn(2, 3) * random.random()))
            assert x.abs().max() < 500
            annotate.output_tensors("n", dict(y=net(x) + torch.rand(3)))
            {tick}
        done.set()
"""
OPTIONS = NodeOptions({"x": {0: Dim("batch", max=8)}}, probes=7)


def forked(project):
    recipe = EntryRecipe("user:run", shared=OPTIONS)
    with Checkpoint() as checkpoint:
        trace_entry(recipe, checkpoint).save(folder := project.folder())
        if not checkpoint.is_taken:
            return None
        probe_entry(recipe, folder, checkpoint)
    return Traced(project, folder)


def test_the_set_up_runs_once_and_the_samples_are_those_of_fresh_runs(project):
    project.write(ENTRY.format(set_up="", tick=""))
    traced = forked(project).passes()
    assert (project.root / "set-ups").read_text() == "x"
    fresh = project.annotate(shared=OPTIONS)
    assert traced.runs("probe") and traced.runs("size")
    assert traced.files.samples.read_bytes() == fresh.files.samples.read_bytes()
    assert traced.node.notes == fresh.node.notes
    assert any("raises AssertionError at user.py:" in note.message for note in traced.node.notes)


@pytest.mark.parametrize("set_up", ["log = open('log', 'w')", "threading.Thread(target=done.wait).start()"])
def test_no_fork_is_made_of_open_files_or_threads(project, set_up):
    project.write(ENTRY.format(set_up=set_up, tick=""))
    assert forked(project) is None


def test_a_fork_does_not_touch_files(project):
    project.write(ENTRY.format(set_up="", tick="open('ticks', 'a').write('x')"))
    with pytest.raises(NeedsFreshRun):
        forked(project)
    assert (project.root / "ticks").read_text() == "xxx"


def test_torch_tells_how_many_modes_are_on():
    before = mode_depths()
    with torch.device("cpu"), DispatchMode(lambda op, args, kwargs: op(*args, **kwargs)):
        assert mode_depths() == (before[0] + 1, before[1] + 1)
