"""The `none` backend: a model that was exported elsewhere, or a placeholder without one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.errors import Diagnostic, ExportError, did_you_mean
from leapp_build.ir.file_kinds import MODELS, FileKind, advice, file_kind
from leapp_build.ir.files import Model

if TYPE_CHECKING:
    from leapp_build.ir.tensors import Array


class Prebuilt(Backend):
    name = "none"
    params: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "model_path": {
            "type": ["string", "null"],
            "description": "An existing `.onnx`, `.pt` or `.pt2` file. Without one, the node is a placeholder.",
            "examples": ["models/policy.onnx"],
        },
        "copy_original_model": {
            "type": "boolean",
            "default": False,
            "description": "Copy the model into the bundle. Otherwise the spec points to it where it lies.",
        },
    }
    packages = ()
    binds_with_torch = False

    def bind(self, job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
        if not job.params.get("model_path"):
            problem = f"`{name}` is a placeholder: the bundle cannot run until the spec names a model for it"
            note = Diagnostic(problem, hint="choose a backend, or set `backend_params.model_path`", level="warning")
            return replace(job.model(None), notes=(note,))
        path = model_file(job.params["model_path"])
        if (runtime := runtime_of(path)) == "onnx":
            from leapp_build.backends.prebuilt import onnx_file

            model, renamed = onnx_file.describe(path, job, name)
        else:
            from leapp_build.backends.prebuilt import torch_file

            model, renamed = torch_file.describe(path, runtime, job, name), None
        for file in model.files:
            # A hard link would let an edit of the original reach into the store.
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path.parent / file, folder / file)
        if renamed is not None:
            (folder / path.name).write_bytes(renamed)
        return model if job.params.get("copy_original_model") else replace(model, external=path.as_posix())


def model_file(model_path: str | os.PathLike[str]) -> Path:
    """Relative to the project, unless it is given as an absolute path that leads elsewhere."""
    path = Path(os.path.expanduser(os.fspath(model_path).replace("\\", "/")))
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    try:
        path.open("rb").close()
    except OSError as error:
        neighbours = sorted(each.name for each in path.parent.glob("*") if each.suffix in (".onnx", ".pt", ".pt2"))
        hint = did_you_mean(path.name, neighbours) or "`model_path` is relative to the project's folder"
        raise ExportError(f"cannot read the prebuilt model {path}: {error.strerror}", hint=hint) from error
    return path


def runtime_of(path: Path) -> str:
    kind = file_kind(path)
    if kind in MODELS:
        return MODELS[kind]
    if kind is FileKind.UNKNOWN and path.suffix.lower() == ".onnx":  # Protobuf's fields may come in any order.
        return "onnx"
    hint = advice(kind, path, "`model_path` takes an .onnx file, or one from `torch.jit.save` or `torch.export.save`")
    raise ExportError(f"the prebuilt model {path} is {kind.value}", hint=hint)
