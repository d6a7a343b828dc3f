"""A pipeline as a picture: one drawing, written as PNG or SVG. It needs no system package or font."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from leapp_build.ir.pipeline import Pipeline
from leapp_build.tools.picture.drawing import draw
from leapp_build.tools.picture.formats import to_png, to_svg
from leapp_build.tools.picture.shapes import in_font


def draw_png(pipeline: Pipeline, backends: Mapping[str, str], path: Path) -> None:
    to_png(draw(pipeline, backends, spell=in_font), path)


def draw_svg(pipeline: Pipeline, backends: Mapping[str, str]) -> str:
    """One `<svg>` element without ids or styles, so that any number can be embedded in a page."""
    return to_svg(draw(pipeline, backends, spell=str))
