"""After any sequence of edits, reverts, damage and kills, a build gives a clean build's bytes.

LEAPP_STEPS sets the length of the sequence.
"""

import os
import shutil
import subprocess
from collections import Counter

import psutil
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.support import ROBOT, is_alive, save_checkpoint, wait_until

STEPS = int(os.environ.get("LEAPP_STEPS", "8"))
EDITS = {
    "gain": ("drive.py", "0.25", "0.75"),
    "scale": ("sense.py", "0.5", "0.4"),
    "labels": ("leapp.yaml", "ankle", "foot"),
    "name": ("leapp.yaml", "      drive:", "      motor:"),
    "tolerance": ("leapp.yaml", "1e-3", "2e-3"),
    "comment": ("policy.py", "import torch", "import torch  # A comment."),
    "checkpoint": None,
}


def test_every_history_ends_in_a_clean_builds_bytes(original, tmp_path):
    project = original.copy(tmp_path / "project")
    clean, applied, taken = {frozenset(): original.bundle()}, set(), []

    def toggle(edit):
        applied.symmetric_difference_update([edit])
        for name, text in ROBOT.items():
            project.write(name, text)
        for each in filter(None, map(EDITS.get, applied)):
            project.edit(*each)
        save_checkpoint(project.root / "policy.safetensors", int("checkpoint" in applied))

    def take(*step):
        """Hypothesis favours its simplest step, which would use up the sequence if it could repeat."""
        wanted = len(taken) < STEPS and step not in taken[-6:] and [step[0]] * 2 != [each[0] for each in taken[-2:]]
        taken.extend([step] * wanted)
        return wanted

    def build_and_compare():
        project.build()
        state = frozenset(applied - {"tolerance", "comment"})
        if state not in clean:
            other = project.clone(tmp_path / f"clean{len(clean)}")
            other.build()
            clean[state] = other.bundle()
        assert project.bundle() == clean[state], taken

    class History(RuleBasedStateMachine):
        @rule(edit=st.sampled_from(sorted(EDITS)))
        def edit_or_revert(self, edit):
            if take("edit", edit):
                toggle(edit)
                build_and_compare()

        @rule(
            top=st.sampled_from(["build", ".leapp"]),
            pick=st.integers(0, 10**6),
            keep=st.sampled_from([None, 0, 0.5, 1]),
        )
        def damage(self, top, pick, keep):
            if take("damage", top, keep):
                files = sorted(path for path in (project.root / top).rglob("*") if path.is_file())
                for path in files[pick % 7 :: 7]:
                    content = path.read_bytes()
                    path.unlink() if keep is None else path.write_bytes(content[: int(len(content) * keep)][::-1])
                build_and_compare()

        @rule(edit=st.sampled_from(sorted(EDITS)), after=st.integers(1, 40), revert=st.booleans())
        def kill(self, edit, after, revert):
            if take("kill", edit):
                toggle(edit)
                with project.start("build") as process:
                    try:
                        process.communicate(timeout=after / 10)
                    except subprocess.TimeoutExpired:
                        workers = psutil.Process(process.pid).children(recursive=True)
                        process.kill()
                        wait_until(lambda: not any(map(is_alive, workers)), seconds=20)
                assert project.is_whole(), taken
                if revert:
                    toggle(edit)
                build_and_compare()

    limits = {"max_examples": 10 * STEPS, "stateful_step_count": 10, "deadline": None, "database": None}
    quiet = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(seed(1)(History), settings=settings(**limits, **quiet))
    kinds = Counter(step[0] for step in taken)
    print(f"{len(taken)} steps through {len(clean)} distinct bundles: {kinds}")
    assert kinds.keys() == {"edit", "damage", "kill"}
    assert len(taken) == STEPS
    shutil.rmtree(tmp_path)
