"""Replaces a bundle's folder in one step, and never deletes a file that we did not write."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from leapp_build.errors import BundleError

SUMS_FILE = "SHA256SUMS"
_SUMS_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


@dataclass(frozen=True)
class Source:
    path: Path
    sha256: str


def write_sums(folder: Path, digest: Callable[[Path], str]) -> None:
    """For every other file in the folder, as `sha256sum -c` reads it."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    lines = (f"{digest(path)}  {name}\n" for name, path in sorted(files.items()))
    (folder / SUMS_FILE).write_text("".join(lines), encoding="utf-8", newline="\n")


def publish(folder: Path, files: Mapping[str, Source], earlier: Iterable[str], digest: Callable[[Path], str]) -> None:
    """`earlier` names the files that we are known to have put there. Other files carry over into the new folder."""
    folder = folder.resolve()
    _recover(folder)
    ours = _our_files(folder, earlier)
    present = {name: digest(folder / name) for name in files if os.path.lexists(folder / name)}
    _refuse_to_overwrite(folder, {name for name in present if present[name] != files[name].sha256} - ours)
    staging = _beside(folder, "staging")
    try:
        staging.mkdir(parents=True)
        for name, source in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            if present.get(name) == source.sha256 and not (folder / name).is_symlink():
                link_or_copy(folder / name, staging / name)
            else:
                _copy(source, staging / name)
        if folder.exists():
            _carry_over(folder, staging, ours | files.keys())
            _swap(staging, folder)
        else:
            staging.rename(folder)
    finally:
        _recover(folder)


def unpublish(folder: Path, earlier: Iterable[str]) -> int:
    """Delete our files, and the folders that this empties. Returns how many files went."""
    _recover(folder.resolve())
    paths = [folder / name for name in _our_files(folder, earlier) if (folder / name).is_file()]
    for path in sorted(paths, key=lambda path: path.name == SUMS_FILE):
        path.unlink()
    for parent in sorted({parent for path in paths for parent in path.parents}, reverse=True):
        if parent.is_relative_to(folder):
            with contextlib.suppress(OSError):
                parent.rmdir()
    return len(paths)


def was_interrupted(folder: Path) -> bool:
    return any(_beside(folder.resolve(), suffix).exists() for suffix in ("staging", "previous"))


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".{folder.name}.leapp-{suffix}")


def _recover(folder: Path) -> None:
    if _beside(folder, "previous").exists() and not folder.exists():
        _beside(folder, "previous").rename(folder)
    for suffix in ("staging", "previous"):
        shutil.rmtree(_beside(folder, suffix), ignore_errors=True)


def _our_files(folder: Path, earlier: Iterable[str]) -> set[str]:
    """By any of three witnesses, since each may be damaged: the store, SHA256SUMS and the spec."""
    name = folder.name
    spec = _text(folder / f"{name}.yaml")
    listed = {found[2] for line in _text(folder / SUMS_FILE).splitlines() if (found := _SUMS_LINE.fullmatch(line))}
    ours = set(earlier)
    if f"{name}.yaml" in listed:
        ours |= listed | {SUMS_FILE}
    elif "leapp config version" in spec:
        models = {found.strip("'\"") for found in re.findall(r"^\s+model_path: (.+)$", spec, re.MULTILINE)}
        extras = ("_initial_values.safetensors", "_reference_ticks.safetensors", ".png", ".yaml")
        exported = {
            model for model in models if re.search(rf"^  ['\"]?{re.escape(Path(model).stem)}['\"]?:", spec, re.M)
        }
        ours |= {SUMS_FILE, *exported, *(f"{model}.data" for model in exported), *(name + extra for extra in extras)}
    return {each for each in ours if not Path(each).anchor and ".." not in Path(each).parts}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _refuse_to_overwrite(folder: Path, foreign: set[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise BundleError(f"{folder} is a file, so the bundle cannot go there", hint="move it, or change `output`")
    if foreign:
        problem = f"the bundle would overwrite {folder / min(foreign)}, which leapp did not write"
        raise BundleError(problem, hint="move or delete that file, rename the pipeline, or change `output`")


def _copy(source: Source, target: Path) -> None:
    digest = hashlib.sha256()
    with source.path.open("rb") as reader, target.open("wb") as writer:
        while chunk := reader.read(1 << 20):
            digest.update(chunk)
            writer.write(chunk)
    if digest.hexdigest() != source.sha256:
        raise BundleError(f"the stored copy of {target.name} is damaged", hint="build again, which makes it anew")


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _carry_over(folder: Path, staging: Path, replaced: set[str], inner: str = "") -> None:
    for entry in (folder / inner).iterdir():
        name = inner + entry.name
        if name in replaced:
            continue
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        if entry.is_symlink():
            (staging / name).symlink_to(os.readlink(entry))
        elif not entry.is_dir():
            link_or_copy(entry, staging / name)
        elif any(entry.iterdir()):
            _carry_over(folder, staging, replaced, f"{name}/")
        else:
            (staging / name).mkdir(exist_ok=True)


def _swap(staging: Path, folder: Path) -> None:
    """Atomic on Linux and macOS. Elsewhere the folder is absent for an instant, which `_recover` mends."""
    import ctypes

    shutil.copymode(folder, staging)
    old, new, here, exchange = os.fsencode(staging), os.fsencode(folder), -100, 2
    with contextlib.suppress(AttributeError, OSError, TypeError):
        libc = ctypes.CDLL(None)
        if sys.platform == "darwin":
            failed = libc.renamex_np(old, new, exchange)
        else:
            failed = libc.renameat2(here, old, here, new, exchange)
        if not failed:
            return
    folder.rename(_beside(folder, "previous"))
    staging.rename(folder)
