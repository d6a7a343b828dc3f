import dataclasses
import io
import subprocess
import sys
from pathlib import Path

import pytest

from leapp_build.cli import terminal
from leapp_build.cli.progress import progress_for
from leapp_build.cli.summary import show_summary
from leapp_build.errors import Diagnostic, Location
from leapp_build.reports.outcome import BuildOutcome, PipelineOutcome, TaskId
from tests.reports.outcomes import MARKUP, failing, passing, task


class Screen(io.TextIOWrapper):
    def isatty(self):
        return True

    @property
    def shown(self):
        self.flush()
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture
def screen(monkeypatch):
    def attach(encoding="utf-8"):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.delenv("NO_COLOR", raising=False)
        monkeypatch.setattr(sys, "stderr", Screen(io.BytesIO(), encoding))
        return sys.stderr

    return attach


def test_an_error_reads_like_a_compilers(capsys):
    where = Location("leapp.yaml", 12, 5, "    bakend: onnx")
    terminal.show([Diagnostic("unknown key `bakend`", where, "did you mean `backend`?")] * 2)
    assert capsys.readouterr() == (
        "",
        "error: unknown key `bakend`\n"
        "  --> leapp.yaml:12:5\n"
        "   |\n"
        "12 |     bakend: onnx\n"
        "   |     ^^^^^^\n"
        "   = help: did you mean `backend`?\n\n",
    )


@pytest.mark.parametrize("before", ["\tx: ", "膝: ", "e\u0301: ", "\x07: ", "x" * 500 + ": "])
def test_the_carets_stay_under_their_word(before):
    where = Location("leapp.yaml", 1, len(before) + 1, before + "word, " + "y" * 500)
    source, carets = terminal.render(Diagnostic("m", where)).splitlines()[-2:]
    assert terminal.width(source[: source.index("word")]) == carets.index("^")
    assert carets.count("^") == 4 and len(source) < 140


def test_colour_needs_a_terminal_and_no_veto(screen, monkeypatch):
    assert "\x1b" not in terminal.render(Diagnostic("m"))
    screen()
    assert "\x1b[1;31merror" in terminal.render(Diagnostic("m"))
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in terminal.render(Diagnostic("m"))


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
def test_users_text_cannot_steer_or_break_the_terminal(screen, monkeypatch, tmp_path, encoding):
    stream = screen(encoding)
    monkeypatch.setenv("NO_COLOR", "1")
    text = MARKUP + "\r\x9b\u202e\udcff"
    show_summary(passing(tmp_path, text), tmp_path)
    show_summary(failing(text), tmp_path)
    assert stream.shown.replace("\n", "").isprintable() and "\\x1b[2J" in stream.shown


def test_the_summary_says_what_ran_why_and_where(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    show_summary(passing(tmp_path), tmp_path, [tmp_path / "build/report.html"])
    said = capsys.readouterr().err
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert lines[:2] == ["Traced walk 1.90s gait.py changed", "Refit walk/policy 0.30s policy.pt changed"]
    assert lines[-3:] == [
        "Finished in 3.10s (3 ran, 1 refit, 1 restored, 1 fresh)",
        f"Bundle {Path('build/walk')}",
        f"Report {Path('build/report.html')}",
    ]
    assert said.count("is all zeros") == 1


def test_a_failure_names_its_task_and_its_log(tmp_path, monkeypatch, capsys):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    show_summary(failing(), tmp_path)
    said = capsys.readouterr().err
    assert f"= in: trace arm\n  = log: {Path('../.leapp/arm.log')}" in said
    assert 'File "arm.py", line 3' in said and said.endswith("Build failed in 1.60s (2 failed, 1 skipped)\n")


def test_an_unchanged_build_says_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fresh = task("trace", "walk", None, "fresh", diagnostics=(Diagnostic("old news", level="note"),))
    show_summary(BuildOutcome((fresh,), (PipelineOutcome("walk", bundle=tmp_path / "walk"),), 0.12), tmp_path)
    assert capsys.readouterr().err == "  Up to date walk (0.12s)\n"


def test_a_dry_run_says_what_would_happen(tmp_path, capsys):
    show_summary(dataclasses.replace(passing(tmp_path), dry_run=True), tmp_path)
    said = " ".join(capsys.readouterr().err.split())
    assert said.startswith("Would run trace walk gait.py changed Would refit export walk/policy policy.pt changed")
    assert said.endswith("Stale 5 of 6 tasks; nothing was built")


def test_a_large_build_is_folded_but_not_its_failures(tmp_path, capsys):
    tasks = [task("export", "big", f"n{index}", reason="first build", seconds=1) for index in range(100)]
    show_summary(BuildOutcome((*tasks, task("export", "big", "odd", "failed")), (), 50), tmp_path)
    lines = [" ".join(line.split()) for line in capsys.readouterr().err.splitlines()]
    assert lines[:2] == ["Exported big (100 nodes) 1m 40s first build", "Failed export big/odd 0.00s"]


def test_progress_off_a_terminal_is_plain_lines(capsys):
    with progress_for(verbose=False) as progress:
        progress.message(Diagnostic("waiting for another build", level="note"))
        progress.started(TaskId("export", "walk", "policy"), "first build")
        progress.finished(task("export", "walk", "policy"))
    assert capsys.readouterr() == ("", "note: waiting for another build\n   Exporting walk/policy\n")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_progress_on_a_terminal_is_live_and_gives_the_cursor_back(screen, encoding):
    stream = screen(encoding)
    with pytest.raises(KeyboardInterrupt), progress_for(verbose=False) as progress:
        progress.started(TaskId("export", "walk", "[bold]膝"), "first build")
        progress.message(Diagnostic("the cache is slow", level="warning"))
        raise KeyboardInterrupt
    assert all(words in stream.shown for words in ("Exporting", "walk/[bold]", "1 running", "the cache is slow"))
    assert stream.shown.rindex("\x1b[?25h") > stream.shown.rindex("\x1b[?25l")


def test_an_unchanged_build_imports_neither_rich_nor_jinja():
    code = """
import pathlib, sys
from leapp_build.cli import progress, summary, terminal
from leapp_build.reports.outcome import *
from leapp_build.reports import render
terminal.is_interactive = lambda: True
fresh = TaskOutcome(TaskId("trace", "p"), "fresh")
with progress.progress_for(False) as live:
    live.finished(fresh)
summary.show_summary(BuildOutcome((fresh,), (), 0), pathlib.Path())
render.append_step_summary(pathlib.Path("absent"))
assert not {"rich", "jinja2", "numpy", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
