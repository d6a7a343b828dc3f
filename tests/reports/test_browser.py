"""report.html as headless Chromium lays it out."""

import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import pytest

from leapp_build.reports.render import write_reports
from leapp_build.reports.text import printable
from leapp_build.tools.picture import draw_svg
from tests.reports.outcomes import MARKUP, failing, passing

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900 --dump-dom"
)
# The report allows no script, so a page around it does the looking.
INSPECTOR = """<!DOCTYPE html><meta charset="utf-8"><script>function look(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  const drawn = selector => all(selector).filter(each => each.getBoundingClientRect().width > 0).length;
  all("details").forEach(each => each.open = true);
  document.body.textContent = JSON.stringify({
    title: page.title,
    foreign: all("img, script, link, iframe, [onerror], [src]").length,
    deadLinks: all("nav a").filter(each => !page.querySelector(each.getAttribute("href"))).length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    nodes: all(".node h3").map(each => each.textContent),
    graphs: drawn(".graph > svg"), curves: drawn(".drift polyline"), bars: drawn(".timeline rect"),
    failedDots: drawn(".checks circle.failed"), text: page.body.innerText,
  });
}</script><iframe width="1200" height="800" srcdoc="REPORT" onload="look(this.contentDocument)"></iframe>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_a_failed_build_with_markup_in_every_name(tmp_path):
    good, bad = passing(tmp_path, MARKUP), failing(MARKUP)
    outcome = dataclasses.replace(good, tasks=good.tasks + bad.tasks, pipelines=good.pipelines + bad.pipelines)
    graphs = {each.name: draw_svg(each.pipeline, each.backends) for each in good.pipelines}
    report = write_reports(outcome, tmp_path / "build", None, graphs)[0].read_text(encoding="utf-8")
    page = tmp_path / "inspector.html"
    page.write_text(INSPECTOR.replace("REPORT", html.escape(report)), encoding="utf-8")

    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    text, shown = seen.pop("text"), printable(MARKUP)
    assert seen == {
        "title": "leapp build failed",
        "foreign": 0,
        "deadLinks": 0,
        "overflow": False,
        "nodes": ["observe" + shown, "policy" + shown, "grasp"],
        "graphs": 1,
        "curves": 3,
        "bars": 7,
        "failedDots": 2,
    }
    for words in ("state/joint/position", "hip", "gait.py changed", "actor.weight", "set the gains", "imu"):
        assert words + shown in text
    assert "ab" * 32 in text and ".leapp/arm.log" in text
