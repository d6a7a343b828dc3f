"""Why a task has to run. Reasons stay values until `explain` puts them into words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.digests import ABSENT

_MOST_SHOWN = 3


class Cause(Enum):
    FORCED = "--force"
    FIRST_BUILD = "not built before"
    STORE_DAMAGED = "its stored result is missing or damaged"
    PUBLISHING_INTERRUPTED = "publishing was interrupted"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class InputChanged:
    label: str

    def __str__(self) -> str:
        return f"{self.label} changed"


@dataclass(frozen=True)
class OutputChanged:
    path: str

    def __str__(self) -> str:
        return f"{self.path} is missing or was changed"


@dataclass(frozen=True)
class AnswerChanged:
    question: Question
    old: str
    new: str

    @property
    def is_code_edit(self) -> bool:
        return self.question.kind == "module" or (self.question.path or "").endswith(".py")

    def __str__(self) -> str:
        subject, old, new = self.question.subject, self.old, self.new
        verb = "appeared" if old == ABSENT else "is gone" if new == ABSENT else "changed"
        return {
            "list": f"the files in {subject}/ changed",
            "order": f"the order by age of the files in {subject}/ changed",
            "two_spellings": f"{subject} differs from its copy where the project was built before",
            "link": f"the link {subject} leads elsewhere",
            "module": f"{subject}{old if new == ABSENT and '.' in old else new if '.' in new else ''} {verb}",
            "import": f"`import {subject}` leads elsewhere",
            "package": f"the package {subject} changed from {old} to {new}",
            "env": f"the environment variable {subject} changed",
            "variables": "the set of environment variables changed",
            "journal": f"the database {subject.removesuffix('-wal')} changed",
            "unseen": subject,
            "project_root": "the project moved, and its code names the old place",
        }.get(self.question.kind, f"{subject} {verb}")


Reason = Cause | InputChanged | OutputChanged | AnswerChanged


def explain(reasons: Iterable[Reason]) -> str:
    texts = list(dict.fromkeys(map(str, reasons)))
    return "; ".join(texts[:_MOST_SHOWN] + ["and more"] * (len(texts) > _MOST_SHOWN))
