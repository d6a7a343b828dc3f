"""The numbers in a ROS message, as columns."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from leapp_build.ir.tensors import Array

PICTURES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_NAME_FIELDS = ("name", "names", "joint_names")
_UNREAD = ("header", "layout")
_ENCODINGS = {
    **dict.fromkeys(("rgb8", "rgba8", "8uc3"), ("u1", (0, 1, 2))),
    **dict.fromkeys(("bgr8", "bgra8"), ("u1", (2, 1, 0))),
    **dict.fromkeys(("mono8", "8uc1"), ("u1", (0,))),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", (0,))),
    "32fc1": ("f4", (0,)),
}

Path = tuple[str, ...]
"""From a message to one of its fields. `0` is the first of a list of messages."""


def numeric_fields(definitions: Mapping[str, Any], kind: str, path: Path = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Each field that holds numbers. A message of single numbers, such as a vector, counts too, and comes with them."""
    if kind in PICTURES:
        yield path, []
        return
    parts: list[Path] = []
    whole = True
    for name, (form, inner) in definitions[kind][1]:
        if name in _UNREAD:
            continue
        if is_list := form.name in ("ARRAY", "SEQUENCE"):
            form, inner = inner[0]
        own = (*path, name)
        if form.name == "NAME":
            found = list(numeric_fields(definitions, inner, (*own, "0") if is_list else own))
        else:
            found = [] if "string" in inner[0] else [(own, [] if is_list else [own])]
        yield from found
        single = [] if is_list else dict(found).get(own, [])
        parts, whole = parts + single, whole and bool(single)
    if whole and parts:
        yield path, parts


def follow(message: Any, path: Path) -> Any:
    """None where a list on the way is empty."""
    for name in path:
        message = (message[0] if message else None) if name == "0" else getattr(message, name, None)
    return message


def element_names(message: Any, path: Path) -> list[str]:
    """From the nearest list of names around the field, as in a JointState or a JointTrajectory."""
    for depth in reversed(range(len(path))):
        for field in _NAME_FIELDS:
            if isinstance(names := follow(message, (*path[:depth], field)), list) and names:
                return names
    return []


def pixels(message: Any) -> Array:
    """Height by width by channel, with colours as RGB."""
    if not hasattr(message, "encoding"):
        from PIL import Image

        return np.asarray(Image.open(io.BytesIO(message.data.tobytes())))
    if (encoding := message.encoding.lower()) not in _ENCODINGS:
        raise ValueError(f"the picture encoding `{message.encoding}` is not one of {', '.join(_ENCODINGS)}")
    code, channels = _ENCODINGS[encoding]
    stored = len(channels) + ("a8" in encoding)
    lines = message.data.reshape(message.height, message.step).view((">" if message.is_bigendian else "<") + code)
    return np.asarray(lines[:, : message.width * stored].reshape(message.height, -1, stored)[..., channels], code)
