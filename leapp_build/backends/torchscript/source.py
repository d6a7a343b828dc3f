"""A graph as TorchScript source.

TorchScript picks an overload from the types of the arguments, and picks again each time that it loads a file. So every
argument is written with the type that the recorded overload declares.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, List, Optional  # noqa: F401, UP035 (the compiler finds the source's names in this module)

import torch
from torch import Tensor  # noqa: F401

from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private.export import parameter_types
from leapp_build.backends.layout import argument_names, weight_paths
from leapp_build.ir.graph import Graph, Op, Ref, TorchName, Value

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INFIX = _ARITHMETIC | _COMPARISONS | {"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_ON_NUMBERS = {
    **{f"operator.{name}": f"({{}}) {symbol} ({{}})" for name, symbol in _INFIX.items()},
    **dict.fromkeys(("operator.pos", "torch.sym_float", "torch.sym_int", "math.trunc"), "{}"),
    **dict.fromkeys(("operator.not_", "torch.sym_not"), "not {}"),
    "operator.neg": "-({})",
    "operator.abs": "abs({})",
    "math.floor": "torch.ops.aten.floor({})",
    "math.ceil": "torch.ops.aten.ceil({})",
    "torch.sym_sqrt": "torch.ops.aten.sqrt({})",
    "torch.sym_max": "max({}, {})",
    "torch.sym_min": "min({}, {})",
    "torch.sym_sum": "sum({})",
    "torch.sym_ite": "{1} if {0} else {2}",
}
# Weights are saved contiguous and callers pass any strides, where `view` would fail and `reshape` copies.
_RENAMED = {
    **dict.fromkeys(("aten.view.default", "aten._unsafe_view.default"), "aten.reshape.default"),
    "aten.sym_size.int": "aten.size.int",
    "aten.sym_numel.default": "aten.numel.default",
    "aten._local_scalar_dense.default": "aten.item.default",
}


def value_types(graph: Graph) -> list[str]:
    return list(map(_type_of, graph.values()))


def _type_of(value: Value) -> str:
    if value.shape is not None:
        return "Tensor"
    return "bool" if value.dtype == "bool" else "int" if "int" in value.dtype else "float"


def overload_of(op: Op, types: Sequence[str]) -> str:
    """The dispatcher gives `x * 2` to `mul.Tensor`. In a file that 2 would be a float64 tensor, which promotes."""
    target = _RENAMED.get(op.target, op.target)
    if target.startswith("aten.") and len(op.args) > 1 and _type(op.args[1], types) in ("bool", "int", "float"):
        name, overload = target.split(".")[1:]
        scalar = overload.replace("Tensor", "Scalar").replace("default", "Scalar")
        if list(parameter_types(resolve_target(target)).values())[1] == "Tensor":
            return f"aten.{name}.{scalar}" if scalar in getattr(torch.ops.aten, name).overloads() else target
    return target


def _type(argument: Any, types: Sequence[str]) -> str:
    return types[argument.index] if isinstance(argument, Ref) else type(argument).__name__


class Statement:
    """One operation as an expression. `names` spells each value."""

    def __init__(self, op: Op, types: Sequence[str], names: Mapping[int, str], device: str | None) -> None:
        self.op, self.types, self.names, self.device = op, types, names, device
        """Where new tensors go, so that the file also runs on a GPU."""
        self.plain = all(types[ref.index] == "Tensor" for ref in op.refs())
        """Whether it is a call on tensors and literals as they stand, which a tracer would record faithfully."""
        self.recast = False
        if op.body:
            self.plain = False
            return
        template = _ON_NUMBERS.get(op.target)
        self.text = template.format(*map(self._literal, op.args)) if template else self._call()
        kinds = [_type_of(value) for value in op.outputs]
        self.plain &= set(kinds) == {"Tensor"}
        if not op.unpacks and kinds != ["Tensor"]:
            self.text = f"{kinds[0]}({self.text})"
        elif not op.unpacks and self.recast:
            self.text += f".to(torch.{op.outputs[0].dtype})"

    def assign(self, names: Sequence[str]) -> list[str]:
        """The lines that give the outputs these names."""
        if not self.op.body:
            return [f"{', '.join(names)}{',' * self.op.unpacks} = {self.text}" if names else "pass"]
        body, (predicate, operands, otherwise) = self.op.body, self.op.args
        inner = dict(enumerate(map(self._literal, operands)))
        inner |= {index: f"{names[0]}_{index}" for index in range(len(inner), len(body.values()))}
        taken = _lines(body, inner, self.device)
        taken += [f"{name} = {inner[result.index]}" for name, result in zip(names, body.results, strict=True)]
        skipped = [f"{name} = {self._literal(ref)}.clone()" for name, ref in zip(names, otherwise, strict=True)]
        test = f"if bool({self._literal(predicate)}):"
        return [test, *(f"    {line}" for line in taken), "else:", *(f"    {line}" for line in skipped)]

    def _call(self) -> str:
        target = overload_of(self.op, self.types)
        if target == "aten.view.dtype":
            raise NotImplementedError("TorchScript would read the dtype as a size")
        declared = parameter_types(resolve_target(target))
        parts = [self._argument(each, kind) for each, kind in zip(self.op.args, declared.values(), strict=False)]
        parts += [f"{name}={self._argument(each, declared[name])}" for name, each in self.op.kwargs.items()]
        creates = "device" in declared and "Tensor" not in declared.values() and "device" not in self.op.kwargs
        if creates and self.device:
            self.plain = False
            parts.append(f"device={self.device}")
        return f"torch.ops.{target.rpartition('.')[0]}({', '.join(parts)})"

    def _argument(self, argument: Any, declared: str) -> str:
        if declared.startswith("Optional[") and argument is not None:
            declared = declared[len("Optional[") : -1]
        if isinstance(argument, tuple):
            items = ", ".join(self._argument(item, declared[len("List[") : -1]) for item in argument)
            return f"torch.jit.annotate({declared}, [{items}])" if "Optional" in declared or not items else f"[{items}]"
        text, given = self._literal(argument), _type(argument, self.types)
        if given not in ("bool", "int", "float") or given == declared:
            return text
        if declared in ("bool", "int", "float"):
            return f"{declared}({text})"
        if given == "bool":
            # There is no boolean scalar, and an integer in its place may widen the result.
            self.plain, self.recast, text = False, True, f"int({text})"
        if declared == "Tensor":
            self.plain = False
            return f"torch.scalar_tensor({text}, dtype=torch.{self.op.outputs[0].dtype})"
        return text

    def _literal(self, argument: Any) -> str:
        if isinstance(argument, Ref):
            return self.names[argument.index]
        if isinstance(argument, TorchName):
            return f"torch.{argument.name}"
        if isinstance(argument, tuple):
            return f"[{', '.join(map(self._literal, argument))}]"
        if isinstance(argument, float) and not math.isfinite(argument):
            return f"float('{argument}')"
        return repr(argument)


def define_forward(module: Any, graph: Graph) -> None:
    """Compile the graph as the `forward` of a script module that holds its weights."""
    arguments, types = argument_names(graph), value_types(graph)
    names = dict(enumerate([*arguments, *(f"_{index}" for index in range(len(arguments), len(types)))]))
    lines = []
    for index, path in enumerate(weight_paths(graph), len(arguments)):
        owner = "self"
        for part in path.split("."):
            owner = f"getattr({owner}, '{part}')"
        lines.append(f"{names[index]} = {owner}")
    given = len(arguments) + len(graph.weights)
    lines += _lines(graph, names, _device(graph, names))
    results = [names[result.index] + ".clone()" * (result.index < given) for result in graph.results]
    lines.append(f"return {', '.join(results)}")
    signature = ", ".join(["self", *(f"{name}: Tensor" for name in arguments)])
    module.define("\n    ".join([f"def forward({signature}):", *lines]) + "\n")


def _lines(graph: Graph, names: Mapping[int, str], device: str | None) -> list[str]:
    types = value_types(graph)
    made = (names[index] for index in range(len(graph.given()), len(types)))
    statements = (Statement(op, types, names, device) for op in graph.ops)
    return [line for each in statements for line in each.assign([next(made) for _ in each.op.outputs])]


def _device(graph: Graph, names: Mapping[int, str]) -> str | None:
    return f"{names[0]}.device" if graph.inputs else None


def lone_statement(graph: Graph, op: Op, types: Sequence[str]) -> tuple[Statement, list[int]]:
    """The operation apart from its graph, and the values that it may read."""
    reads = list(dict.fromkeys([*([0] if graph.inputs else []), *(ref.index for ref in op.refs())]))
    names = {index: f"_{place}" for place, index in enumerate(reads)}
    return Statement(op, types, names, _device(graph, names)), reads


def function_source(statement: Statement) -> str:
    signature = ", ".join(f"{name}: {statement.types[index]}" for index, name in statement.names.items())
    outputs = [f"_{len(statement.names) + place}" for place in range(len(statement.op.outputs))]
    return "\n    ".join([f"def step({signature}):", *statement.assign(outputs), f"return {', '.join(outputs)}\n"])


def compile_function(source: str) -> Any:
    unit = torch.jit.CompilationUnit()
    unit.define(source)
    return unit.find_function("step")


def uncompilable(graph: Graph) -> dict[int, Exception]:
    """By index, the first operation of each target that TorchScript refuses."""
    typed, compiled = ((part, value_types(part)) for part in graph.graphs()), set()
    placed = ((part, types, op) for part, types in typed for op in part.ops)
    failures: dict[str, tuple[int, Exception]] = {}
    for index, (part, types, op) in enumerate(placed):
        try:
            if not op.body and (source := function_source(lone_statement(part, op, types)[0])) not in compiled:
                compile_function(source)
                compiled.add(source)
        except (RuntimeError, AttributeError) as error:
            failures.setdefault(op.target, (index, error))
    return dict(failures.values())
