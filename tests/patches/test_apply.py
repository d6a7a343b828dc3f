"""Replacing the methods of C types, and putting them back."""

import ctypes
import pickle
import sys

import numpy as np
import pytest
from numpy import asarray, tanh

from leapp_build.trace.patches.apply import applied, rebound, replaced
from leapp_build.trace.patches.c_types import constructor_of


def noting(calls, native):
    def call(*args, **kwargs):
        calls.append(native.__name__)
        return native(*args, **kwargs)

    return call


def test_replaced_methods_reach_older_arrays_and_warm_code():
    array, calls = np.zeros(3), []

    def work():
        array[0] = 1
        return tanh(array) + array.sum()

    for _ in range(200):
        work()
    with applied(()) as patches:
        patches.enter_context(
            replaced(np.ndarray, {name: noting(calls, vars(np.ndarray)[name]) for name in ("__setitem__", "sum")})
        )
        patches.enter_context(replaced(np.ufunc, {"__call__": noting(calls, np.ufunc.__call__)}))
        work()
    work()
    assert calls == ["__setitem__", "__call__", "sum", "__call__"]


def test_the_slots_come_back_after_an_exception():
    slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    classes = (np.ndarray, np.ufunc, np.float32)

    def state():
        return [(dict(vars(cls)), cls.__flags__ & 0xFFFF, [slot(cls, n) for n in range(1, 81)]) for cls in classes]

    before = state()
    with pytest.raises(KeyError), applied(()) as patches:
        patches.enter_context(
            replaced(np.ndarray, dict.fromkeys(("__getitem__", "__setitem__", "__len__", "__iter__"), print))
        )
        patches.enter_context(replaced(np.ufunc, {"__call__": print}))
        patches.enter_context(replaced(np.float32, {"__new__": staticmethod(constructor_of(np.float32))}))
        assert np.float32("1.5").item() == 1.5
        raise KeyError
    assert state() == before
    with pytest.raises(TypeError, match="immutable"):
        np.ndarray.sum = None


def test_a_function_imported_by_name_is_replaced_and_still_equal():
    native, calls = asarray, []
    with applied(()) as patches:
        patches.enter_context(rebound({native: noting(calls, native)}))
        asarray([1])
        assert {native: "found"}[np.asarray] == "found"
        assert pickle.loads(pickle.dumps(np.asarray)) == native
    assert calls == ["asarray"]
    assert np.asarray is native
    assert vars(sys.modules["numpy"])["asarray"] is asarray
