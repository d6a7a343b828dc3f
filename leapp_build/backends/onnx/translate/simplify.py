"""Reduces a graph to the operations that an exporter translates, with torch's implicit conversions spelt out.

A graph already has every dtype and shape, so only an operation that is decomposed has to run.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Set
from typing import Any

import torch

from leapp_build.aten.from_fx import FxConverter
from leapp_build.aten.interpreter import interpret, resolve_arguments, resolve_target, run_op
from leapp_build.aten.private import onnx as private
from leapp_build.aten.private.dispatch import schema
from leapp_build.aten.tensors import dtype_name
from leapp_build.backends.onnx.translate import attention, axes, promotion
from leapp_build.backends.onnx.translate.eager_trace import trace_eagerly
from leapp_build.backends.onnx.translate.exporter import CAST, CONSTANT, Untranslatable
from leapp_build.backends.onnx.translate.rewrites import FALLBACKS, REWRITES
from leapp_build.backends.onnx.translate.rules import When
from leapp_build.ir.builder import GraphBuilder, isolated
from leapp_build.ir.graph import Graph, Op, Ref, TorchName, Value

_CASTS = {
    *("aten._to_copy", "aten.to", "aten.type_as", "prims.convert_element_type", "aten.scalar_tensor"),
    *("aten.clone", "aten.alias", "aten.detach", "aten.contiguous", "aten.lift_fresh", "aten.lift_fresh_copy"),
    *("torch.sym_float", "torch.sym_int", "operator.pos", "math.trunc"),
}
_CHECKS = ("aten._assert", "aten.sym_constrain", "aten._linalg_check_errors")
_READS_ONLY_SHAPE = ("_like.default", ".new_zeros.default", ".new_ones.default", ".new_full.default")
_ON_NUMBERS = {
    **{f"operator.{name}": f"aten.{name}.Tensor" for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    "operator.truediv": "aten.div.Tensor",
    "operator.floordiv": "aten.floor_divide.default",
    "operator.mod": "aten.remainder.Tensor",
    "operator.pow": "aten.pow.Tensor_Tensor",
    "operator.neg": "aten.neg.default",
    "operator.abs": "aten.abs.default",
    "operator.and_": "aten.bitwise_and.Tensor",
    "operator.or_": "aten.bitwise_or.Tensor",
    "operator.not_": "aten.logical_not.default",
    "torch.sym_not": "aten.logical_not.default",
    "torch.sym_max": "aten.maximum.default",
    "torch.sym_min": "aten.minimum.default",
    "torch.sym_ite": "aten.where.self",
    "torch.sym_sqrt": "aten.sqrt.default",
    "aten.size.int": "aten.sym_size.int",
}
_ROUNDINGS = {"math.floor": "aten.floor.default", "math.ceil": "aten.ceil.default"}
_NEEDS_LAPACK = tuple(f"aten.{prefix}{name}" for prefix in ("", "linalg_", "_linalg_") for name in ("eig", "lu", "ldl"))
"""torch decomposes these only into each other, so a decomposition never reaches an operator of ONNX's."""
_LARGEST_CONSTANT = 1 << 14


def simplify(graph: Graph, translates: Callable[[str], bool], given_dtypes: Set[str]) -> tuple[Graph, list[int]]:
    """The simpler graph and, for each of its operations, the index of the one in `graph` that it came from.

    `given_dtypes` are those of the whole model's inputs and weights.
    """
    simplifier = _Simplifier(GraphBuilder(*graph.inputs, *graph.weights), translates, given_dtypes)
    refs = interpret(graph, simplifier.builder.given, simplifier.run)
    return simplifier.builder.finish((refs[ref.index] for ref in graph.results), graph.outputs), simplifier.sources


def can_simplify(target: str) -> bool:
    """Whether `simplify` has a way to replace the operator."""
    if _family(target) in _CASTS or target in _ON_NUMBERS or target in _ROUNDINGS or target.startswith(_CHECKS):
        return True
    if callable(_rewrite(target)) or _family(target) in FALLBACKS:
        return True
    return _decomposition(target) is not None and not target.startswith(_NEEDS_LAPACK)


def _family(target: str) -> str:
    return ".".join(target.split(".")[:2])


def _rewrite(target: str) -> Callable[..., Any] | When | None:
    return REWRITES.get(target) or REWRITES.get(_family(target))


def _decomposition(target: str) -> Callable[..., Any] | None:
    return FALLBACKS.get(_family(target)) or private.decomposition(resolve_target(target))


class _Simplifier:
    def __init__(self, builder: GraphBuilder, translates: Callable[[str], bool], given_dtypes: Set[str]) -> None:
        self.builder, self.values, self.translates = builder, builder.values, translates
        self.source = 0
        self.sources: list[int] = []
        self.decomposed: dict[str, Graph] = {}
        self.autocast_dtypes = {"float16", "bfloat16"} - given_dtypes
        """A model whose weights or inputs are in half precision keeps its native operators."""

    def run(self, index: int, op: Op, refs: list[Ref]) -> list[Ref]:
        self.source = index
        return self.expand(op.renumbered(refs), ())

    def emit(self, op: Op) -> list[Ref]:
        self.sources.append(self.source)
        return self.builder.add(op)

    def cast(self, operand: Any, dtype: str) -> Ref:
        if not isinstance(operand, Ref):
            exact = torch.tensor(operand, dtype=torch.float64 if isinstance(operand, float) else None)
            return self.emit(_constant(exact.to(getattr(torch, dtype))))[0]
        value = self.values[operand.index]
        if value.dtype == dtype and value.shape is not None:
            return operand
        return self.emit(Op(CAST, (operand,), {}, (Value(dtype, value.shape or ()),)))[0]

    def expand(self, op: Op, within: tuple[str, ...]) -> list[Ref]:
        """`within` names the rewrites and decompositions that led here, which must not apply again."""
        if op.target == CONSTANT:
            return self.emit(op)
        if op.target.startswith(_CHECKS) or not op.outputs:
            return [self.cast(0, "int64") for _ in op.outputs]
        if op.target in _ROUNDINGS:
            (whole,) = self.emit(Op(_ROUNDINGS[op.target], op.args, {}, (self.values[op.args[0].index],)))
            return [self.cast(whole, "int64")]
        if _family(op.target) in _CASTS or self.squeezes_nothing(op):
            return [self.cast(op.args[0], op.outputs[0].dtype)]
        if op.target == "torch.sym_sum":
            terms = op.args[0] if isinstance(op.args[0], tuple) else op.args

            def add(total: Ref, term: Any) -> Ref:
                return self.expand(Op("operator.add", (total, term), {}, op.outputs), within)[0]

            return [functools.reduce(add, terms)]
        op = dataclasses.replace(op, target=_ON_NUMBERS.get(op.target, op.target))
        if schema(resolve_target(op.target)) is None:
            raise Untranslatable(self.source, "ONNX has no such operation")
        if (tensor := self.known_value(op)) is not None:
            return self.emit(_constant(tensor))
        if any(output.dtype in self.autocast_dtypes for output in op.outputs):
            return self.rounded_once(op, within)
        op = promotion.promote(op, self.values, self.cast)
        op = axes.without_ellipses(axes.counted_from_front(op, self.values), self.values)
        family = _family(op.target)
        if axes.lacks_a_batch(op, self.values):
            return self.batched(op, within)
        if reduced := axes.without_kept_axes(op):
            pairs = zip(self.expand(reduced, within), op.outputs, strict=True)
            return [self.emit(Op("aten.reshape.default", (ref, kept.shape), {}, (kept,)))[0] for ref, kept in pairs]
        if axes.names_an_axis_of_a_scalar(op, self.values):
            return self.replace(op, functools.partial(axes.on_one_element, op.target), (*within, "one element"))
        if op.target == attention.ATTENTION and family not in within and promotion.named_arguments(op).get("attn_mask"):
            return attention.masked_attention(op, self.values, lambda each: self.expand(each, (*within, family)))
        if family not in within and (rewrite := self.rewrite_of(op)):
            return self.replace(op, rewrite, (*within, family))
        if self.translates(op.target):
            return self.emit(op)
        decomposition = _decomposition(op.target)
        if decomposition is None or within.count(op.target) > 2:
            lacking = f"`{op.target}`, which it needs" if within else "it"
            raise Untranslatable(self.source, f"the exporter has no translation for {lacking}")
        return self.replace(op, decomposition, (*within, op.target))

    def rewrite_of(self, op: Op) -> Callable[..., Any] | None:
        rewrite = _rewrite(op.target)
        if not isinstance(rewrite, When):
            return rewrite
        args, kwargs = resolve_arguments(op, self.values)
        return rewrite.rewrite if rewrite.applies(*args, **kwargs) else None

    def rounded_once(self, op: Op, within: tuple[str, ...]) -> list[Ref]:
        """torch computes a half-precision operation in float32 and rounds its result. Runtimes round elsewhere."""

        def widened(argument: Any) -> Any:
            if isinstance(argument, TorchName) and argument.name in self.autocast_dtypes:
                return TorchName("float32")
            half = isinstance(argument, Ref) and self.values[argument.index].dtype in self.autocast_dtypes
            return self.cast(argument, "float32") if half else argument

        outputs = tuple(
            Value("float32", each.shape) if each.dtype in self.autocast_dtypes else each for each in op.outputs
        )
        results = self.expand(dataclasses.replace(op.map_leaves(widened), outputs=outputs), within)
        return [self.cast(result, each.dtype) for result, each in zip(results, op.outputs, strict=True)]

    def squeezes_nothing(self, op: Op) -> bool:
        """torch leaves an axis alone if its size is not 1, where ONNX fails."""
        if _family(op.target) != "aten.squeeze":
            return False
        return len(self.values[op.args[0].index].shape or ()) == len(op.outputs[0].shape or ())

    def batched(self, op: Op, within: tuple[str, ...]) -> list[Ref]:
        def grown(value: Value) -> tuple[Value]:
            return (Value(value.dtype, (1, *(value.shape or ()))),)

        x, *rest = op.args
        (x,) = self.emit(Op("aten.unsqueeze.default", (x, 0), {}, grown(self.values[x.index])))
        (pooled,) = self.expand(Op(op.target, (x, *rest), op.kwargs, grown(op.outputs[0])), within)
        return self.emit(Op("aten.squeeze.dim", (pooled, 0), {}, op.outputs))

    def known_value(self, op: Op) -> torch.Tensor | None:
        """The value of a small factory such as `linspace`, which exporters would work out in float32."""
        target, output = resolve_target(op.target), op.outputs[0]
        if op.unpacks or output.shape is None or not output.is_static or output.dtype.startswith("complex"):
            return None
        refs = list(op.refs())
        if refs and not (op.target.endswith(_READS_ONLY_SHAPE) and len(refs) == 1):
            return None
        if math.prod(map(int, output.shape)) > _LARGEST_CONSTANT or torch.Tag.nondeterministic_seeded in target.tags:  # type: ignore[attr-defined]
            return None
        blank = torch.zeros([int(size) for size in output.shape], dtype=getattr(torch, output.dtype))
        if "empty" in op.target:
            return blank
        args, kwargs = resolve_arguments(op, {ref.index: blank for ref in refs})
        if "dtype" in promotion.parameters(op.target)[len(op.args) :]:
            kwargs["dtype"] = blank.dtype
        return torch.as_tensor(target(*args, **kwargs))

    def replace(self, op: Op, function: Callable[..., Any], within: tuple[str, ...]) -> list[Ref]:
        alone, refs = isolated(op, self.values)
        key = repr((alone, within[-1]))
        if key not in self.decomposed:
            try:
                self.decomposed[key] = _trace(function, alone)
            except Exception as error:
                raise Untranslatable(self.source, private.explain(error)) from error
        body = self.decomposed[key]
        refs = interpret(body, refs, lambda _, inner, known: self.expand(inner.renumbered(known), within))
        pairs = zip(body.results, op.outputs, strict=True)
        return [self.described(self.cast(refs[ref.index], value.dtype), value) for ref, value in pairs]

    def described(self, ref: Ref, value: Value) -> Ref:
        """`ref` with the shape of `value`. A decomposition is traced apart from the graph, so it knows fewer sizes."""
        known = self.values[ref.index].shape == (value.shape or ())
        return ref if known else self.emit(Op(CAST, (ref,), {}, (value,)))[0]


def _constant(tensor: torch.Tensor) -> Op:
    return Op(CONSTANT, (tensor,), {}, (Value(dtype_name(tensor.dtype), tuple(tensor.shape)),))


def _trace(function: Callable[..., Any], alone: Graph) -> Graph:
    """The operations that `function` runs when it is called in place of the graph's one operation."""
    (op,) = alone.ops
    numbers = promotion.number_arguments(op)
    inputs = [Value(each.dtype, None) if Ref(i) in numbers else each for i, each in enumerate(alone.given())]

    def call(*values: Any) -> list[Any]:
        return run_op(op, values, function)

    rewrite = _rewrite(op.target)
    is_ours = function in (rewrite.rewrite if isinstance(rewrite, When) else rewrite, FALLBACKS.get(_family(op.target)))
    eager = trace_eagerly(call, inputs) if is_ours else None
    module, size_of = private.trace_fake(call, inputs) if eager is None else (eager, int)
    builder = GraphBuilder(*alone.inputs)
    converter = FxConverter(builder, size_of)
    converter.values.update(zip(module.graph.find_nodes(op="placeholder"), builder.given, strict=True))
    *nodes, output = module.graph.nodes
    for node in nodes:
        if node.op == "get_attr":
            (converter.values[node],) = builder.add(_constant(getattr(module, node.target)))
        elif node.op == "call_function":
            converter.add_call(node)
    results = converter.argument(output.args[0])
    return builder.finish(x if isinstance(x, Ref) else builder.add(_constant(torch.tensor(x)))[0] for x in results)
