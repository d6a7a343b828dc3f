"""What a build is doing now: a live display on a terminal, and a line per task elsewhere."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from leapp_build.cli import terminal
from leapp_build.errors import Diagnostic
from leapp_build.reports.outcome import Progress, TaskId, TaskOutcome
from leapp_build.reports.text import STAGE_WORDS, counted, duration, subject

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_MOST_ROWS = 12


@contextlib.contextmanager
def progress_for(verbose: bool) -> Iterator[Progress]:
    if verbose or not terminal.is_interactive():
        yield _Lines(verbose)
    else:
        with contextlib.closing(_Live()) as progress:
            yield progress


def announce(task: TaskId, reason: str = "") -> None:
    terminal.status(STAGE_WORDS[task.stage].doing, subject(task), "cyan", reason and f"  {reason}")


class _Lines(Progress):
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose

    def started(self, task: TaskId, reason: str) -> None:
        announce(task, reason if self.verbose else "")

    def finished(self, outcome: TaskOutcome) -> None:
        if self.verbose:
            log = f", output in {outcome.log}" if outcome.log else ""
            terminal.status("Done", f"{outcome.task}: {outcome.status}", "dim", f" in {duration(outcome.seconds)}{log}")

    def message(self, diagnostic: Diagnostic) -> None:
        terminal.write(terminal.render(diagnostic))


class _Live(Progress):
    """Starts with the first task that has work, and leaves nothing behind: the summary takes its place."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._live: Live | None = None
        self._closed = False
        self._began = time.monotonic()
        self._running: dict[TaskId, tuple[str, float]] = {}
        self._done = self._failed = 0

    def started(self, task: TaskId, reason: str) -> None:
        with self._lock:
            self._running[task] = (reason, time.monotonic())
            if self._live is None and not self._closed:
                self._live = self._open()

    def finished(self, outcome: TaskOutcome) -> None:
        with self._lock:
            self._running.pop(outcome.task, None)
            self._failed += outcome.status == "failed"
            self._done += outcome.status not in ("failed", "skipped")

    def message(self, diagnostic: Diagnostic) -> None:
        with self._lock:
            if self._live is None:
                terminal.write(terminal.render(diagnostic))
            else:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(terminal.render(diagnostic)), soft_wrap=True)

    def close(self) -> None:
        with self._lock:
            live, self._live, self._closed = self._live, None, True
        if live is not None:
            live.stop()

    def _open(self) -> Live:
        from rich.console import Console
        from rich.live import Live

        live = Live(
            console=Console(stderr=True, color_system="standard" if terminal.has_colour() else None),
            get_renderable=self._draw,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        live.start()
        return live

    def _draw(self) -> RenderableType:
        """Runs in rich's thread and under its lock, so it must not wait for ours."""
        from rich.text import Text

        now, running = time.monotonic(), self._running.copy()
        frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏" if terminal.clean("⠋") == "⠋" else "|/-\\"
        shown = {task: terminal.clean(subject(task)) for task in list(running)[:_MOST_ROWS]}
        column = max(map(terminal.width, shown.values()), default=0)
        text = Text(no_wrap=True, overflow="crop")
        for task, name in shown.items():
            reason, since = running[task]
            text.append(f"{STAGE_WORDS[task.stage].doing:>12} ", "bold cyan").append(
                name + " " * (column - terminal.width(name))
            )
            text.append(f" {now - since:5.1f}s  {terminal.clean(reason)}\n", "dim")
        text.append(f"{frames[int(now * 8) % len(frames)] + ' Building':>12} ", "bold")
        text.append(f"{counted(self._done, 'task')} done, {len(running)} running")
        if self._failed:
            text.append(f", {self._failed} failed", "bold red")
        return text.append(f"  {now - self._began:.1f}s", "dim")
