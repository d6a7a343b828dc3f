import ast
import importlib
import re
import shlex
from argparse import ArgumentParser

import pytest
import yaml

from leapp_build.manifest.load import load_manifest
from tests.docs.pages import FENCE, PAGES, ROOT, blocks, read
from tests.support import Project


def prose(page):
    return FENCE.sub("", read(page))


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in read("README.md")] == []


def test_every_whole_manifest_passes_check(tmp_path):
    texts = [block.text for page in PAGES for block in blocks(page, "yaml")]
    files = {f"{index}/leapp.yaml": text for index, text in enumerate(texts) if "pipelines" in yaml.safe_load(text)}
    assert len(files) >= 5
    checkpoints = {name.replace("leapp.yaml", "logs/model_0.pt"): "" for name in files}
    done = Project(tmp_path, files | checkpoints).leapp("check", *files)
    assert done.returncode == 0, done.stderr


def test_every_top_level_fragment_fits_a_manifest(tmp_path):
    fragments = [yaml.safe_load(block.text) for page in PAGES for block in blocks(page, "yaml")]
    settings = [each for each in fragments if each.keys() <= {"validation", "deps", "env"}]
    top = [each for each in fragments if each.keys() <= {"defaults", "cache"}]
    assert settings and top
    for keys in (*top, *({"defaults": each} for each in settings)):
        path = tmp_path / "leapp.yaml"
        path.write_text(yaml.safe_dump({"version": 1, "pipelines": {"p": {"entry": "m:f"}}, **keys}), encoding="utf-8")
        assert load_manifest(path).pipelines


@pytest.mark.parametrize("page", PAGES)
def test_python_parses_and_commands_have_their_options(page):
    for block in blocks(page, "python"):
        ast.parse(block.text)
    for line in re.findall(r"(?:^|`|&& )leapp ([a-z]+\b[^`&#\n]*)", read(page), re.MULTILINE):
        command, *words = shlex.split(re.sub(r"[][]", "", line))
        parser = ArgumentParser()
        importlib.import_module(f"leapp_build.cli.{command}").add_arguments(parser)
        own = words if command != "run" else words[:1]
        assert [word for word in own if word.startswith("--") and word not in parser.format_help()] == [], line
