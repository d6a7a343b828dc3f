"""An inspection for the terminal."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from leapp_build.reports.text import byte_size, counted, printable

Data = Mapping[str, Any]

_WIDEST_COLUMN = 60
_MOST_LABELS = 6


def pipeline(data: Data) -> str:
    lines = [printable(f"{data['name']}: {counted(len(data['nodes']), 'node')}")]
    lines += _table("Configs", ([key, _brief(value)] for key, value in data["configs"].items()))
    for each in data["nodes"]:
        lines += ["", *_node(each)]
    lines += _table("Data flow", ([edge["from"], "->", edge["to"]] for edge in data["edges"] if not edge["feedback"]))
    lines += _table("Feedback", ([edge["from"], "->", edge["to"]] for edge in data["edges"] if edge["feedback"]))
    lines += _table("Pipeline inputs", ([name] for name in data["inputs"]))
    lines += _table("Pipeline outputs", ([name] for name in data["outputs"]))
    lines += _table("Checkpoints", ([each["node"] or "", each["path"], each["sha256"]] for each in data["checkpoints"]))
    system = {key: value for key, value in data.get("system", {}).items() if key != "checkpoints"}
    lines += _table("System", ([key, str(value)] for key, value in system.items()))
    return "\n".join(lines + _notes(data))


def node(data: Data) -> str:
    return "\n".join(_node(data))


def _node(data: Data) -> list[str]:
    facts = [data["backend"] or "none"]
    if "operations" in data:
        facts += [counted(len(data["operations"]), "operation"), f"{data['parameters']:,} parameters"]
        facts.append(byte_size(data["weight_bytes"]))
    if model := data.get("model"):
        facts += [f"opset {model['opset_version']}"] if model.get("opset_version") else []
        facts.append(f"{model['model_path']} ({'missing' if model['bytes'] is None else byte_size(model['bytes'])})")
    title = "/".join(filter(None, [data.get("pipeline"), data["name"]]))
    lines = _table("Inputs", map(_port, data["inputs"])) + _table("Outputs", map(_port, data["outputs"]))
    lines += _table("Unused inputs", ([name] for name in data["unused_inputs"]))
    lines += _table("State", map(_state, data["state"])) + _table("Branches", map(_branch, data["branches"]))
    if "operations" in data:
        held = {each["name"]: each["attribute"] for each in data["constants"]}
        lines += _table("Weights", (_weight(each, held.get(each["name"], "")) for each in data["weights"]))
        lines += _table("Operations", map(_operation, data["operations"]))
        lines += _table("Results", ([name, "=", value] for name, value in data["results"].items()))
        lines += _unsupported(data)
    return [printable(f"{title}: {', '.join(facts)}"), *(line and f"  {line}" for line in lines + _notes(data))]


def typed(value: Data) -> str:
    """Such as `float32 [batch, 47]`."""
    if value["shape"] is None:
        return str(value["dtype"])
    dynamic = {each["axis"]: each["name"] for each in value.get("dynamic_axes", ())}
    return f"{value['dtype']} [{', '.join(str(dynamic.get(axis, size)) for axis, size in enumerate(value['shape']))}]"


def _port(port: Data) -> list[str]:
    semantics = dict(port["semantics"])
    facts = [str(semantics.pop("kind"))] if "kind" in semantics else []
    facts += [f"{each['name']} in {each['min']}..{each['max'] or ''}" for each in port["dynamic_axes"]]
    facts += [f"{key}={_brief(value)}" for key, value in semantics.items()]
    return [port["name"], typed(port), "  ".join(facts)]


def _state(state: Data) -> list[str]:
    return [state["name"], state["attribute"], state["source"] or "", _brief(state["values"] or "")]


def _branch(branch: Data) -> list[str]:
    return [branch["source"] or "", branch["test"], f"true: {branch['if_true']}", f"false: {branch['if_false']}"]


def _weight(weight: Data, attribute: str) -> list[str]:
    return [weight["name"], typed(weight), f"{math.prod(weight['shape']):,}", attribute]


def _operation(op: Data) -> list[str]:
    arguments = [*map(_argument, op["args"]), *(f"{name}={_argument(each)}" for name, each in op["kwargs"].items())]
    call = (
        f"{op['operator'].removesuffix('.default')}({textwrap.shorten(', '.join(arguments), 90, placeholder=' ...')})"
    )
    names = [each["name"] for each in op["outputs"]]
    outputs = ", ".join(names) if len(names) < 4 else f"{names[0]}..{names[-1]}"
    return [outputs, typed(op["outputs"][0]) if names else "", op["source"] or "", op["module"], condition(op), call]


def condition(op: Data) -> str:
    return f"if {' and '.join(op['when'])}" if op["when"] else ""


def _argument(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_argument, argument))}]"
    return str(argument["value"] if isinstance(argument, dict) else argument)


def _unsupported(data: Data) -> list[str]:
    if not data["unsupported"]:
        return ["", printable(f"The `{data['backend']}` backend can lower every operator.")] * (
            data["backend"] != "none"
        )
    rows = []
    for operator in data["unsupported"]:
        places = dict.fromkeys(op["source"] for op in data["operations"] if op["operator"] == operator and op["source"])
        rows.append([operator, ", ".join(places)])
    return _table(printable(f"The `{data['backend']}` backend cannot lower"), rows)


def _notes(data: Data) -> list[str]:
    return _table("Notes", ([note["level"], note["source"] or "", note["message"]] for note in data["notes"]))


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, list):
        return str(value)
    rest = [f"and {len(value) - _MOST_LABELS} more"] if len(value) > _MOST_LABELS else []
    return f"[{', '.join([*map(_brief, value[:_MOST_LABELS]), *rest])}]"


def _table(title: str, rows: Iterable[Sequence[str]]) -> list[str]:
    """Nothing for no rows."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    lines = ["".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True) if width) for row in cells]
    return ["", title, *(line.rstrip() for line in lines)] if cells else []
