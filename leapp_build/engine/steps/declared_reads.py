"""What leapp.yaml's `deps` and `env` say that a job reads."""

from __future__ import annotations

from collections.abc import Iterable

from leapp_build.engine.inputs.fingerprints import Fingerprints
from leapp_build.engine.inputs.questions import Question
from leapp_build.errors import LeappError


class DeclaredReads:
    """They are part of the step's key, so they are read before the job runs."""

    def __init__(self, fingerprints: Fingerprints, deps: Iterable[str], env: Iterable[str]) -> None:
        self._fingerprints, self._deps, self._env = fingerprints, set(deps), sorted(set(env))
        self.questions, self.answers = self._ask()

    def _ask(self) -> tuple[tuple[Question, ...], dict[str, str]]:
        project = self._fingerprints.project
        files = {file for pattern in self._deps for file in self._fingerprints.matches(pattern)}
        spelled = sorted(project.spell(file, relative=bool(project.shared_folder(file))) for file in files)
        labelled = {file: Question("file", file) for file in spelled}
        labelled |= {f"the environment variable {name}": Question("env", name) for name in self._env}
        return (*labelled.values(),), {label: self._fingerprints.ask(each) for label, each in labelled.items()}

    def require_unchanged(self) -> None:
        """After the job, whose result would else stand under the key of other inputs."""
        self._fingerprints.forget(self.questions)
        _, after = self._ask()
        if changed := [name for name in self.answers | after if self.answers.get(name) != after.get(name)]:
            raise LeappError(f"{changed[0]} changed during the build", hint="build again")
