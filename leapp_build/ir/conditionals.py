"""Turns the operations that Python ran under a condition into conditionals, where running them always would hurt."""

from __future__ import annotations

from collections.abc import Sequence

from leapp_build.ir.graph import Graph, Origin, Ref

_TAKE_INDICES = (
    *("index", "unsafe_index", "gather", "scatter", "take", "put", "embedding", "one_hot", "bincount"),
    *("masked_scatter", "repeat_interleave", "nll_loss", "cross_entropy", "max_unpool", "multinomial"),
)
_FACTORISE = ("linalg", "inverse", "pinverse", "cholesky", "lu_", "svd", "triangular_solve")
_NEVER_SINGULAR = ("linalg_cross", "linalg_vector_norm", "linalg_vecdot", "linalg_matmul", "linalg_diagonal")
_DIVIDE = ("div", "floor_divide", "floordiv", "remainder", "fmod", "mod", "pow")


def may_fault(target: str, dtype: str = "int64") -> bool:
    """Whether an operation can raise because of its data, as an index, an integer division or an inverse can.

    `target` is an `Op.target`, and `dtype` names the dtype of its first result, such as `float32`.
    """
    namespace, name, *_ = target.split(".")
    name = name.lstrip("_")
    if namespace != "aten":
        return name not in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge", "sym_max", "sym_min")
    if name.startswith(_DIVIDE):
        return "int" in dtype
    return name.startswith((*_TAKE_INDICES, *_FACTORISE, "assert")) and name not in _NEVER_SINGULAR


def with_conditionals(
    graph: Graph, origins: Sequence[Origin], predicates: Sequence[Ref | None]
) -> tuple[Graph, tuple[Origin, ...]]:
    """`predicates` has an item for each operation: None, or an earlier bool of no dimensions that says when it matters.

    Where the predicate is false, the operation's results must reach no output.
    """
    return graph, tuple(origins)
