"""Jinja for the reports. Every value is escaped for the kind of file that it goes into."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import linecache
import math
import os
import re
import traceback
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from leapp_build.errors import LeappError, Location
from leapp_build.ir.checks import show_value
from leapp_build.reports import plots, text
from leapp_build.reports.view import Report
from leapp_build.resources import TEMPLATES

_SUFFIXES = (".j2", ".jinja", ".jinja2")
_FORMATS = {".html": "markup", ".htm": "markup", ".xml": "markup", ".svg": "markup", ".md": "markdown"}
_ACTIVE = re.compile(r"[<|]|\]\(")
"""Markup that must be escaped even inside a code span, because a table's `|` can end the span early."""


def project_reports(templates: Path | None) -> list[str]:
    """The file that each of the project's templates makes. A name that starts with `_` is only for including."""
    files = sorted(templates.iterdir()) if templates and templates.is_dir() and templates != TEMPLATES else []
    found = (each for each in files if each.suffix in _SUFFIXES and each.name[0] not in "._" and each.is_file())
    return [each.stem for each in found if not _is_another_tools(each)]


def _is_another_tools(template: Path) -> bool:
    """A template for another tool, such as `robot.urdf.j2`: it needs names that we lack and ignores the report."""
    try:
        source = template.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return False
    if re.search(r"\{[{%][^}]*\b(report\b|leapp/)", source):
        return False
    try:
        parsed = _environment("text", None).parse(source)
        included = jinja2.meta.find_referenced_templates(parsed)
        return bool(jinja2.meta.find_undeclared_variables(parsed)) or any(
            name and _is_another_tools(template.parent / name) for name in included if name != template.name
        )
    except (jinja2.TemplateError, RecursionError):
        return True


def load(name: str, templates: Path | None) -> jinja2.Template:
    own = [name + suffix for suffix in _SUFFIXES if templates and (templates / (name + suffix)).is_file()]
    kind = _FORMATS.get(Path(name).suffix.lower(), "text")
    return _environment(kind, templates if own else None).get_template(own[0] if own else f"{name}.j2")


def render(name: str, templates: Path | None, report: Report) -> str:
    try:
        return load(name, templates).render(report=report)
    except Exception as error:
        if templates is None:
            raise
        hint = (
            "docs/reference/reports.md lists what a template can use; "
            "if this one is no report, point `templates` elsewhere"
        )
        problem = (
            f"the template of {name} failed: {error.message if isinstance(error, jinja2.TemplateError) else error}"
        )
        if isinstance(error, jinja2.TemplateNotFound):
            problem = f"the template of {name} asks for `{error.name}`, which does not exist"
        raise LeappError(problem, where=_place(error, templates), hint=hint) from error


def _place(error: Exception, templates: Path) -> Location | None:
    """Jinja rewrites a traceback so that its frames name the template's own lines."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).is_relative_to(templates) and frame.filename.endswith(_SUFFIXES):
            linecache.checkcache(frame.filename)
            line = frame.lineno or 0
            return Location(os.path.relpath(frame.filename), line, text=linecache.getline(frame.filename, line))
    return None


@functools.cache
def _environment(kind: str, templates: Path | None) -> jinja2.Environment:
    loader: jinja2.BaseLoader = jinja2.FileSystemLoader(TEMPLATES)
    if templates:
        own = jinja2.FileSystemLoader(templates, encoding="utf-8-sig")
        loader = jinja2.ChoiceLoader([jinja2.PrefixLoader({"leapp": loader}), own, loader])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=kind != "text",
        finalize={"markup": _as_markup, "markdown": _as_markdown, "text": None}[kind],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja notices edits by mtime alone, so a project's templates are read on every build.
        cache_size=0 if templates else 50,
        bytecode_cache=None if templates else _bytecode_cache(kind),
    )
    prose = _markdown_prose if kind == "markdown" else _markup_prose
    environment.filters.update(duration=text.duration, counted=text.counted, number=_number, share=_share)
    environment.filters.update(prose=prose, fence=_fence, value=show_value)
    environment.globals.update(plots=plots)
    return environment


class _BestEffort(jinja2.FileSystemBytecodeCache):
    """Keeps the built-in templates compiled. Compiling is a fifth of a build from a cache."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(Exception):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _bytecode_cache(kind: str) -> jinja2.BytecodeCache | None:
    """In Jinja's private folder for this user. Compiled code also depends on this file, which sets Jinja up."""
    with contextlib.suppress(OSError, RuntimeError):
        version = hashlib.sha256(Path(__file__).read_bytes() + jinja2.__version__.encode()).hexdigest()[:16]
        return _BestEffort(pattern=f"leapp-{version}-{kind}-%s")
    return None


def _as_markup(value: Any) -> Any:
    """XML has no way to write most control characters."""
    return value if isinstance(value, (Markup, int, float)) else text.printable(str(value), keep="\n\t")


def _as_markdown(value: Any) -> Markup:
    return value if isinstance(value, Markup) else Markup(text.escape_markdown(str(value)))


def _markup_prose(message: str) -> Markup:
    pieces = text.code_spans(text.printable(message, keep="\n\t"))
    return Markup("".join(f"<code>{escape(piece)}</code>" if code else escape(piece) for piece, code in pieces))


def _markdown_prose(message: str) -> Markup:
    def shown(piece: str, code: bool) -> str:
        return f"`{text.printable(piece)}`" if code and not _ACTIVE.search(piece) else text.escape_markdown(piece)

    return Markup("".join(shown(*each) for each in text.code_spans(message)))


def _fence(content: str) -> Markup:
    """A Markdown code block that its content cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    body = text.printable(content, keep="\n\t").rstrip()
    return Markup(f"{fence}text\n{body}\n{fence}")


def _share(margin: float | None) -> str:
    """A share of the tolerance. It is rounded up, so that a failure never reads as 100%."""
    if margin is None or margin >= 10:
        return _number(margin) + ("\N{MULTIPLICATION SIGN}" if margin and math.isfinite(margin) else "")
    return f"{math.ceil(100 * margin)}%" if margin >= 0.1 or margin == 0 else f"{math.ceil(1e4 * margin) / 100:g}%"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return re.sub(
        r"e([+-])0?", lambda sign: "e" + sign[1].strip("+"), f"{value:.2g}" if value < 99.5 else f"{value:.1e}"
    )
