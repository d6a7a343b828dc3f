"""Puts weights into a lowered model. Needs neither torch nor an exporter."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from leapp_build.backends.base import ExportJob
from leapp_build.backends.onnx.options import Options
from leapp_build.backends.onnx.sessions import open_session
from leapp_build.backends.onnx.write.audit import audit_entry, record_audit
from leapp_build.backends.onnx.write.plan import MODEL_FILE, Plan, Stored, fold_file, port_names
from leapp_build.backends.onnx.write.writer import byte_size, write_model
from leapp_build.errors import Diagnostic, ExportError
from leapp_build.ir.files import Model
from leapp_build.ir.tensors import Array, save_tensors

LARGEST_SINGLE_FILE = 2**31 - 2**26
"""Protobuf stops at 2 GiB, and tools that rewrite a model need some room."""


def bind(job: ExportJob, lowered: Path, weights: Mapping[str, Array], name: str, folder: Path) -> Model:
    graph, options, plan = job.graph, Options.of(job), Plan.load(lowered)
    model = onnx.load_model_from_string((lowered / MODEL_FILE).read_bytes())
    files = [f"{name}.onnx"]
    parameters: dict[str, Any] = {"opset_version": options.opset_version}

    @functools.lru_cache(maxsize=1)
    def folded(number: int) -> list[Array]:
        fold = onnx.load_model_from_string((lowered / fold_file(number)).read_bytes())
        feeds = {each.name: weights[graph.weights[int(each.name)].name] for each in fold.graph.input}
        return list(open_session(fold).run(None, feeds))

    def value_of(stored: Stored) -> Array:
        if stored.fold is not None:
            return folded(stored.fold)[stored.place]
        weight = weights[graph.weights[stored.weight].name]
        return np.transpose(weight) if stored.transposed else weight

    fed = {each.name: each for each in plan.stored if options.weights_as_inputs and graph.weights[each.weight].named}
    embedded = [each for each in plan.stored if each.name not in fed]
    trailing = [each for each in model.graph.input[len(graph.inputs) :] if each.name in fed]
    del model.graph.input[len(graph.inputs) :]
    model.graph.input.extend(trailing)
    if fed:
        files.append(f"{files[0]}.safetensors")
        parameters["weights_path"] = files[-1]
        save_tensors({key: value_of(each) for key, each in fed.items()}, folder / files[-1])
    audit = tuple(audit_entry(each, graph.weights[each.weight]) for each in embedded)
    record_audit(model, audit)
    side_file = _side_file(options, files, model.ByteSize() + sum(map(byte_size, embedded)))
    if write_model(model, embedded, value_of, folder / files[0], side_file):
        files.append(str(side_file))
    if options.check_model and not options.skip_validation:
        try:
            onnx.checker.check_model(folder / files[0])
        except onnx.checker.ValidationError as error:
            hint = "try the other ONNX backend, or set `check_model: false` if your runtime accepts the file"
            raise ExportError(f"onnx.checker rejects {files[0]}: {error}", hint=hint) from error
    notes = tuple(Diagnostic(r.message, job.where(r.op), r.hint, r.level, r.details, r.op) for r in plan.remarks)
    return Model("onnx", tuple(files), *port_names(graph), parameters, audit=audit, notes=notes)


def _side_file(options: Options, files: list[str], size: int) -> str | None:
    too_large = size > LARGEST_SINGLE_FILE
    if too_large and options.external_data is False:
        raise ExportError(
            f"the model takes {size / 2**30:.2f} GiB, more than one ONNX file holds",
            hint="remove `external_data: false`, so that the weights go to a side file",
        )
    if options.external_data_location in files:
        raise ExportError(f"`external_data_location` is the model's own file, `{files[0]}`", hint="choose another name")
    return (options.external_data_location or f"{files[0]}.data") if options.external_data or too_large else None
