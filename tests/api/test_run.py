import argparse
import sys

import pytest

from leapp_build.cli import run
from leapp_build.errors import UsageError


@pytest.fixture
def leapp_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["leapp"])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def leapp_run(source, *argv):
        (tmp_path / "export.py").write_text(source, encoding="utf-8")
        parser = argparse.ArgumentParser()
        parser.add_argument("-v", dest="verbose", action="store_true")
        run.add_arguments(parser)
        return run.run(parser.parse_args(argv or ["export.py"]))

    return leapp_run


def test_the_script_runs_as_python_would_run_it(leapp_run, tmp_path, capsys):
    source = "import sys, leapp\nprint(__name__, leapp.__name__, sys.argv, sys.path[0])"
    assert leapp_run(source, "export.py", "--", "-v", "--assume", "x", "-h") == 0
    argv = [str(tmp_path / "export.py"), "--", "-v", "--assume", "x", "-h"]
    assert capsys.readouterr().out == f"__main__ leapp_build {argv} {tmp_path.resolve()}\n"


@pytest.mark.parametrize(("code", "status", "said"), [("", 0, ""), ("7", 7, ""), ("'no robot'", 1, "no robot\n")])
def test_its_exit_status_is_ours(leapp_run, capsys, code, status, said):
    assert leapp_run(f"raise SystemExit({code})") == status
    assert capsys.readouterr().err == said


def test_assumptions_reach_the_trace(leapp_run, notebook):
    assert leapp_run("import leapp\nleapp.start('g', assume='b')", "--assume", "a", "export.py") == 0
    assert notebook.heard("configure")[0][0]["assume"] == ["a", "b"]


MISUSE = "from leapp import annotate\ntry:\n    annotate.input_tensors('n', 1)\nfinally:\n    1 / 0\n"


def test_a_traceback_has_none_of_our_frames(leapp_run, capsys):
    assert leapp_run(MISUSE) == 1
    said = capsys.readouterr().err
    assert 'export.py", line 3' in said and "TypeError: input_tensors()" in said and "ZeroDivisionError" in said
    assert "leapp_build" not in said and "runpy" not in said


def test_verbose_keeps_them(leapp_run, capsys):
    assert leapp_run(MISUSE, "-v", "export.py") == 1
    assert "annotate.py" in capsys.readouterr().err


def test_our_errors_point_at_the_script(leapp_run, capsys):
    assert leapp_run("import leapp\nleapp.stop()") == 1
    said = capsys.readouterr().err
    assert said.startswith("error: stop() was called") and "export.py:2" in said and "Traceback" not in said


def test_a_syntax_error_is_shown(leapp_run, capsys):
    assert leapp_run("def (") == 1
    assert "SyntaxError" in capsys.readouterr().err


def test_a_missing_script_gets_a_suggestion(leapp_run):
    with pytest.raises(UsageError, match=r"did you mean `export\.py`"):
        leapp_run("", "exprot.py")
