"""What a job read, as questions that can be asked again. Its result holds for as long as every answer does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

PathKind = Literal[
    "file", "journal", "kind", "size", "link", "module", "list", "order", "stored_by_job", "two_spellings"
]
Kind = Literal[PathKind, "import", "package", "env", "variables", "project_root", "unseen"]
"""`Fingerprints` has a method for each, which says what it means."""
_PATH_KINDS = frozenset(get_args(PathKind))


class Question(NamedTuple):
    kind: Kind
    subject: str = ""
    """A path or a name. Paths inside the project are relative, so that answers survive a move or a fresh clone."""
    arguments: tuple[str, ...] = ()

    @property
    def path(self) -> str | None:
        """The file or folder that it is about."""
        return self.subject if self.kind in _PATH_KINDS else None

    @staticmethod
    def from_json(data: Sequence[Any]) -> Question:
        return Question(data[0], data[1], tuple(data[2]))


def subjects(questions: Iterable[Question], kind: Kind) -> list[str]:
    return [question.subject for question in questions if question.kind == kind]
