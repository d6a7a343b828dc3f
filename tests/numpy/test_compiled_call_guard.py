"""The guard on calls into compiled code, alone. It reads bytecode, so each Python version needs these."""

import ctypes
import functools
import struct
import sys
import types
import zlib

import numpy as np
import pytest

from leapp_build.trace.numpy.compiled import compiled_name
from leapp_build.trace.numpy.compiled_call_guard import CompiledCallGuard

TRACED, OTHER = np.ones(3), np.zeros(3)
HOLDER = types.SimpleNamespace(inner=types.SimpleNamespace(array=TRACED), checksum=zlib.crc32)


class Values:
    types = (np.ndarray,)

    def __init__(self):
        self.escapes, self.open = [], True

    def active(self):
        return True

    def in_node(self):
        return self.open

    def entered(self, values, callee):
        self.escapes += [callee for value in values if value is TRACED]


def escapes(source):
    values = Values()
    guard = CompiledCallGuard(values)
    names = {**globals(), "crc": zlib.crc32, "struct": struct, "functools": functools, "give": lambda: TRACED}
    exec(f"def run(q, yes=True):\n    {source}", names)
    try:
        guard.notice()
        names["run"](TRACED)
    finally:
        guard.stop()
    return values.escapes


@pytest.mark.parametrize(
    "source",
    [
        "zlib.crc32(q)",
        "crc(TRACED)",
        "crc(q[:1], 0)",
        "crc(*[q])",
        "bytes(q)",
        "memoryview(object=q)",
        "struct.Struct('3d').unpack(q)",
        "HOLDER.checksum(HOLDER.inner.array)",
        "crc(give())",
        "(lambda: crc)()(q)",
        "crc(q if yes else OTHER)",
        "crc(OTHER if not yes else q, 1 if yes else 0)",
        "a = q; crc(a)",
        "f = crc; (yes, f(q))",
        "a, b = 0, q; crc(b, a)",
        "[crc(row) for row in [q]]",
        "(lambda: crc(q))()",
        "table = {'f': crc}; feed = {'x': [q]}; table['f'](feed['x'][0])",
        "list(map(crc, [q]))",
        "bound = functools.partial(crc); bound(q)",
        "crc(\n        q,\n        0,\n    )",
        "try: 1 / 0\n    except ZeroDivisionError: crc(q)",
        "import base64; base64.b64encode(q)",
        "np.random.default_rng(0).normal(q)",
    ],
)
def test_an_argument_of_compiled_code_is_noticed(source):
    assert escapes(source)


@pytest.mark.parametrize(
    "source",
    [
        "crc(OTHER)",
        "q * crc(OTHER)",
        "max(len(q), crc(OTHER))",
        "crc(q) if not yes else q",
        "struct.pack('i', q.shape[0])",
        "isinstance(q, (bytes, memoryview))",
        "rows = []; rows.append(q); dict(a=q).items()",
        "give(); crc(OTHER)",
        "HOLDER.last = q",
    ],
)
def test_other_calls_pass(source):
    assert escapes(source) == []


def test_a_function_without_module_or_owner_counts_as_compiled():
    """OpenCV's are made like this."""
    definition = ctypes.c_void_p.from_address(id(zlib.crc32) + object.__basicsize__)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
    assert compiled_name(make(definition, None, None)) == "crc32"
    assert compiled_name(str.maketrans) is None


def test_the_watch_lets_go_of_long_work_between_nodes():
    before, values = sys.gettrace(), Values()
    guard = CompiledCallGuard(values)
    try:
        guard.notice()
        values.open = False
        assert sys.gettrace() is not before
        sum(abs(step) for step in range(10_000))
        assert sys.gettrace() is before
    finally:
        guard.stop()


def test_the_earlier_trace_function_comes_back():
    def tracer(frame, event, argument):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        escapes("pass")
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
