"""Wording and escaping that the terminal and the reports share."""

from __future__ import annotations

import re
from typing import NamedTuple

from leapp_build.ir.precision import Conversion
from leapp_build.reports.outcome import Stage, TaskId


class Words(NamedTuple):
    doing: str
    done: str


STAGE_WORDS: dict[Stage, Words] = {
    "trace": Words("Tracing", "Traced"),
    "export": Words("Exporting", "Exported"),
    "validate": Words("Validating", "Validated"),
    "replay": Words("Replaying", "Replayed"),
    "precision": Words("Converting", "Converted"),
    "bundle": Words("Bundling", "Bundled"),
    "codegen": Words("Generating", "Generated"),
    "check": Words("Checking", "Checked"),
    "publish": Words("Publishing", "Published"),
    "select": Words("Selecting", "Selected"),
}

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_MARKDOWN = re.compile(
    r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=[-+=\s])|(?<=^\d)[.)](?=\s)"
)


def printable(text: str, keep: str = "") -> str:
    """Control and invisible characters, other than those to `keep`, become escapes such as `\\x1b`."""
    if text.isprintable():
        return text
    # Exporters colour their exceptions; those codes are noise and not content.
    text = _COLOUR_CODE.sub("", text).replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def code_spans(message: str) -> list[tuple[str, bool]]:
    """The pieces of a message, each with whether it stood in backticks."""
    return [(piece, index % 2 == 1) for index, piece in enumerate(_CODE_SPAN.split(message)) if piece]


def escape_markdown(text: str) -> str:
    """One line that reads as it is, in a paragraph or a table's cell."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", printable(text, keep="\n").replace("\n", " "))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def duration(seconds: float) -> str:
    if seconds >= 59.95:
        return "{}m {:02}s".format(*divmod(round(seconds), 60))
    return f"{seconds:.2f}s" if seconds < 9.995 else f"{seconds:.1f}s"


def byte_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def conversion_facts(conversion: Conversion) -> list[tuple[str, str]]:
    """Its size, time, errors and the layers in float, each with a label."""
    (size, new_size), (seconds, new_seconds) = conversion.sizes, conversion.seconds
    speed = f"{seconds / max(new_seconds, 1e-9):.2f} times the speed"
    facts = [
        ("size", f"{byte_size(new_size)} in {conversion.to}, {new_size / size:.0%} of {byte_size(size)}"),
        ("time", f"{1000 * new_seconds:.4g} ms, {speed} of {1000 * seconds:.4g} ms"),
    ]
    for each in conversion.errors:
        budget = "no budget" if each.budget is None else f"budget {each.budget:.3g}"
        facts.append((f"error of {each.output}", f"{each.error:.3g} on values up to {each.magnitude:.3g} ({budget})"))
    held_out = conversion.ticks - conversion.calibration_ticks
    facts.append(("measured on", f"{counted(conversion.ticks, 'tick')}, {held_out} of them not calibrated on"))
    return [*facts, ("in float", f"{len(conversion.kept)} of {counted(conversion.layers, 'layer')}")]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def subject(task: TaskId) -> str:
    """What a task works on, as `leapp build` takes it for a target."""
    return f"{task.pipeline}/{task.node}" if task.node else task.pipeline
