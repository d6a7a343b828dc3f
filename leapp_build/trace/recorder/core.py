"""The recorder: runs each ATen call as it is, and notes which values it read and wrote."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build.trace.recorder import canonical
from leapp_build.trace.recorder.boundaries import InputAliases
from leapp_build.trace.recorder.exits import Exits, tensors_in
from leapp_build.trace.recorder.layout import Layout, addresses_at, storage_of
from leapp_build.trace.recorder.memory import View
from leapp_build.trace.recorder.number_sentinels import Sentinels
from leapp_build.trace.recorder.operators import Operator, describe, fault_causes, functional, unrepeatable
from leapp_build.trace.recorder.values import Form, Phase, Symbol, Value, reads_old_memory
from leapp_build.trees import leaves, map_leaves

aten = torch.ops.aten
Named = dict[str, Any]

_FILLS = {"zeros": 0, "ones": 1, "empty": 0, "empty_strided": 0, "empty_permuted": 0, "full": None}
_OVERWRITES = {"copy_", "fill_", "zero_"}
_SHAPED_AS = {"view_as": aten.reshape.default, "reshape_as": aten.reshape.default, "expand_as": aten.expand.default}
_BY_ADDRESS = {"as_strided", "as_strided_", "set_", "resize_", "resize_as_", "detach_"}
_SIZES = {"size", "sym_size", "numel", "sym_numel"}
_METADATA = ("is_", "sym_", "stride", "dim", "storage_offset", "result_type", "_has_", "_use_", "_fused_sdp")
_INDICES = (torch.int32, torch.int64)
_READERS = {"item", "_local_scalar_dense"}


class Recorder(Exits):
    active: Recorder | None = None

    def __init__(self) -> None:
        super().__init__()
        self.paused = 0
        self.watches: list[Callable[[torch.Tensor], None]] = []
        """Each hears of a write before it is made."""
        self.aliases = InputAliases()
        self.cleared: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        """Memory that was zeroed outside any node."""
        self.sentinels: Sentinels | None = None
        """Set while a torch function runs whose numeric arguments may be traced."""
        self.calling = ""
        self.script_checks_only = False
        self.newest_view: View | None = None

    @staticmethod
    def current() -> Recorder | None:
        return None if Recorder.active is None or Recorder.active.paused else Recorder.active

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        self.paused += 1
        try:
            yield
        finally:
            self.paused -= 1

    def may_be_pointer(self, index: torch.Tensor) -> bool:
        """Whether it is one integer that is older than the tick, as the head of a ring buffer is."""
        storage = storage_of(index)
        if storage is None or index.dtype not in _INDICES or storage.nbytes() != index.element_size():
            return False
        return not (held := self.memory.held(index, self.tape.horizon)) or reads_old_memory(held)

    def dispatch(self, op: Any, args: tuple[Any, ...], kwargs: Named) -> Any:
        operator = describe(op)
        if self.paused and not operator.written:
            result = op(*args, **kwargs)
            # A graph has zeros there, and a sample of a branch may start from state in which nothing fills it.
            return result.zero_() if self.paths is not None and "empty" in operator.name else result
        named = operator.bind(args, kwargs)
        if self.sentinels:
            named = self.sentinels.resolve(named)
            args, kwargs = self.sentinels.resolve((args, kwargs))
        if not self.paused and (self.tape.open or self._continues_a_node(operator, named)):
            self.aliases.notice(operator, named, self.tape)
            self._notice_faults(operator, named)
            return self._record(operator, named, lambda: self._run(operator, args, kwargs))
        targets = self._before_writing(operator, named)
        args, kwargs = _plain((args, kwargs)) if self.sentinels else (args, kwargs)
        result = op(*args, **kwargs)
        self.between.notice(operator, named, result)
        for target in targets:
            if self.paused:
                self.memory.accept(target)
                continue
            self.memory.erase(target)
            if operator.name in ("zero_", "fill_"):
                self.cleared.add(target.untyped_storage())
        return result

    def _run(self, operator: Operator, args: Any, kwargs: Named) -> Any:
        def run(given: Any) -> Any:
            named = operator.bind(*_plain(given)) | written
            return operator.op(*[named.pop(name) for name in operator.positional[: len(args)]], **named)

        if self.paths is None:
            args, kwargs = _plain((args, kwargs)) if self.sentinels else (args, kwargs)
            return operator.op(*args, **kwargs)
        written = {name: value for name, value in operator.bind(args, kwargs).items() if name in operator.written}
        return self.paths.attempt(run, (args, kwargs))

    def _notice_faults(self, operator: Operator, named: Named) -> None:
        for cause in fault_causes(operator, named) if self.tape.open else ():
            if isinstance(cause, Symbol) or self.is_traced(cause):
                self.may_fault(IndexError, RuntimeError, ValueError)
            elif (
                self.tape.open[-1].first
                and self.paths is None
                and self.handler_of(IndexError, RuntimeError, ValueError)
            ):
                self.may_fault(IndexError, RuntimeError, ValueError, if_state=self.memory.read(cause))

    def _continues_a_node(self, operator: Operator, named: Named) -> bool:
        unread = {*operator.outs, *(["self"] if operator.name in _OVERWRITES else [])}
        read = tensors_in([argument for name, argument in named.items() if name not in unread])
        return any(self.memory.held(tensor, Phase.CLOSED) for tensor in read)

    def _before_writing(self, operator: Operator, named: Named) -> list[torch.Tensor]:
        targets = [] if operator.reshapes_in_place else tensors_in([named.get(name) for name in operator.written])
        targets = [target for target in targets if storage_of(target) is not None]
        for target in targets:
            for watch in self.watches:
                watch(target)
            if self.paths is not None and not self.paused:
                self.paths.before_write(target)
            if (block := self.memory.find(target)) is not None:
                block.before_write()
        return targets

    def _record(self, operator: Operator, named: Named, run: Callable[[], Any]) -> Any:
        name = operator.name if operator.namespace == "aten" else ""
        if name in _BY_ADDRESS:
            return self._relocate(name, named["self"], run)
        if operator.reshapes_in_place and (pure := functional(operator)) is not None:
            before = named["self"].detach()
            self._share_view(named["self"], before)
            self._view(pure, {**named, "self": before}, before, [result := run()], unpacks=False)
            return result
        if operator.written:
            return self._mutate(operator, named, run)
        result = run()
        results = list(leaves(result))
        if not results or not all(isinstance(each, torch.Tensor) for each in results):
            return self._to_python(operator, named, result)
        if any(storage_of(each) is None for each in results):
            self._leave_all(named, "escape", f"`{operator.name}`, whose result is not a dense tensor")
        elif name == "lift_fresh":
            if result.untyped_storage().resizable():  # Else it is NumPy's memory, which may be anything.
                self.memory.write(result, self.tape.literal(result.clone()))
        elif (kind := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            self._fill(kind, named, result)
        else:
            self._compute(operator, named, results, unpacks=not isinstance(result, torch.Tensor))
        return result

    def _relocate(self, name: str, tensor: torch.Tensor, run: Callable[[], Any]) -> Any:
        """These say nothing but addresses, which is what the memory goes by."""
        if name != "detach_" and self.memory.varies(tensor):
            self.leave(tensor, "size", f"`{name}`")
        traced, address = name.startswith("resize") and self.is_traced(tensor), tensor.data_ptr()
        result = run()
        if traced and tensor.data_ptr() != address:
            self.refuse("this resizes a traced tensor in place", "build the larger tensor with `torch.cat`")
        return result

    def _values(self, named: Named) -> Named:
        found: Named = map_leaves(torch.Tensor, self.memory.read, named)
        return found

    def _emit(self, operator: Operator, named: Named, results: Sequence[torch.Tensor], unpacks: bool) -> list[Value]:
        forms = [Form.of(each) for each in results]
        if problem := unrepeatable(operator, named):
            return [self.tape.refused(form, *problem) for form in forms]
        if operator.name == "index":
            named = {**named, "indices": self._without_fixed_masks(named["indices"])}
            if self.tape.open and self.memory.is_mixed(named["self"]) and self._fold(named["indices"]):
                chosen = addresses_at(named["self"], named["indices"]).flatten().numpy()
                named["self"] = self.memory.read_some(named["self"], chosen)
        if not any(map(self.is_traced, selectors := _selectors(operator, named))):
            self._leave_all({"by": selectors}, "escape", "the size that it selects")  # Matters if they are state.
        return canonical.emit(self.tape, operator, self._values(named), forms, unpacks)

    def _without_fixed_masks(self, indices: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """A mask makes a size that depends on data, even if the mask is a constant. Its indices do not."""
        found: list[torch.Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype == torch.bool and index.dim() and self._fold([index]):
                found += [each.clone() for each in index.nonzero().unbind(1)]
            else:
                found.append(index)
        return found

    def _fold(self, indices: Sequence[torch.Tensor | None], even_if_kept: bool = False) -> bool:
        """Whether indices are the same on every tick. If so, they are held to it."""
        tensors = tensors_in(indices)
        if any(self.is_traced(each) or self.memory.varies(each) for each in tensors):
            return False
        computed = [value for each in tensors for value in self.memory.held(each, self.tape.horizon)]
        if (reads_old_memory(computed) or any(map(self.may_be_pointer, tensors))) and not even_if_kept:
            return False  # That memory may turn out to be state.
        for each in tensors:
            self.leave(each, "escape", "its use as an index")
        return True

    def _compute(self, operator: Operator, named: Named, results: list[torch.Tensor], unpacks: bool) -> None:
        if operator.name in _SHAPED_AS:
            sizes = [_symbol(size) for size in self.memory.sizes(named["other"])]
            operator = describe(_SHAPED_AS[operator.name])
            named = operator.bind((named["self"], sizes), {})
        elif operator.name == "type_as" or operator.target == "aten.to.other":
            named = {"self": named["self"]}
        given = tensors_in(named)
        storages = [storage_of(each) for each in given]
        shared = [any(each.untyped_storage() is storage for storage in storages) for each in results]
        if len(given) == 1 and all(shared):
            self._view(operator, named, given[0], results, unpacks)
            return
        for result, value, aliases in zip(results, self._emit(operator, named, results, unpacks), shared, strict=True):
            if not aliases:
                self.memory.write(result, value)
            elif not any(result is each for each in given) and (tick := self.tape.tick_of()) is not None:
                pinned = self.memory.block(result).last_write, value
                self._bind(result, View(Layout.of(result), result.detach(), tick, pinned=pinned))

    def _view(
        self, operator: Operator, named: Named, base: torch.Tensor, results: list[torch.Tensor], unpacks: bool
    ) -> None:
        """A view reads nothing until it is used: it may be only a place to write to."""
        memory, tape = self.memory, self.tape
        if operator.name in canonical.CASTS and results[0].dtype == base.dtype:
            self._share_view(base, results[0])
            return
        forms = [Form.of(each) for each in results]
        parent = memory.view(base, tape.horizon)
        parent = parent if parent and parent.step else None
        symbols = any(isinstance(leaf, Symbol) for leaf in leaves(named))
        recast = forms[0].dtype != base.dtype or results[0].is_conj() or results[0].is_neg()
        indexed = symbols or recast or bool(parent and parent.indexed)
        made: dict[Value, list[Value]] = {}
        dtype, origin = base.dtype, tape.origin()

        def step(index: int) -> Callable[[Value], Value]:
            def apply(value: Value) -> Value:
                if value not in made:
                    own = [form if value.form.dtype == dtype else Form(value.form.dtype, form.shape) for form in forms]
                    made.clear()
                    with tape.placed_at(origin):
                        made[value] = canonical.emit(tape, operator, {**rest, slot: value}, own, unpacks)
                return made[value][index]

            return apply

        slot = next(name for name, argument in named.items() if tensors_in([argument]))
        rest = {name: argument for name, argument in named.items() if name != slot}
        if named[slot] is not base:  # It came in a list, as to `einsum`.
            self._view_of_list(operator, named, results, unpacks)
            return
        memory.block(base)
        root, tick = parent.root if parent else base.detach(), tape.tick_of()
        for index, result in enumerate(results):
            # An old object must not change its meaning on one path, since that could not be undone for the next.
            if result is base and (self.paths is not None or not (indexed or memory.varies(base))):
                continue
            if tick is not None:
                self._bind(result, View(Layout.of(result), root, tick, parent, step(index), indexed))

    def _view_of_list(self, operator: Operator, named: Named, results: list[torch.Tensor], unpacks: bool) -> None:
        for result, value in zip(results, self._emit(operator, named, results, unpacks), strict=True):
            is_old = self.paths is not None and any(result is each for each in tensors_in(named))
            if not is_old and (tick := self.tape.tick_of()) is not None:
                pinned = self.memory.block(result).last_write, value
                self._bind(result, View(Layout.of(result), result.detach(), tick, pinned=pinned))

    def _share_view(self, tensor: torch.Tensor, alias: torch.Tensor) -> None:
        if (view := self.memory.view(tensor, Phase.SETTLED)) is not None:
            self._bind(alias, view)

    def _bind(self, tensor: torch.Tensor, view: View) -> None:
        self.memory.views[tensor] = self.newest_view = view
        view.tick.keepers[view] = None

    def _fill(self, kind: str, named: Named, result: torch.Tensor) -> None:
        """`zeros_like` and its kin read only a shape."""
        sizes = canonical.sizes_from(self.tape, named["size"]) if "size" in named else self.memory.sizes(named["self"])
        fill = named["fill_value"] if kind == "full" else _FILLS[kind]
        fill = canonical.value_of(self.tape, fill) if isinstance(fill, Symbol) else fill
        if kind.startswith("empty"):
            result.zero_()
            self.memory.block(result).watch()  # TorchScript and native code fill it behind the dispatcher.
        self.memory.write(result, self.tape.full(sizes, fill, result.dtype))

    def _mutate(self, operator: Operator, named: Named, run: Callable[[], Any]) -> Any:
        scattered, values = None, []
        if operator.name in _OVERWRITES:
            values = [self._overwriting(named)]
        elif operator.name in ("index_put_", "_index_put_impl_") and self._puts_at_fixed_places(named):
            scattered, value = self._put(named)
            values = [value]
        elif "dropout" not in operator.name or unrepeatable(operator, named):
            values = self._functionally(operator, named)
        targets = self._before_writing(operator, named)
        roots = [self.memory.prepare(target) for target in targets]
        result = run()
        if scattered is None or len(scattered):
            for target, value, root in zip(targets, values, roots, strict=False):
                self.memory.write(target, self.tape.cast(value, target.dtype), scattered, root)
        return result

    def _overwriting(self, named: Named) -> Value:
        tape, target, new = self.tape, named["self"], named.get("src", named.get("value", 0))
        sizes = self.memory.sizes(target)
        if isinstance(new, torch.Tensor):
            return tape.expand(tape.cast(self.memory.read(new), target.dtype), sizes)
        return tape.full(sizes, canonical.value_of(tape, new) if isinstance(new, Symbol) else new, target.dtype)

    def _puts_at_fixed_places(self, named: Named) -> bool:
        fixed = not (
            named.get("accumulate") or self.memory.varies(named["self"]) or self.memory.varies(named["values"])
        )
        indices = tensors_in(named["indices"])
        if not fixed or any(map(self.is_traced, indices)):
            return False
        numbers = all(each.dtype in _INDICES for each in indices)
        reorders = (
            numbers and addresses_at(named["self"], named["indices"]).unique().numel() == named["self"].numel() > 1
        )
        return self._fold(named["indices"], even_if_kept=reorders)

    def _put(self, named: Named) -> tuple[Any, Value]:
        """`buffer[joint_ids] = values` does not read the buffer."""
        chosen, value = addresses_at(named["self"], named["indices"]), self.memory.read(named["values"])
        value = self.tape.reshape(value, value.form.shape[max(len(value.form.shape) - chosen.dim(), 0) :])
        return np.array(chosen.flatten().tolist(), np.int64), self.tape.expand(value, chosen.shape)

    def _functionally(self, operator: Operator, named: Named) -> list[Value]:
        targets = tensors_in([named.get(name) for name in operator.written])
        pure, problem = functional(operator), unrepeatable(operator, named)
        if pure is None or problem:
            problem = problem or (f"`{operator.target}` writes in place", "use an operation that returns its result")
            return [self.tape.refused(Form.of(target), *problem) for target in targets]
        inputs = [name for name in operator.types if name not in operator.outs]
        named = {new: named[old] for old, new in zip(inputs, pure.types, strict=False) if old in named}
        if "dtype" in pure.types and operator.outs and named.get("dtype") is None:
            named["dtype"] = targets[0].dtype
        args, kwargs = pure.unbind(named)
        if "device" in pure.types:
            kwargs["device"] = targets[0].device
        result = self._run(pure, args, kwargs)
        if pure.name.startswith("_foreach_"):
            return self._emit(pure, named, result, unpacks=True)
        return self._emit(pure, named, list(leaves(result)), unpacks=not isinstance(result, torch.Tensor))

    def _to_python(self, operator: Operator, named: Named, result: Any) -> Any:
        name = operator.name
        if name in _READERS and self.sentinels is not None:
            value = self.memory.read(named["self"])
            return self.sentinels.add(Symbol(result, value))
        if name in _SIZES:
            self._size_to_script(named["self"], named.get("dim"))
        elif name in ("is_nonzero", "equal", "allclose"):
            return result if self.script_checks_only else self._truth(name, named, result)
        elif name in _READERS and not self.script_checks_only:
            self._leave_all(named, "escape", self.calling or "a number in TorchScript")
        elif isinstance(result, list | tuple) and not result:
            self._leave_sizes(named, "a loop over its rows")
        elif result is not None and name not in _READERS and not name.startswith(_METADATA):
            self._leave_all(named, "escape", f"`{operator.target}`")
        return result

    def _truth(self, name: str, named: Named, result: bool) -> bool:
        if self.paths is None:
            self._leave_all(named, "branch", "", result)
            return result
        test = named["self"]
        if name == "equal":
            self._leave_sizes(named, "`equal`")
        if name == "equal" and test.shape != named["other"].shape:
            return False
        if name != "is_nonzero":
            rest = {key: each for key, each in named.items() if key != "self"}
            each = self.dispatch(aten.eq.Tensor if name == "equal" else aten.isclose.default, (test,), rest)
            test = self.dispatch(aten.all.default, (each,), {})
        return self.branch(test, result)


def _plain(tree: Any) -> Any:
    return map_leaves(Symbol, lambda symbol: symbol.plain, tree)


def _selectors(operator: Operator, named: Named) -> list[torch.Tensor]:
    """The arguments whose values decide the size of the result."""
    if operator.name == "index":
        return [each for each in tensors_in(named["indices"]) if each.dtype == torch.bool]
    return tensors_in(named) if operator.sized_by_data and operator.name not in canonical.ARGUMENT_SIZES else []


def _symbol(size: int | Value) -> int | Symbol:
    return size if isinstance(size, int) else Symbol(size.form.number, size)
