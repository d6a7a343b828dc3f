"""The lines of the program that make up a node's tick, and the names that they may read."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from leapp_build.errors import Location
from leapp_build.trace.frames import shown_path, stack
from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.fragment import Fragment
from leapp_build.trace.python.variables import read
from leapp_build.trace.python.watch import Running, Watch


class TickCode:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.running: Running | None = None
        """The innermost function that is running both at the node's inputs and at its outputs."""
        self.fragment: Fragment | None = None
        self.lines = range(0)

    def find(self) -> None:
        """At the first tick's outputs."""
        lines = {id(frame): frame.f_lineno for frame in stack()}
        for running in self._watch.running:
            code = running.frame.f_code
            if id(running.frame) in lines and (code.co_name == "<module>" or not code.co_name.startswith("<")):
                self.running, self.fragment = running, Fragment.of_tick(code, running.line, lines[id(running.frame)])
                self.lines = range(running.line, lines[id(running.frame)] + 1)
                running.update(self.variables)
                return

    @property
    def place(self) -> tuple[Any, range]:
        return self.running and self.running.frame.f_code, self.lines

    @property
    def variables(self) -> frozenset[str]:
        return self.fragment.shared if self.fragment else frozenset()

    @property
    def statements(self) -> Sequence[ast.stmt]:
        if (fragment := self.fragment) is None:
            return ()
        return fragment.in_tick if fragment.in_tick and self.running is self._watch.running[0] else fragment.body

    def has_line(self, where: Location) -> bool:
        path = self.running and shown_path(self.running.frame.f_code.co_filename)
        return where.file == path and where.line in self.lines

    def mentioned(self) -> frozenset[str]:
        nodes = self.statements
        attributes = {node.attr for each in nodes for node in ast.walk(each) if isinstance(node, ast.Attribute)}
        texts = {str(node.value) for each in nodes for node in ast.walk(each) if isinstance(node, ast.Constant)}
        codes = [*self._watch.codes, *(each.frame.f_code for each in self._watch.running if each is not self.running)]
        codes = codes[: len(self._watch.codes) + self._watch.running.index(self.running)]  # type: ignore[arg-type]
        return read(*nodes).union(attributes, texts, *map(names_in, codes), *(code.co_freevars for code in codes))
