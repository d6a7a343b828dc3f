"""The docs' code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/**/*.md")))]
FENCE = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language=None):
    return [Block(*found) for found in FENCE.findall(read(page)) if language in (None, found[0])]


def example(page, language, holding):
    (text,) = (block.text for block in blocks(page, language) if holding in block.text)
    return text
