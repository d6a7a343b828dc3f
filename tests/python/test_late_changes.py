"""An entry's loop changes what the node reads, long after the traced ticks and in a roundabout way."""

import textwrap

import pytest

from tests.python.test_entries import assert_follows, warnings_of

PROGRAM = """
class Filter:
    def __init__(self):
        self.level, self.gain, self.offset = torch.zeros(4), 0.5, torch.zeros(4)

    def __call__(self, x):
        self.level = 0.9 * self.level + x
        return self.level * self.gain + self.offset

    def reset(self):
        self.level = torch.zeros(4)

    @torch.no_grad()
    def clear(self, dones):
        self.level[dones] = 0

    def schedule(self, step):
        if step < 40:
            return
        self.gain = 2.0

    stiffness = property(None, lambda self, value: setattr(self, "gain", value))

class Derived(Filter):
    def reset(self):
        super().reset()

class Simulator:
    def reset(self, like):
        self.level, self.gain = like.level.clone(), like.gain
        self.level += 1
        pose = like.offset[torch.arange(4)]
        pose += 1

def run(values=torch.linspace(-1, 1, 20).reshape(5, 4), results=[]):
    parts, simulator = dict(arm=Derived()), Simulator()
    arm = parts["arm"]
    first_two = arm.offset[:2]
    for step, value in enumerate(values):
        x = annotate.input_tensors("n", dict(x=value))
        y = arm(x)
        annotate.output_tensors("n", dict(y=y))
        results.append(y.clone())
{after}
"""


def traced(project, after):
    project.write(PROGRAM.format(after=textwrap.indent(after, " " * 8)))
    return project.annotate()


@pytest.mark.parametrize(
    "after",
    [
        "arm.schedule(step)",
        "if step < 40: continue\narm.gain = 2.0",
        "if step == 40: first_two[0] = 1.0",
        "if step == 40: setattr(parts['arm'], 'gain', 2.0)",
        "if step == 40: arm.stiffness = 2.0",
        "if step == 40: vars(arm).update(gain=2.0)",
        "if step == 40: parts['gain'] = 2.0\narm.gain = parts.get('gain', 0.5)",
        "if step == 40: simulator.reset(arm)",
    ],
)
def test_a_late_setting_is_exported(project, after):
    found = traced(project, after)
    assert not warnings_of(found)
    assert_follows(found.passes())


@pytest.mark.parametrize(
    "after",
    [
        "if step == 40: parts['arm'].reset()",
        "if step == 40: [each.reset() for each in parts.values()]",
        "for _ in np.flatnonzero([step == 40]): arm.reset()",
        "arm.clear(torch.tensor([step == 40] * 4))",
        "try: 1 / (step - 40)\nexcept ZeroDivisionError: arm.reset()",
    ],
)
def test_a_late_reset_is_warned_of(project, after):
    (message,) = warnings_of(traced(project, after)).values()
    assert "level` anew" in message


def test_a_reading_that_stays_the_same_during_the_trace_is_warned_of(project):
    (message,) = warnings_of(traced(project, "arm.gain = float(__import__('os').getpid() > 0) / 2")).values()
    assert "may change `arm.gain`" in message


def test_a_rollout_that_is_called_for_each_episode_is_warned_of(project):
    project.write(
        textwrap.dedent("""
        def rollout(values):
            last = torch.zeros(4)
            for value in values:
                x = annotate.input_tensors("n", dict(x=value))
                last = 0.9 * last + x
                annotate.output_tensors("n", dict(y=last * 1))

        def run():
            for episode in torch.linspace(-1, 1, 20).reshape(1, 5, 4):
                rollout(episode)
        """)
    )
    assert [*warnings_of(project.annotate())] == ["last = torch.zeros(4)"]
