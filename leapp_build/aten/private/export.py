"""The private parts of TorchScript and `torch.export` that reading and writing their files needs."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

_C: Any = torch._C
COND: Any = torch.ops.higher_order.cond
"""The operator behind `torch.cond`, which would first compile both branches with dynamo."""


def operator_name(target: object) -> str | None:
    """What `resolve_target` turns back into `target`; None for anything else, such as control flow."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    name = getattr(target, "__name__", "")
    return next((f"{home.__name__}.{name}" for home in (operator, math, torch) if vars(home).get(name) is target), None)


def writes_in_place(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def size_varies(size: int | torch.SymInt) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def example_size(size: int | torch.SymInt) -> int | None:
    """A size that depends on the data has no example, nor has any in a program that was loaded from a file."""
    example = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if example is None else int(example)


def size_range(program: Any, size: torch.SymInt) -> tuple[int, int | None]:
    """The least and the most that an exported program admits for a size that varies."""
    bounds = program.range_constraints.get(size.node.expr)
    # torch traces as if no size were 0 or 1, and reports 2 as the least of a size that has no bound.
    least = int(bounds.lower) if bounds is not None and bounds.lower > 2 else 1
    most = int(bounds.upper) if bounds is not None and bounds.upper < 2**62 else None
    return 0 if example_size(size) is None else least, most


def parameter_types(target: Any) -> dict[str, str]:
    """An overload's parameters in order, each with its type in TorchScript, such as `Optional[List[int]]`."""
    return {argument.name: argument.type.annotation_str for argument in target._schema.arguments}


@contextlib.contextmanager
def torchscript_enabled() -> Iterator[None]:
    """Isaac Lab switches TorchScript off, after which `torch.jit.script` and `trace` hand their argument back."""
    switch = torch.jit._state._enabled
    before, switch.enabled = switch.enabled, True
    try:
        yield
    finally:
        switch.enabled = before


def admit_sizes(program: Any, shapes: Mapping[str, Sequence[int]]) -> None:
    """Lift the guards that rule out these shapes of the arguments, which the caller must then prove by a run.

    For the sake of strides, torch assumes that no inner axis, such as that of `x[1:]`, is ever 0 or 1.
    """
    given = {"L": {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}, "math": math}

    def admits(guard: str) -> bool:
        with contextlib.suppress(Exception):
            return bool(eval(guard, given))
        return True

    program._guards_code = list(filter(admits, getattr(program, "_guards_code", ())))
    inputs = program.graph.find_nodes(op="placeholder")[-len(shapes) :]
    for node, shape in zip(inputs, shapes.values(), strict=False):
        for traced, size in zip(node.meta["val"].shape, shape, strict=True):
            if isinstance(traced, torch.SymInt) and (bounds := program.range_constraints.get(traced.node.expr)):
                program.range_constraints[traced.node.expr] = type(bounds)(min(bounds.lower, size), bounds.upper)


def reread_torchscript_switch() -> None:
    """torch reads `PYTORCH_JIT` only as it is imported."""
    torch.jit._state._enabled.enabled = torch.jit._state.EnabledProxy().enabled


def torchscript_imported() -> bool:
    """False if torch was imported under `PYTORCH_JIT=0`, which leaves out the classes that compiling needs."""
    return hasattr(torch.jit._script.RecursiveScriptModule, "_construct")


def replace_script_tensors(source: Path, tensors: Mapping[str, torch.Tensor], target: Path) -> None:
    """Copy a TorchScript file with new tensors. Unlike `torch.jit.load`, this works under `PYTORCH_JIT=0`."""
    root = _C.import_ir_module(_C.CompilationUnit(), str(source), None, {}, False)
    for path, tensor in tensors.items():
        *parents, name = path.split(".")
        owner = root
        for parent in parents:
            owner = owner.getattr(parent)
        owner.setattr(name, tensor)
    root.save(str(target))


@contextlib.contextmanager
def tracer_paused() -> Iterator[None]:
    state = _C._get_tracing_state()
    _C._set_tracing_state(None)
    try:
        yield
    finally:
        _C._set_tracing_state(state)


def traced_value(tensor: torch.Tensor) -> Any:
    """What stands for the tensor in the graph that `torch.jit.trace` is building."""
    return _C._get_value_trace(tensor)


def set_traced_value(tensor: torch.Tensor, value: Any) -> None:
    _C._set_value_trace(tensor, value)


def splice_into_trace(function: Any, arguments: Sequence[Any]) -> list[Any]:
    """Add the body of a compiled function to that graph without running it, and give the items that it returns."""
    body = function.inlined_graph
    _C._jit_pass_lower_all_tuples(body)
    return list(_C._get_tracing_state().graph().insertGraph(body, list(arguments)))
