"""How a declared node's ports become the arguments of its function."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch

from leapp_build.errors import TraceError, did_you_mean
from leapp_build.ir.recipe import DeclaredRecipe

_ORDERED = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_OPEN = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = inspect.Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])


class Arguments:
    """Inputs, then state: by keyword where a parameter has the name, else in order into those that are left."""

    def __init__(self, function: Callable[..., Any], recipe: DeclaredRecipe) -> None:
        self._signature = _signature_of(function)
        parameters = self._signature.parameters
        named = [name for name, each in parameters.items() if each.kind not in _OPEN]
        self._rest = {each.kind: name for name, each in parameters.items() if each.kind in _OPEN}
        self._keywords = dict(recipe.call_args) if isinstance(recipe.call_args, Mapping) else {}
        self._trailing = [] if isinstance(recipe.call_args, Mapping) else list(recipe.call_args or ())

        ports = [spec.name for spec in recipe.inputs] + [spec.name for spec in recipe.state if not spec.attribute]
        free = [name for name in named if parameters[name].kind in _ORDERED and name not in (*ports, *self._keywords)]
        self._homes = {port: port for port in ports if port in named}
        self._bundled = [spec.name for spec in recipe.inputs if spec.name not in named]
        self._bundle = free.pop(0) if free and self._bundled and _mapping_kind(parameters[free[0]]) else None
        unplaced = [port for port in ports if port not in named and not (self._bundle and port in self._bundled)]
        self._homes |= zip(unplaced, free, strict=False)
        self._spare = unplaced[len(free) :]
        self._trailing_homes = free[len(unplaced) :][: len(self._trailing)]

        def reject(problem: str, hint: str) -> TraceError:
            taken = ", ".join(f"`{name}`" for name in named) or "nothing"
            return TraceError(
                f"the node `{recipe.name}` {problem}; its code takes {taken}", where=recipe.where, hint=hint
            )

        if self._spare and not self._rest:
            raise reject(f"has no parameter for `{self._spare[0]}`", did_you_mean(self._spare[0], named))
        if len(self._trailing) > len(self._trailing_homes) and Parameter.VAR_POSITIONAL not in self._rest:
            raise reject("has too many `call_args`", "give them as a mapping, by name")
        for keyword in self._keywords:
            if keyword in ports or (keyword not in named and Parameter.VAR_KEYWORD not in self._rest):
                raise reject(f"has no parameter left for `call_args.{keyword}`", did_you_mean(keyword, free))
        given = {*self._homes.values(), *self._keywords, *self._trailing_homes, self._bundle}
        if lacking := [name for name in named if name not in given and parameters[name].default is Parameter.empty]:
            raise reject(f"gives no value for `{lacking[0]}`", "add it to `inputs`, `state` or `call_args`")

    def annotated_as_numpy(self, port: str) -> bool | None:
        """None where the parameter's annotation does not tell."""
        parameter = self._signature.parameters.get(self._homes.get(port, self._bundle or ""))
        text = str(parameter.annotation).lower() if parameter else ""
        numpy, tensor = any(word in text for word in ("ndarray", "numpy", "arraylike")), "tensor" in text
        return None if numpy == tensor else numpy

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        keywords, trailing = copy.deepcopy((self._keywords, self._trailing))
        keywords |= {home: values[port] for port, home in self._homes.items()}
        keywords |= zip(self._trailing_homes, trailing, strict=False)
        if self._bundle:
            kind = _mapping_kind(self._signature.parameters[self._bundle])
            keywords[self._bundle] = _bundle({port: values[port] for port in self._bundled}, kind)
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
        return function(*leading, *extra, **keywords)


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
        return inspect.signature(function)
    except (TypeError, ValueError):
        return _ANYTHING


def _mapping_kind(parameter: Parameter) -> str | None:
    annotation = parameter.annotation
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    outer = text.partition("[")[0].rpartition(".")[2].lower()
    return "tensordict" if outer.startswith("tensordict") else "dict" if outer in ("dict", "mapping") else None


def _bundle(values: dict[str, Any], kind: str | None) -> Any:
    if kind != "tensordict":
        return values
    from tensordict import TensorDict

    batches = [value.shape[:1] for value in values.values()]
    return TensorDict(values, batch_size=batches[0] if all(each == batches[0] for each in batches) else ())
