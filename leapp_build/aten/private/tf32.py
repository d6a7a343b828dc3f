"""Full float32 arithmetic. On a GPU, TF32 keeps 10 bits of each factor, which misses the default tolerance."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """torch 2.9 added a setting for each operation. They must agree with the older two, whose getters raise if not."""
    backends: Any = torch.backends
    operations = []
    if hasattr(backends, "fp32_precision"):
        operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    before = [operation.fp32_precision for operation in operations]
    matmul, cudnn = "highest", True
    with contextlib.suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32

    def choose(matmul: str, cudnn: bool, precisions: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        torch._C._set_cudnn_allow_tf32(cudnn)  # The public setter refuses once torch's test tools are loaded.
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision

    choose("highest", False, ["ieee"] * len(operations))
    try:
        yield
    finally:
        choose(matmul, cudnn, before)
