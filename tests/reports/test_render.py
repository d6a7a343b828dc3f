import dataclasses
import math
import xml.etree.ElementTree as ElementTree

import pytest
from markdown_it import MarkdownIt

from leapp_build.errors import Diagnostic, LeappError
from leapp_build.reports import plots
from leapp_build.reports.outcome import BuildOutcome
from leapp_build.reports.render import append_step_summary, write_reports
from leapp_build.reports.text import printable
from leapp_build.reports.view import CheckView
from leapp_build.resources import TEMPLATES
from tests.reports.outcomes import MARKUP, failing, passing


def reports(outcome, root, templates=None):
    written = write_reports(outcome, root / "build", templates, {})
    return {path.name: path.read_text(encoding="utf-8") for path in written}


def test_markdown_gives_each_nodes_result(tmp_path):
    passed, failed = (reports(outcome, tmp_path)["report.md"] for outcome in (passing(tmp_path), failing()))
    assert "| policy | onnx-dynamo | refit | validated | 2.5e-6 | 25% |" in passed
    assert passed.count("is all zeros") == 1 and "policy.pt changed" in passed
    assert failed.startswith("## leapp build failed") and "| grasp | - | - | **failed** | inf | inf |" in failed
    assert sorted(path.name for path in (tmp_path / "build").iterdir()) == ["junit.xml", "report.html", "report.md"]


def test_markup_in_names_stays_text_in_markdown(tmp_path):
    def parsed(text):
        blocks = MarkdownIt().enable("table").parse(reports(passing(tmp_path, text), tmp_path)["report.md"])
        return blocks, [part for block in blocks for part in block.children or ()]

    (plain_blocks, plain_parts), (blocks, parts) = parsed("x"), parsed(MARKUP + "\n# _heading_")
    assert [block.type for block in blocks] == [block.type for block in plain_blocks]
    assert {part.type for part in parts} == {part.type for part in plain_parts}
    assert printable(f"policy{MARKUP} # _heading_") in [part.content for part in parts]


def test_junit_counts_failures_and_stays_well_formed(tmp_path):
    outcome = dataclasses.replace(failing(MARKUP), diagnostics=(Diagnostic("the interface has moved"),))
    root = ElementTree.fromstring(reports(outcome, tmp_path)["junit.xml"])
    assert (root.get("tests"), root.get("failures")) == ("4", "3")
    assert [len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "skipped")] == [4, 3, 1]
    assert root[0].get("name") == printable("arm" + MARKUP)
    assert "arm.py:3" in root.find(".//failure").text and ".leapp/arm.log" in root.find(".//failure").text


def test_a_build_without_tasks_has_reports(tmp_path):
    outcome = BuildOutcome((), (), 0.0, (Diagnostic("the disk is full"),))
    assert all("the disk is full" in text for text in reports(outcome, tmp_path).values())


def test_a_project_overrides_extends_and_adds(tmp_path):
    own = {
        "report.md.j2": "{% include '_title.j2' %}",
        "_title.j2": "# {{ report.pipelines[0].name }}",
        "report.html.j2": "{% extends 'leapp/report.html.j2' %}{% block footer %}Our lab{% endblock %}",
        "nodes.txt.j2": "\ufeff{{ report.pipelines[0].nodes|join(',', 'name') }}",
        "notes.txt": "not a template",
    }
    for name, source in own.items():
        (tmp_path / name).write_text(source, encoding="utf-8")
    written = reports(passing(tmp_path, "*"), tmp_path, tmp_path)
    assert list(written) == ["report.html", "report.md", "junit.xml", "nodes.txt"]
    assert (written["report.md"], written["nodes.txt"]) == ("# walk\\*", "observe*,policy*")
    assert "Our lab</footer>" in written["report.html"] and "Timeline" in written["report.html"]

    (tmp_path / "_title.j2").write_text("edited", encoding="utf-8")
    assert reports(passing(tmp_path), tmp_path, tmp_path)["report.md"] == "edited"


def test_our_own_templates_folder_adds_nothing(tmp_path):
    assert len(reports(passing(tmp_path), tmp_path, TEMPLATES)) == 3


@pytest.mark.parametrize(
    ("source", "words"),
    [("{% if %}", "Expected an expression"), ("{{ report.nope }}", "nope"), ("{% include 'gone' %}", "`gone`")],
)
def test_a_bad_template_is_named_with_its_line_and_costs_only_its_file(tmp_path, source, words):
    (tmp_path / "report.html.j2").write_text("<p>\n" + source, encoding="utf-8")
    with pytest.raises(LeappError, match=words) as raised:
        reports(passing(tmp_path), tmp_path, tmp_path)
    assert str(raised.value.diagnostics[0].where).endswith("report.html.j2:2")
    assert sorted(path.name for path in (tmp_path / "build").iterdir()) == ["junit.xml", "report.md"]


def test_a_report_that_cannot_be_written_is_our_error(tmp_path):
    (tmp_path / "build" / "report.md").mkdir(parents=True)
    with pytest.raises(LeappError, match="cannot write the report"):
        reports(passing(tmp_path), tmp_path)
    assert not list((tmp_path / "build").glob(".*"))


def test_the_step_summary_is_appended(tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier step", encoding="utf-8")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    markdown = reports(passing(tmp_path), tmp_path)["report.md"]
    append_step_summary(tmp_path / "build")
    assert summary.read_text(encoding="utf-8") == "earlier step\n" + markdown


def test_thinning_a_long_run_keeps_its_spike():
    margins = [0.0] * 10_000
    margins[4321] = math.inf
    (line,) = plots.drift([CheckView("y", "closed loop", 1e-3, 1e-5, margins, math.inf, math.inf)]).lines
    heights = [point.split(",")[1] for point in line.points.split()]
    assert len(heights) <= 120 and heights.count("0.000") == 1


@pytest.mark.parametrize("source", ["<robot name='{{ name }}'/>", "{{ 1 | to_yaml }}", "{% load static %}"])
def test_another_tools_template_is_no_report(tmp_path, source):
    (tmp_path / "robot.urdf.j2").write_text(source, encoding="utf-8")
    (tmp_path / "arm.urdf.j2").write_text("{% extends 'robot.urdf.j2' %}", encoding="utf-8")
    assert len(reports(passing(tmp_path), tmp_path, tmp_path)) == 3
