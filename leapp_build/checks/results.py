"""Sorts what a check returns into metrics and pictures."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from leapp_build.errors import CheckError, Location
from leapp_build.ir.checks import Value

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
_MOST_RESULTS = 1000
_LONGEST_TEXT = 200
_LARGEST_PICTURE = 16 << 20
_HINT = "return a mapping of numbers, booleans and pictures, such as {'distance': 4.6}"


@dataclass
class Results:
    metrics: dict[str, Value] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)
    """The file name of each."""


def sort_results(returned: Any, folder: Path, subject: str, where: Location | None) -> Results:
    """A nested mapping gives dotted names. A check that returns nothing passes by not raising."""
    results = Results()
    if returned is not None and not isinstance(returned, Mapping):
        raise CheckError(f"{subject} returned {type(returned).__name__}, not a mapping", where=where, hint=_HINT)
    for count, (name, value) in enumerate(_flattened(returned or {}, "")):
        if count == _MOST_RESULTS:
            raise CheckError(f"{subject} returned more than the limit of {_MOST_RESULTS:,} metrics", where=where)
        stem = re.sub(r"[^\w-]+", "_", name)[:80]
        taken = any(Path(file).stem.casefold() == stem.casefold() for file in results.pictures.values())
        try:
            if picture := _save_picture(value, folder / (f"{stem}-{count}" if taken or not stem else stem)):
                results.pictures[name] = picture.name
            elif value is not None:
                results.metrics[name] = _metric(value)
        except (ValueError, TypeError, OSError) as error:
            problem = f"`{name}`, which {subject} returned, is no metric or picture: {error}"
            raise CheckError(problem, where=where, hint=_HINT) from error
    return results


def _flattened(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _metric(value: Any) -> Value:
    if isinstance(value, str):
        return value[:_LONGEST_TEXT]
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"it is {type(value).__name__}" + (f" of shape {list(array.shape)}" if array.ndim else ""))
    return float(array.item()) if array.dtype.kind == "f" else array.item()


def _save_picture(value: Any, stem: Path) -> Path | None:
    """For a picture's path, a Pillow image, a Matplotlib figure, or an array of bytes that is height by width."""
    target = stem.with_suffix(".png")
    if isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in PICTURE_SUFFIXES:
        target = Path(shutil.copyfile(value, stem.with_suffix(Path(value).suffix.lower())))
    elif hasattr(value, "savefig"):
        value.savefig(target)
    elif hasattr(value, "getpixel"):
        value.save(target)
    elif isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        from PIL import Image

        Image.fromarray(value).save(target)
    else:
        return None
    if target.stat().st_size > _LARGEST_PICTURE:
        raise ValueError(f"it is larger than the limit of {_LARGEST_PICTURE >> 20} MiB")
    return target
