"""A function as a node, with the port names that LEAPP gives it."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from leapp_build.api import ports, tracing
from leapp_build.errors import did_you_mean
from leapp_build.signatures import signature_of
from leapp_build.trace.annotations import Listener

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = ("node_name", "export_with", "backend_params")
# The recorder finds constants and buffers by itself, so the last two need no work.
_LEGACY_OPTIONS = (*_OPTIONS, "inputs", "outputs", "environment_constants", "register_buffers")


def as_node(function: Function, params: Mapping[str, Any], legacy: bool) -> Function:
    node = _FunctionNode(function, params, legacy)

    @functools.wraps(function, updated=["__dict__"] if inspect.isroutine(function) else [])
    def annotated(*args: Any, **kwargs: Any) -> Any:
        listener = tracing.active()
        return function(*args, **kwargs) if listener is None else node.tick(listener, args, kwargs)

    return cast(Function, annotated)


class _FunctionNode:
    def __init__(self, function: Callable[..., Any], params: Mapping[str, Any], legacy: bool) -> None:
        self.function, self.params, self.legacy = function, params, legacy
        self.name: str = params.get("node_name") or getattr(function, "__name__", type(function).__name__)
        self.known = _LEGACY_OPTIONS if legacy else _OPTIONS
        # The signature and source of a torch module are those of its `forward`.
        self.code = function if inspect.isroutine(function) else getattr(function, "forward", function)

    def tick(self, listener: Listener, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        for option in self.params:
            if option not in self.known:
                tracing.warn(f"`{option}` has no effect on node `{self.name}`", did_you_mean(option, self.known))
        names = self._argument_names(len(args))
        keywords = {self._keyword_name(key): key for key in self._in_port_order(kwargs)}
        arguments = {**dict(zip(names, args, strict=True)), **{name: kwargs[key] for name, key in keywords.items()}}
        if len(arguments) < len(args) + len(kwargs):
            raise TypeError(f"node `{self.name}` got two arguments of one name")
        attributes = self._attributes("inputs", arguments)
        before = {name: getattr(owner, name) for name, owner in attributes.items()}
        # A `self` that is a dict or a tuple is the function's context, not its input.
        values = {name: value for name, value in arguments.items() if name not in ("self", "cls")} | before
        given = ports.rebuild(values, listener.inputs(self.name, ports.describe(listener, self.name, values, "input")))
        arguments |= {name: given[name] for name in arguments if name in given}
        for name, owner in attributes.items():
            setattr(owner, name, given[name])
        try:
            result = self.function(
                *(arguments[name] for name in names), **{key: arguments[name] for name, key in keywords.items()}
            )
            outputs = self._named_results(result)
            outputs |= {name: getattr(owner, name) for name, owner in self._attributes("outputs", arguments).items()}
        finally:
            for name, owner in attributes.items():
                if getattr(owner, name) is given[name]:
                    setattr(owner, name, before[name])
        flat = ports.describe(listener, self.name, outputs, "output")
        listener.outputs(self.name, flat, {}, *ports.export_options(self.name, self.params))
        return result

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return signature_of(self.code).parameters
        except (TypeError, ValueError):
            return {}

    def _argument_names(self, count: int) -> list[str]:
        parameters = self._parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        rest = self._starred(inspect.Parameter.VAR_POSITIONAL) or "arg"
        return names[:count] + [f"{rest}_{index}" for index in range(count - len(names))]

    def _keyword_name(self, key: str) -> str:
        rest = self._starred(inspect.Parameter.VAR_KEYWORD)
        return f"{rest}_{key}" if rest and key not in self._parameters else key

    def _starred(self, kind: object) -> str | None:
        """The name after `*` or `**`, which only `_method` uses."""
        return next((each.name for each in self._parameters.values() if each.kind is kind and self.legacy), None)

    def _in_port_order(self, kwargs: Mapping[str, Any]) -> list[str]:
        declared = [name for name in self._parameters if name in kwargs and self.legacy]
        return list(dict.fromkeys([*declared, *kwargs]))

    def _attributes(self, option: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """For each `self.a.b` that the option lists: the object `self.a`, under the name `b`."""
        roots = {"self": getattr(self.function, "__self__", self.function), **arguments}
        owners = {}
        for path in (self.params.get(option) or ()) if self.legacy else ():
            root, *steps = path.split(".")
            if root not in roots or not steps:
                problem = (
                    f"`{option}` of node `{self.name}` lists `{path}`, which is not an attribute such as `self.gain`"
                )
                raise ValueError(f"{problem}; arguments and returned values are ports already")
            owners[steps[-1]] = functools.reduce(getattr, steps[:-1], roots[root])
        return owners

    def _named_results(self, result: Any) -> dict[str, Any]:
        names = self._returned_names
        if isinstance(result, tuple) and len(result) == len(names) and (len(names) > 1 or not self.legacy):
            return dict(zip(names, result, strict=True))
        return {names[0] if len(names) == 1 else "output1": result}

    @functools.cached_property
    def _returned_names(self) -> list[str]:
        """For each position, the first plain variable that a `return` has there."""
        try:
            tree = ast.parse("if True:\n" + textwrap.indent(inspect.getsource(self.code), " "))
        except (OSError, TypeError, SyntaxError):
            return ["output1"]
        returns = [
            each.value.elts if isinstance(each.value, ast.Tuple) else [each.value]
            for each in ast.walk(tree)
            if isinstance(each, ast.Return) and each.value is not None
        ]
        if len({len(values) for values in returns}) != 1:
            return ["output1"]
        return [
            next((value.id for value in column if isinstance(value, ast.Name)), f"output{position}")
            for position, column in enumerate(zip(*returns, strict=True), 1)
        ]
