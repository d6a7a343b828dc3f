"""How a declared node's ports become the arguments of its function."""

from __future__ import annotations

import ast
import copy
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from inspect import Parameter
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch

from leapp_build.errors import Location, TraceError, did_you_mean
from leapp_build.ir.recipe import DeclaredRecipe, Input, State
from leapp_build.signatures import signature_of
from leapp_build.trace.declared.results import steps_of
from leapp_build.trace.loading import failure_of
from leapp_build.trace.numpy.reentrancy import call_for_program
from leapp_build.trace.recorder.hooks import is_hypothetical
from leapp_build.trees import leaves

_ORDERED = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_OPEN = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = inspect.Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
_NESTING_HINT = (
    "pass ports in a dict or a tuple, annotate the parameter so, or give each port an `argument` such as `batch.obs`"
)
_WANTED_A_CONTAINER = re.compile(
    r"(Tensor|ndarray)' object has no attribute '(get|keys|items|values|pop|update)'"
    r"|too many indices for tensor|only integers, slices|invalid data type 'str'|Tensor.__contains__ only"
    r"|argument after \*\* must be a mapping|values to unpack"
)
"""What Python, torch and NumPy say when a tensor is used as a dict or a tuple."""

Place = tuple[str, ...]
"""A parameter, and then keys and indices inside its value."""


class Arguments:
    """Inputs, then state: where `argument` says, else to the parameter of that name, else in order into those left."""

    def __init__(self, function: Callable[..., Any], recipe: DeclaredRecipe) -> None:
        self._signature, self._recipe = _signature_of(function), recipe
        parameters = self._signature.parameters
        self._named = named = [name for name, each in parameters.items() if each.kind not in _OPEN]
        self._rest = {each.kind for each in parameters.values() if each.kind in _OPEN}
        self._keywords = dict(recipe.call_args) if isinstance(recipe.call_args, Mapping) else {}
        self._trailing = [] if isinstance(recipe.call_args, Mapping) else list(recipe.call_args or ())

        specs: list[Input | State] = [*recipe.inputs, *(spec for spec in recipe.state if not spec.attribute)]
        self._places: dict[str, Place] = {}
        for spec in specs:
            if spec.argument or spec.name in named:
                self._place(spec, tuple(steps_of(spec.argument)) if spec.argument else (spec.name,))
        taken = {place[0] for place in self._places.values()} | self._keywords.keys()
        free = [name for name in named if parameters[name].kind in _ORDERED and name not in taken]
        self._spare = [spec.name for spec in specs if spec.name not in self._places]
        self._fill_in_order(free)
        self._trailing_homes = free[: len(self._trailing)]

        if self._spare and not self._rest:
            close = did_you_mean(self._spare[0], [name for name in named if name not in taken], otherwise="")
            hint = f"{close} To {_NESTING_HINT}" if close else f"remove it; or, to {_NESTING_HINT}"
            raise self._refusal(f"has no parameter for `{self._spare[0]}`", hint)
        if len(self._trailing) > len(self._trailing_homes) and Parameter.VAR_POSITIONAL not in self._rest:
            raise self._refusal("has too many `call_args`", "give them as a mapping, by name")
        filled = {place[0] for place in self._places.values()}
        for keyword in self._keywords:
            if keyword in (*filled, *self._spare) or (keyword not in named and Parameter.VAR_KEYWORD not in self._rest):
                raise self._refusal(f"has no parameter left for `call_args.{keyword}`", did_you_mean(keyword, free))
        given = {*filled, *self._keywords, *self._trailing_homes}
        if lacking := [name for name in named if name not in given and parameters[name].default is Parameter.empty]:
            raise self._refusal(f"gives no value for `{lacking[0]}`", "add it to `inputs`, `state` or `call_args`")

    def _refusal(self, problem: str, hint: str, where: Location | None = None) -> TraceError:
        taken = ", ".join(f"`{name}`" for name in self._named) or "nothing"
        problem = f"the node `{self._recipe.name}` {problem}; its code takes {taken}"
        return TraceError(problem, where=where or self._recipe.where, hint=hint)

    def _place(self, spec: Input | State, place: Place) -> None:
        if not place or (place[0] not in self._named and Parameter.VAR_KEYWORD not in self._rest):
            hint = did_you_mean("".join(place[:1]), self._named)
            raise self._refusal(f"has no parameter for `argument: {spec.argument}`", hint, spec.where)
        for other, taken in self._places.items():
            if all(map(operator.eq, place, taken)):
                problem = f"puts both `{other}` and `{spec.name}` into `{'.'.join(min(place, taken))}`"
                raise self._refusal(problem, "give each an `argument` of its own", spec.where)
        self._places[spec.name] = place

    def _fill_in_order(self, free: list[str]) -> None:
        """Moves spare ports into free parameters, and takes both from their lists."""
        parameters, spare = self._signature.parameters, self._spare
        inputs = [spec.name for spec in self._recipe.inputs if spec.name in spare]
        if free and inputs and _is_mapping(parameters[free[0]]):
            self._places |= {port: (free[0], port) for port in inputs}
            del free[0], spare[: len(inputs)]
        while free and spare:
            name = free.pop(0)
            needed = sum(parameters[each].default is Parameter.empty for each in free) - len(self._trailing)
            available = len(spare) - max(needed, 0)
            layout = tuple_layout(parameters[name].annotation, available)
            if layout is None and not free and not self._rest and spare[0] not in inputs and len(spare) > 1:
                layout = (None,) * len(spare)  # As `nn.LSTM` takes its two states, with no annotation.
            places = list(_places_in(layout, (name,)))
            for place in places if 0 < len(places) <= available else [(name,)]:
                self._places[spare.pop(0)] = place

    def annotated_as_numpy(self, port: str) -> bool | None:
        """None where the parameter's annotation does not tell."""
        parameters = self._signature.parameters
        rest = (each for each in parameters.values() if each.kind in _OPEN and port in self._spare)
        parameter = parameters.get(self._places.get(port, ("",))[0]) or next(rest, None)
        text = str(parameter.annotation).lower() if parameter else ""
        numpy, tensor = any(word in text for word in ("ndarray", "numpy", "arraylike")), "tensor" in text
        return None if numpy == tensor else numpy

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        keywords, trailing = copy.deepcopy((self._keywords, self._trailing))
        for name, value in _nested({place: values[port] for port, place in self._places.items()}).items():
            keywords[name] = _as_annotated(value, self._signature.parameters.get(name))
        keywords |= zip(self._trailing_homes, trailing, strict=False)
        extra = trailing[len(self._trailing_homes) :]
        if Parameter.VAR_POSITIONAL in self._rest:
            extra = [*(values[port] for port in self._spare), *extra]
        else:
            keywords |= {port: values[port] for port in self._spare}
        leading = []
        for name, parameter in self._signature.parameters.items():
            if parameter.kind not in _ORDERED or (name not in keywords and not extra):
                break
            leading.append(keywords.pop(name, parameter.default))
        try:
            return call_for_program(function, *leading, *extra, **keywords)
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            if is_hypothetical() or not _WANTED_A_CONTAINER.search(str(error)):
                raise
            failure = failure_of(error, f"the node `{self._recipe.name}`", self._recipe.where)
            raise TraceError(replace(failure, hint=f"to {_NESTING_HINT}")) from error


def tuple_layout(annotation: Any, open_length: int = 1) -> tuple[Any, ...] | None:
    """For a tuple or list of tensors, a tuple that is nested alike, with None for each tensor."""
    if hasattr(annotation, "_fields"):
        return (None,) * len(annotation._fields)

    def layout(node: ast.expr) -> tuple[Any, ...] | None:
        if isinstance(node, ast.BinOp):
            return layout(node.left) or layout(node.right)
        if not isinstance(node, ast.Subscript):
            return None
        outer = ast.unparse(node.value).rpartition(".")[2].lower()
        members = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if outer == "optional":
            return layout(members[0])
        if outer not in ("tuple", "list", "sequence") or not re.search("(?i)tensor|array", ast.unparse(node.slice)):
            return None
        is_open = outer != "tuple" or ast.unparse(members[-1]) == "..."
        return (layout(members[0]),) * open_length if is_open else tuple(map(layout, members))

    try:
        return layout(ast.parse(str(annotation), mode="eval").body)
    except SyntaxError:
        return None


def _places_in(layout: tuple[Any, ...] | None, place: Place) -> Iterator[Place]:
    if layout is None:
        yield place
    for index, inner in enumerate(layout or ()):
        yield from _places_in(inner, (*place, str(index)))


def _nested(values: Mapping[Place, Any]) -> Any:
    """Indices make a tuple, with None in a gap. Other keys make a dict."""
    if () in values:
        return values[()]
    keys = dict.fromkeys(place[0] for place in values)
    found = {key: _nested({place[1:]: each for place, each in values.items() if place[0] == key}) for key in keys}
    if found and all(re.fullmatch(r"0|[1-9]\d{0,2}", key) for key in found):
        return tuple(found.get(str(index)) for index in range(max(map(int, found)) + 1))
    return found


def numpy_use(function: Callable[..., Any]) -> tuple[bool, bool]:
    """Whether the function's file imports NumPy, and whether the function seems to expect arrays."""
    inner = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    code, scope = getattr(inner, "__code__", None), getattr(inner, "__globals__", {})
    if not isinstance(code, CodeType) or isinstance(function, torch.nn.Module):
        return False, False

    def home(value: Any) -> str:
        name = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
        return "numpy" if isinstance(value, np.ufunc) else name.partition(".")[0]

    imported = {home(value) for value in scope.values()}
    used = {home(scope[name]) for name in code.co_names if name in scope}
    takes_tensors = {"numpy", "cpu", "detach"}.intersection(code.co_names) or "torch" in used
    arrays = "from_numpy" in code.co_names and "numpy" not in used
    likely = not takes_tensors and ("numpy" in used or ("numpy" in imported and "torch" not in imported))
    return "numpy" in imported or arrays, likely or arrays


def _signature_of(function: Any) -> inspect.Signature:
    function = function.forward if isinstance(function, torch.nn.Module) else function
    if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
        schema: Any = function.schema
        return inspect.Signature(
            [
                Parameter(
                    each.name.replace(".", "_"),
                    Parameter.POSITIONAL_OR_KEYWORD,
                    default=each.default_value if each.has_default_value() else Parameter.empty,
                    annotation=str(each.type),
                )
                for each in schema.arguments[isinstance(function, torch.ScriptMethod) :]
            ]
        )
    try:
        return signature_of(function)
    except (TypeError, ValueError):
        return _ANYTHING


def _outer_type(parameter: Parameter) -> str:
    annotation = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"^(typing\.)?Optional\[", "", text).partition("[")[0].rpartition(".")[2].lower()


def _is_mapping(parameter: Parameter) -> bool:
    return _outer_type(parameter).startswith("tensordict") or _outer_type(parameter) in ("dict", "mapping")


def _as_annotated(value: Any, parameter: Parameter | None) -> Any:
    if parameter is not None and isinstance(value, tuple):
        if hasattr(parameter.annotation, "_fields"):
            return parameter.annotation(*value)
        return list(value) if _outer_type(parameter) == "list" else value
    if parameter is None or not isinstance(value, dict) or not _outer_type(parameter).startswith("tensordict"):
        return value
    from tensordict import TensorDict

    batches = [each.shape[:1] for each in leaves(value)]
    return TensorDict(value, batch_size=batches[0] if all(each == batches[0] for each in batches) else ())
