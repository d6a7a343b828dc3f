"""Writes a TorchScript file that has no weights, and then a copy that has them."""

from __future__ import annotations

import functools
import io
import itertools
import os
import pickle
import subprocess
import sys
import uuid
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from leapp_build.aten.private.export import torchscript_enabled, torchscript_imported
from leapp_build.backends.archive import read_records, write_records
from leapp_build.backends.base import ExportJob
from leapp_build.backends.layout import blank_module, cannot_lower
from leapp_build.backends.torchscript.source import define_forward, uncompilable
from leapp_build.backends.torchscript.tracing import trace_forward
from leapp_build.errors import Diagnostic, ExportError
from leapp_build.ir.graph import Graph

_NAMESPACE = "leapp"


def lower(job: ExportJob, backend: str, path: Path) -> None:
    try:
        (_write if torchscript_imported() else _write_in_new_process)(job.graph, backend, path)
    except (RuntimeError, AttributeError) as error:
        failures = [cannot_lower(backend, job, *each) for each in uncompilable(job.graph).items()]
        raise ExportError(*failures or [Diagnostic(f"the `{backend}` backend failed: {error}")]) from error


def _write(graph: Graph, backend: str, path: Path) -> None:
    # torch adds a number to a class name that it has compiled before, which would change the bytes. So use new names.
    namespace, numbers = f"{_NAMESPACE}_{uuid.uuid4().hex}", itertools.count()
    with torchscript_enabled(), torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = blank_module(graph, lambda: type(f"Module{next(numbers)}", (nn.Module,), {"__module__": namespace})())
        saved = _save_without_weights((trace_forward if backend == "jit-trace" else _script_forward)(module, graph))
    records = {
        name.replace(namespace, _NAMESPACE): content.replace(namespace.encode(), _NAMESPACE.encode())
        for name, content in read_records(saved).items()
        if not name.endswith(".debug_pkl")  # These hold the paths and lines of our own source.
    }
    write_records(records, path)


def _script_forward(module: nn.Module, graph: Graph) -> Any:
    compiled = torch.jit.script(module)
    define_forward(compiled, graph)
    return compiled


def _save_without_weights(compiled: Any) -> io.BytesIO:
    for tensor in (*compiled.parameters(), *compiled.buffers()):
        tensor.data = tensor.new_empty(0)
    torch.jit.save(compiled, saved := io.BytesIO())
    return saved


def _write_in_new_process(graph: Graph, backend: str, path: Path) -> None:
    child = subprocess.run(
        [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"],
        input=pickle.dumps(functools.partial(_write, graph, backend, path)),
        env={**os.environ, "PYTORCH_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
    )
    if child.returncode:
        raise RuntimeError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
