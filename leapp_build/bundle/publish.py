"""Replaces a bundle's folder in one step, and never deletes a file that we did not write."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from leapp_build.errors import BundleError
from leapp_build.runtime.checksums import SUMS_FILE, parse_sums

LINKED_FOLDER = "linked"
_OUR_MARK = "exporter: leapp-build"
_OWN_ENDINGS = ("_initial_values.safetensors", "_reference_ticks.safetensors")


@dataclass(frozen=True)
class Source:
    path: Path
    sha256: str


def publish(
    folder: Path,
    files: Mapping[str, Source],
    earlier: Mapping[str, str],
    digest: Callable[[Path], str],
    is_input: Callable[[Path], bool],
) -> None:
    """`earlier` has the digests of the files that we are known to have put there. Other files are kept.

    So are the build's inputs: a prebuilt model may lie where the bundle wants it, and be the user's only copy.
    """
    folder = folder.resolve()
    _recover(folder)
    ours = _our_files(folder, earlier, digest)
    present = {name: digest(folder / name) for name in files if os.path.lexists(folder / name)}
    in_the_way = {name for name in present if present[name] != files[name].sha256} - ours
    if in_the_way:
        in_the_way -= _named_by_spec(folder, "leapp config version")  # NVIDIA's LEAPP overwrites its own, too.
    if not ours and (folder / f"{folder.name}_reference_ticks.safetensors").exists():
        in_the_way = set()  # Only we write that file, so the bundle is ours, though every list of its files is lost.
    _refuse_to_overwrite(folder, in_the_way)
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
            gone = {name for name in ours - files.keys() if not is_input(folder / name)}
            _carry_over(folder, staging, gone | files.keys())
            _swap(staging, folder)
        else:
            staging.rename(folder)
    finally:
        _recover(folder)


def unpublish(
    folder: Path, earlier: Mapping[str, str], digest: Callable[[Path], str], is_input: Callable[[Path], bool]
) -> int:
    """Delete our files, and the folders that this empties. Returns how many files went."""
    _recover(folder.resolve())
    ours = (folder / name for name in _our_files(folder, earlier, digest))
    paths = [path for path in ours if path.is_file() and not is_input(path)]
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


def _our_files(folder: Path, earlier: Mapping[str, str], digest: Callable[[Path], str]) -> set[str]:
    """The files that we wrote. The store, SHA256SUMS and the spec each list them, and any of the three may be lost."""
    spec = f"{folder.name}.yaml"
    if spec in earlier and digest(folder / spec) == earlier[spec]:
        # The store's list is current. SHA256SUMS is not read: the user may have remade it to cover their own files.
        return {*earlier, *_linked_files(folder)}
    listed = {name for _, name, _ in parse_sums(_text(folder / SUMS_FILE)) if name}
    ours = {*earlier, *_named_by_spec(folder, _OUR_MARK)}
    if spec in listed and (ours or listed & {folder.name + ending for ending in _OWN_ENDINGS}):
        ours |= listed | {SUMS_FILE}
    return {each for each in ours if not Path(each).anchor and ".." not in Path(each).parts}


def _named_by_spec(folder: Path, mark: str, inner: str = "") -> set[str]:
    """The files of the bundle whose spec has this mark. Prebuilt models, not named after a node, are left out."""
    name = folder.name
    spec = _text(folder / inner / f"{name}.yaml")
    if mark not in spec:
        return set()
    models = {found.strip("'\"") for found in re.findall(r"^\s+model_path: (.+)$", spec, re.MULTILINE)}
    exported = {model for model in models if re.search(rf"^  ['\"]?{re.escape(Path(model).stem)}['\"]?:", spec, re.M)}
    own = (name + ending for ending in (*_OWN_ENDINGS, ".png", ".yaml"))
    files = {inner + file for file in (SUMS_FILE, *exported, *(f"{model}.data" for model in exported), *own)}
    return files if inner else files | _linked_files(folder)


def _linked_files(folder: Path) -> set[str]:
    return _named_by_spec(folder, _OUR_MARK, f"{LINKED_FOLDER}/")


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
