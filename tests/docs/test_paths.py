"""The modules and folders that the docs name exist."""

import pkgutil
import re

import pytest

from tests.docs.pages import FENCE, PAGES, ROOT, read

PACKAGE = ROOT / "leapp_build"
ARCHITECTURE = "docs/architecture.md"
FOLDERS = {path.name for path in PACKAGE.iterdir() if path.is_dir()} | {"tests", "tools", "benchmarks", "schemas"}


def paths(page):
    """Elsewhere a path may be the user's. On the architecture page, each one in backticks is ours."""
    found = re.findall(r"`([\w/]+(?:\.py|/))`", FENCE.sub("", read(page)))
    return [path for path in found if page == ARCHITECTURE or path.partition("/")[0] in FOLDERS]


@pytest.mark.parametrize("page", PAGES)
def test_every_named_path_exists(page):
    assert [path for path in paths(page) if not (PACKAGE / path).exists() and not (ROOT / path).exists()] == []


def test_every_dotted_name_imports():
    text = "\n".join(map(read, PAGES))
    names = set(re.findall(r"(?<![\w\"])leapp_build(?:\.\w+)+", text))
    for module, members in re.findall(r"from (leapp_build[\w.]*) import ([\w, ]+)", text):
        names.update(f"{module}.{member.strip()}" for member in members.split(","))
    assert "leapp_build.aten.program.to_module" in names
    for name in sorted(names):
        pkgutil.resolve_name(name)


def test_the_architecture_names_every_folder_of_the_package():
    folders = {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")}
    assert folders and folders <= set(paths(ARCHITECTURE))


def test_the_pages_that_the_product_names_exist():
    files = (path for folder in ("leapp_build", "templates", "schemas", "tools") for path in (ROOT / folder).rglob("*"))
    texts = (path.read_text(encoding="utf-8") for path in files if path.suffix in (".py", ".j2", ".json", ".yml"))
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and named <= set(PAGES)
