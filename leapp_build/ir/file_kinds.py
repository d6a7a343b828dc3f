"""Tells what a file of weights or a model is from its content, so that a wrong one is called by its name."""

from __future__ import annotations

import re
import zipfile
from enum import Enum
from pathlib import Path


class FileKind(Enum):
    """Each value completes the sentence "the file is"."""

    SAFETENSORS = "a safetensors checkpoint"
    CHECKPOINT = "a checkpoint"
    NPZ = "a NumPy .npz archive"
    STABLE_BASELINES = "a Stable-Baselines3 archive"
    TORCHSCRIPT = "a TorchScript model"
    PT2 = "a model from `torch.export.save`"
    ONNX = "an ONNX model"
    NPY = "a single NumPy array"
    PICKLE = "a Python pickle"
    HDF5 = "an HDF5 file"
    KERAS = "a Keras model"
    TFLITE = "a TensorFlow Lite model"
    EXECUTORCH = "an ExecuTorch program"
    GGUF = "a GGUF model"
    ARCHIVE = "an archive of other files"
    LFS_POINTER = "a Git LFS pointer"
    WEB_PAGE = "a web page"
    TEXT = "a text file"
    FOLDER = "a folder"
    DAMAGED = "incomplete or damaged"
    UNKNOWN = "in no format that leapp reads"


WEIGHTS = (FileKind.SAFETENSORS, FileKind.CHECKPOINT, FileKind.NPZ, FileKind.STABLE_BASELINES)
MODELS = {FileKind.ONNX: "onnx", FileKind.TORCHSCRIPT: "jit", FileKind.PT2: "pt2"}
"""The runtime of each."""

_STARTS = {
    rb"version https://git-lfs": FileKind.LFS_POINTER,
    rb".{4}\0{4}\{": FileKind.SAFETENSORS,
    # Before it wrote zip files, torch began with this pickled number.
    rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": FileKind.CHECKPOINT,
    rb"\x80[\x02-\x05]": FileKind.PICKLE,
    rb"\x93NUMPY": FileKind.NPY,
    rb"\x89HDF": FileKind.HDF5,
    rb".{4}TFL3": FileKind.TFLITE,
    rb".{4}ET\d\d": FileKind.EXECUTORCH,
    rb"GGUF": FileKind.GGUF,
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar": FileKind.ARCHIVE,
    # Protobuf has no mark. A model's first field is its IR version, and one of its other fields follows.
    rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]": FileKind.ONNX,
    rb"(?i)\s*<(!doctype|html)": FileKind.WEB_PAGE,
    rb"[^\0-\x08\x0e-\x1f]+\Z": FileKind.TEXT,
}
_RECORDS = {
    r"[^/]+/constants\.pkl": FileKind.TORCHSCRIPT,
    r"(.*/)?(archive_format|serialized_exported_program\.json)": FileKind.PT2,
    r"[^/]+/data\.pkl": FileKind.CHECKPOINT,
    r"policy\.pth": FileKind.STABLE_BASELINES,
    r"model\.weights\.h5": FileKind.KERAS,
}
_PREBUILT = "make it a prebuilt node, with `backend: none` and `backend_params: {model_path: FILE}`"
_ADVICE = {
    **dict.fromkeys(WEIGHTS, "it holds no computation: name it under `weights` and its class under `module`"),
    **dict.fromkeys(MODELS, _PREBUILT),
    FileKind.STABLE_BASELINES: "`leapp init FILE` writes a node for it",
    FileKind.ARCHIVE: "unpack it, and name the file inside",
    FileKind.LFS_POINTER: "run `git lfs pull`",
    FileKind.WEB_PAGE: "the download gave a page in place of the file: download it again",
    FileKind.FOLDER: "name a file in it",
    FileKind.DAMAGED: "if it is still being written, build again once that has finished",
}


def file_kind(path: Path) -> FileKind:
    """A file that starts well may still be cut short."""
    if path.is_dir():
        return FileKind.FOLDER
    with path.open("rb") as file:
        start = file.read(512)
    if len(start) < 9 or not start.strip(b"\0"):
        return FileKind.DAMAGED
    if start.startswith(b"PK\x03\x04"):
        return _zip_kind(path)
    return next((kind for mark, kind in _STARTS.items() if re.match(mark, start, re.DOTALL)), FileKind.UNKNOWN)


def advice(kind: FileKind, path: Path | str, otherwise: str) -> str:
    """What to do with a file of that kind, which was named where it does not belong."""
    return _ADVICE.get(kind, otherwise).replace("FILE", Path(path).as_posix())


def _zip_kind(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return FileKind.DAMAGED
    others = FileKind.NPZ if all(name.endswith(".npy") for name in names) else FileKind.ARCHIVE
    return next((kind for mark, kind in _RECORDS.items() if any(re.fullmatch(mark, name) for name in names)), others)
