"""Each task's last success. doit keeps its values here, through the interface of its database backends."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from leapp_build.engine.inputs.questions import subjects
from leapp_build.engine.store.checked_json import encode_checked, read_checked, write_atomically
from leapp_build.engine.store.local import TaskResult

_VALUES = "_values_:"


class History:
    """Losing it costs little: results are then found again in the store, by key."""

    def __init__(self, folder: Path) -> None:
        self.name = folder / "history"
        self.tasks: dict[str, dict[str, Any]] = read_checked(self.name) or {}
        self.read_only = False
        self._changed = False

    def files_read(self) -> list[str]:
        results = (TaskResult.from_json(last["result"]) for last in self.tasks.values())
        return [path for result in results for path in subjects(result.observed, "file")]

    def get(self, task: str, field: str) -> Any:
        return self.tasks.get(task) if field == _VALUES else None

    def set(self, task: str, field: str, value: Any) -> None:
        if field == _VALUES and value:
            self.tasks[task], self._changed = value, True

    def in_(self, task: str) -> bool:
        return task in self.tasks

    def remove(self, task: str) -> None:
        """doit calls this when a task fails. We keep its last success, to say what has changed since."""

    def remove_all(self) -> None:
        self.tasks, self._changed = {}, True

    def dump(self) -> None:
        if self._changed and not self.read_only:
            write_atomically(self.name, encode_checked(self.tasks))
