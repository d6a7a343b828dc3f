"""What `InferenceManager.nodes` and `.value_dict` hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from leapp_build.runtime.plan import NodeCall
from leapp_build.runtime.sizes import InputError, SizeCheck, misfit, zeros
from leapp_build.runtime.values import as_array, convention_of, default_convention


class LoadedNode:
    """One model with its ports. Calling it runs that model alone, on inputs in the spec's order."""

    def __init__(self, step: NodeCall, entry: Mapping[str, Any], path: Path, device: str) -> None:
        node = step.node
        self._step = step
        self._check_sizes = SizeCheck(node, {})
        self.name = node.name
        self.device = device
        self.model_path = str(path)
        self.input_descriptions: list[dict[str, Any]] = entry.get("inputs") or []
        self.output_descriptions: list[dict[str, Any]] = entry.get("outputs") or []
        self.input_names = [port.name for port in node.inputs]
        self.output_names = [port.name for port in node.outputs]
        self.input_shapes = [list(port.shape) for port in node.inputs]
        self.output_shapes = [list(port.shape) for port in node.outputs]
        self.input_dtypes = [port.dtype for port in node.inputs]
        self.output_dtypes = [port.dtype for port in node.outputs]

    @property
    def model(self) -> Callable[..., Any]:
        return self.__call__

    @property
    def mock_input(self) -> dict[str, Any]:
        return {port.name: default_convention().give(zeros(port)) for port in self._step.node.inputs}

    @property
    def mock_output(self) -> dict[str, Any]:
        return {port.name: default_convention().give(zeros(port)) for port in self._step.node.outputs}

    def __call__(self, *values: Any) -> Any:
        """One output comes back bare, and several as a tuple."""
        if len(values) != len(self.input_names):
            raise InputError(f"`{self.name}` takes the inputs {self.input_names}, and was given {len(values)}")
        arrays = []
        for value, port in zip(values, self._step.node.inputs, strict=True):
            arrays.append(as_array(value, f"{self.name}/{port.name}"))
            if problem := misfit(arrays[-1], port):
                raise InputError(f"`{self.name}/{port.name}` {problem}")
        give = (convention_of(values) or default_convention()).give
        results = tuple(map(give, self._step.model(self._check_sizes(arrays))))
        return results[0] if len(results) == 1 else results


class ValueView(MutableMapping[str, Any]):
    """The present values of some ports."""

    def __init__(
        self, node: str, ports: Sequence[str], read: Callable[[str, str], Any], write: Callable[[str, str, Any], None]
    ) -> None:
        self._node, self._ports, self._read, self._write = node, ports, read, write

    def __getitem__(self, port: str) -> Any:
        if port not in self._ports:
            raise KeyError(port)
        return self._read(self._node, port)

    def __setitem__(self, port: str, value: Any) -> None:
        self._write(self._node, port, value)

    def __delitem__(self, port: str) -> None:
        raise TypeError("a port cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __repr__(self) -> str:
        return repr(dict(self))

    def copy(self) -> dict[str, Any]:
        return dict(self)
