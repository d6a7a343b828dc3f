"""Reads a node's inputs, state and outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from leapp_build.ir.port import DTYPES, Port, Semantics
from leapp_build.ir.recipe import Input, Output, State
from leapp_build.ir.recording import Reading
from leapp_build.ir.semantics import Side, check_semantics, normalize_semantics
from leapp_build.manifest import limits
from leapp_build.manifest.items import Item
from leapp_build.manifest.levels import Context
from leapp_build.manifest.names import check_name
from leapp_build.manifest.problems import quoted
from leapp_build.manifest.recordings import read_recording

SEMANTICS = ("kind", "element_names", "temporal_period_ms", "axes", "is_setpoint", "spatial", "extra")
SEMANTICS_HINT = "correct the port's semantics, or its shape"
_FINDING_COLUMNS = ("kind", "element_names", "axes")
_ARRAY_FILES = (".npy", ".npz", ".safetensors")


def port_items(node: Item, section: str, context: Context) -> list[Item]:
    """One item per port, under the port's name, also where the section is a list of names."""
    items: dict[str, Item] = {}
    for each in node.under(section):
        item = Item(each.raw, each.data, each.where, {}) if isinstance(node.value(section), list) else each
        check_name(item.name, "port", item.key_where, context.problems)
        if items.setdefault(item.name, item) is not item:
            context.problems.add(f"the output {quoted(item.name)} is listed twice", item.where, "rename one")
    return list(items.values())


def read_semantics(port: Item, context: Context) -> Semantics:
    spatial = port.get("spatial")
    if spatial and (frame := spatial.get("expressed_in")) and (selector := frame.get("selector")):
        frame.data["selector"] = context.choice(selector, "selector", ("self", "reference"))
    return normalize_semantics({key: item.data for key in SEMANTICS if (item := port.get(key)) and _whole(item)})


def _whole(item: Item) -> bool:
    return not item.broken and all(map(_whole, item.children.values()))


def check_port_semantics(item: Item, port: Port, side: Side, context: Context) -> None:
    for problem in check_semantics(port, side):
        blamed = next((each for key in SEMANTICS if f"`{key}`" in problem and (each := item.get(key))), item)
        context.problems.add(f"{quoted(port.name)}: {problem}", blamed.key_where, SEMANTICS_HINT)


def read_input(item: Item, context: Context) -> Input:
    def refuse(key: str, reason: str, hint: str) -> None:
        if key in item:
            context.problems.add(f"`{key}` {reason}", item.children[key].key_where, hint)

    if "from" in item:
        refuse("feedback", "and `from` exclude each other", "keep `from` for this tick's value, or `feedback`")
        for key in ("range", "samples"):
            refuse(key, "has no effect on an input with `from`", "remove it: the values come from the other node")
    if "from" not in item and "feedback" not in item and item.intact:
        refuse("reorder", "has no effect without `from` or `feedback`", "remove it: the caller gives this input")
    if "feedback" not in item and item.intact:
        refuse("initial", "has no effect without `feedback`", "add `feedback: NODE/PORT`, or declare it under `state`")
    if item.intact and not any(key in item for key in ("shape", "samples", "from", "feedback")):
        hint = "add `shape: [1, 12]`, `samples: FILE` or `from: NODE/PORT`"
        context.problems.add(f"the input {quoted(item.name)} needs a shape", item.key_where, hint)
    bounds, samples = item.get("range"), item.get("samples")
    if bounds and bounds.data[0] > bounds.data[1]:
        context.problems.add("`range` starts above its end", bounds.where, "write the lowest value first")
    shape, dtype = _shape_and_dtype(item, context)
    column = samples and samples.value("column")
    recording = samples and read_recording(samples, {item.name: column} if column else {}, context)
    labels = {key: value for key, value in read_semantics(item, context).items() if key in _FINDING_COLUMNS}
    is_named = recording and not recording.path.lower().endswith((".npy", ".safetensors"))
    return Input(
        name=item.name,
        shape=shape,
        dtype=dtype,
        range=bounds and (float(bounds.data[0]), float(bounds.data[1])),
        samples=recording.path if recording else None,
        reading=recording.reading if recording else Reading(),
        labels=labels if is_named else {},
        fed_back="feedback" in item,
        initial=_initial(item.get("initial"), shape, context),
        where=item.key_where,
        argument=item.value("argument"),
    )


def read_state(item: Item, context: Context) -> State:
    shape, dtype = _shape_and_dtype(item, context)
    initial = _initial(item.get("initial"), shape, context)
    if item.intact and shape is None and "attribute" not in item and not isinstance(initial, str | list):
        context.problems.add(f"the state {quoted(item.name)} needs a shape", item.key_where, "add `shape: [1, 64]`")
    if "attribute" in item and "argument" in item:
        hint = "keep `attribute` if the module holds the state, or `argument` if it is passed in"
        context.problems.add("`argument` and `attribute` exclude each other", item.children["argument"].key_where, hint)
    return State(item.name, shape, dtype, initial, item.value("attribute"), item.key_where, item.value("argument"))


def read_output(item: Item, context: Context) -> Output:
    shape, dtype = _shape_and_dtype(item, context)
    return Output(item.name, item.value("select"), shape, dtype, item.key_where, bool(item.value("static")))


def elements(shape: Sequence[int] | None) -> int:
    return math.prod(max(size, 1) for size in shape or ())


def _shape_and_dtype(port: Item, context: Context) -> tuple[tuple[int, ...] | None, str | None]:
    given, item = port.get("dtype"), port.get("shape")
    dtype = given and context.choice(given, "dtype", DTYPES)
    if item is None:
        return None, dtype
    if elements(item.data) > limits.SAMPLE_ELEMENTS:
        problem = f"{quoted(port.name)} has more elements than the limit of {limits.SAMPLE_ELEMENTS:,}"
        context.problems.add(problem, item.where, "check the sizes; trace a dynamic axis at a small size")
    return tuple(item.data), dtype


def _array_file(item: Item, context: Context) -> str:
    if not item.data.lower().endswith(_ARRAY_FILES):
        problem = f"{quoted(item.data)} is not the path of an array"
        context.problems.add(problem, item.where, "name a .npy, .npz or .safetensors file")
    return context.path(item)


def _initial(item: Item | None, shape: tuple[int, ...] | None, context: Context) -> Any:
    if item is None or item.data is None or item.data == "zeros":
        return None
    if isinstance(item.data, str):
        return _array_file(item, context)
    given = nested_shape(item.data)
    if given is None:
        problem = "`initial` should be a number, lists of numbers of equal length, or the path of an array"
        context.problems.add(problem, item.where, "for example, `initial: [0.0, 0.3]`")
    elif shape is not None and not _broadcasts(given, shape):
        problem = f"`initial` has shape {list(given)}, but `shape` is {list(shape)}"
        context.problems.add(problem, item.where, "give one number, or a value for each element")
    return item.data


def nested_shape(value: Any) -> tuple[int, ...] | None:
    if not isinstance(value, list):
        return () if isinstance(value, int | float) else None
    inner = set(map(nested_shape, value)) or {()}
    only = inner.pop()
    return None if inner or only is None else (len(value), *only)


def _broadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(given) <= len(shape) and all(a in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False))
