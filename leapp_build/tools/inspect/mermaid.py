"""An inspection as a Mermaid flowchart. Users' names appear only in labels, with their punctuation as entities."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from leapp_build.reports.text import printable
from leapp_build.tools.inspect.text import condition, typed

Data = Mapping[str, Any]


def _label(*lines: str | None) -> str:
    escaped = (
        re.sub(r"[^\w .,:/\[\]?-]", lambda found: f"#{ord(found[0])};", printable(line)) for line in lines if line
    )
    return '"' + "<br/>".join(escaped) + '"'


def node(data: Data) -> str:
    """Its operations. A weight is a line in the label of each operation that reads it."""
    if "operations" not in data:
        ends = {side: [f"{data['name']}/{port['name']}" for port in data[side]] for side in ("inputs", "outputs")}
        return pipeline({"nodes": [data], "edges": [], **ends})
    lines, homes = ["flowchart TD"], {}
    for index, port in enumerate(data["inputs"]):
        homes[port["name"]] = f"in{index}", ""
        lines.append(f"in{index}([{_label(port['name'], typed(port))}])")

    def arrow(value: str, target: str) -> str:
        source, shape = homes[value]
        return f"{source} -->{f'|{_label(shape)}|' if shape else ''} {target}"

    for index, op in enumerate(data["operations"]):
        weights = ", ".join(value for value in op["inputs"] if value not in homes)
        style = ":::unsupported" if op["operator"] in data["unsupported"] else ""
        lines.append(f"op{index}[{_label(op['operator'], op['module'], weights, op['source'], condition(op))}]{style}")
        lines += [arrow(value, f"op{index}") for value in dict.fromkeys(op["inputs"]) if value in homes]
        homes |= {each["name"]: (f"op{index}", typed(each)) for each in op["outputs"]}
    for index, port in enumerate(data["outputs"]):
        lines.append(f"out{index}([{_label(port['name'], typed(port))}])")
        if (value := data["results"][port["name"]]) in homes:
            lines.append(f"{homes[value][0]} --> out{index}")
    if data["unsupported"]:
        lines.append("classDef unsupported stroke:#d00,stroke-width:3px")
    return "\n  ".join(lines)


def pipeline(data: Data) -> str:
    """Its nodes and edges. Feedback is dotted."""
    lines, homes = ["flowchart LR"], {}
    ports: dict[str, dict[str, Data]] = {"inputs": {}, "outputs": {}}
    for index, each in enumerate(data["nodes"]):
        lines.append(f"node{index}[{_label(each['name'], each['backend'])}]")
        for side, known in ports.items():
            for port in each[side]:
                key = f"{each['name']}/{port['name']}"
                homes[key], known[key] = f"node{index}", port
    for index, key in enumerate(data["inputs"]):
        port = ports["inputs"][key]
        lines.append(f"in{index}([{_label(port['name'], typed(port))}]) --> {homes[key]}")
    for edge in data["edges"]:
        source, target = ports["outputs"][edge["from"]], ports["inputs"][edge["to"]]
        label = _label(" to ".join(dict.fromkeys([source["name"], target["name"]])), typed(source))
        lines.append(f"{homes[edge['from']]} {'-.->' if edge['feedback'] else '-->'}|{label}| {homes[edge['to']]}")
    for index, key in enumerate(data["outputs"]):
        port = ports["outputs"][key]
        lines.append(f"{homes[key]} --> out{index}([{_label(port['name'], typed(port))}])")
    return "\n  ".join(lines)
