"""Sizes that follow from other sizes, and the `expression` that a spec writes for them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from leapp_build.ir.port import Dim, Formula, Port

_OPERATORS = {"+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_NAMES = {"+": "add", "*": "mul", "//": "floordiv", "%": "mod"}
_SIGNS = {name: sign for sign, name in _NAMES.items()}
_MOST_DEPTH = 64


def _fold(formula: Formula, leaf: Callable[[Any], Any], combine: Callable[[str, Any, Any], Any]) -> Any:
    stack: list[Any] = []
    for token in formula:
        stack[len(stack) - 2 * (token in _OPERATORS) :] = [
            combine(str(token), *stack[-2:]) if token in _OPERATORS else leaf(token)
        ]
    return stack[0]


def names_in(formula: Formula) -> list[str]:
    return sorted({token for token in formula if isinstance(token, str) and token not in _OPERATORS})


def evaluate(formula: Formula, sizes: Mapping[str, Any]) -> Any:
    return _fold(formula, lambda token: sizes.get(token, token), lambda sign, a, b: _OPERATORS[sign](a, b))


def show(formula: Formula) -> str:
    return str(_fold(formula, str, lambda sign, a, b: f"({a} {sign} {b})")).removeprefix("(").removesuffix(")")


def derived_sizes(ports: Iterable[Port], sizes: Mapping[str, int]) -> dict[str, int]:
    """Those of the ports' derived sizes that `sizes` decide."""
    dims = [dim for port in ports for dim in port.dynamic.values() if dim.formula]
    return {dim.name: evaluate(dim.formula, sizes) for dim in dims if sizes.keys() >= set(names_in(dim.formula))}


def linear(formula: Formula) -> tuple[dict[str, int], int] | None:
    """The factor of each size and the offset, if the formula is a sum of positive multiples."""

    def combine(sign: str, a: Any, b: Any) -> dict[str, int] | None:
        if a is None or b is None:
            return None
        if sign == "+":
            return {name: a.get(name, 0) + b.get(name, 0) for name in (*a, *b)}
        number, terms = (a, b) if list(a) == [""] else (b, a)
        return {name: number[""] * each for name, each in terms.items()} if (sign, *number) == ("*", "") else None

    terms = _fold(formula, lambda token: {token: 1} if isinstance(token, str) else {"": token}, combine)
    offset = terms.pop("", 0) if terms else 0
    return (dict(sorted(terms.items())), offset) if terms and min(terms.values()) > 0 else None


def tightened(dim: Dim) -> Dim:
    """With the bounds that its roots' bounds imply."""
    if not dim.roots:
        return dim
    huge = 2**63
    ranges = {root.name: (root.fit(root.min), root.fit(root.max) if root.max else huge) for root in dim.roots}

    def combine(sign: str, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
        ends = [0, b[1] - 1] if sign == "%" else [_OPERATORS[sign](x, y) for x in a for y in b]
        return min(ends), max(ends)

    least, most = _fold(dim.formula, lambda token: ranges.get(token, (token, token)), combine)
    most = min(most, dim.max or most)
    return replace(dim, min=max(least, dim.min), max=most if most < 2**31 - 1 else None)


def to_expression(formula: Formula) -> dict[str, Any]:
    if found := linear(formula):
        return {"terms": found[0], "offset": found[1]}
    return {"formula": _fold(formula, lambda token: token, lambda sign, a, b: {"op": _NAMES[sign], "args": [a, b]})}


def from_expression(expression: Any) -> Formula:
    """Raises ValueError for anything else than `{terms, offset}` or `{formula}`."""
    match expression:
        case {"formula": tree}:
            return _from_tree(tree, 0)
        case {"terms": dict(terms)} if all(type(n) is int for n in (*terms.values(), expression.get("offset", 0))):
            products = ((*_from_tree(name, 0), factor, "*", "+") for name, factor in terms.items())
            return (expression.get("offset", 0), *(token for product in products for token in product))
    raise ValueError("must hold `terms` and `offset` as whole numbers, or a `formula`")


def _from_tree(tree: Any, depth: int) -> Formula:
    match tree:
        case int() | str() if tree not in _OPERATORS and tree != "":
            return (tree,)
        case {"op": str(name), "args": [a, b]} if name in _SIGNS and depth < _MOST_DEPTH:
            if name in ("add", "mul") or (type(b) is int and b > 0):
                return (*_from_tree(a, depth + 1), *_from_tree(b, depth + 1), _SIGNS[name])
    raise ValueError("must be made of names, whole numbers, `add`, `mul`, and `floordiv` or `mod` by a positive number")
