"""The package's own native library, which lies beside cupool's and is loaded on first use."""

import ctypes
import functools
import os
from ctypes import (
    POINTER,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

from .. import _library, raw

_PYTHON_CALLS = (
    "PyCapsule_New",
    "PyCapsule_IsValid",
    "PyCapsule_GetPointer",
    "PyObject_GetBuffer",
    "PyBuffer_Release",
    "Py_IncRef",
    "Py_DecRef",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_NoMemory",
    "PyThread_start_new_thread",
    "PyThread_allocate_lock",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)


class Tensor(ctypes.Structure):
    """DLPack's description of an array."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("dimensions", c_int32),
        ("type_code", c_uint8),
        ("type_bits", c_uint8),
        ("type_lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def address_of(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value


class _Native:
    def __init__(self) -> None:
        path = os.path.join(os.path.dirname(_library.path), _library.file_name("cupool_python"))
        self.library = _library.load(path)
        calls = [address_of(ctypes.pythonapi[name]) for name in _PYTHON_CALLS]
        self.library.cupool_python_start((c_void_p * len(calls))(*calls))

        def bind(name: str, make_type: Any, *types: Any) -> Any:
            return make_type(*types)((f"cupool_python_{name}", self.library))

        with_gil, without = ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE
        word, tensor = POINTER(c_uint64), POINTER(Tensor)
        self.address = bind("address", with_gil, c_uint64, py_object)
        self.export = bind("export", with_gil, py_object, word, tensor, c_int, c_uint64)
        self.peek = bind("peek", with_gil, tensor, py_object, word)
        self.wrap = bind(
            "wrap", without, c_int32, c_uint64, c_uint64, c_uint64, c_uint32, py_object, word
        )
        callback = raw.cupool_pressure_callback
        self.guard_pressure = bind("guard_pressure", with_gil, callback, callback)
        self.torch_hook = bind("torch_hook", with_gil, c_void_p, c_int, c_uint64)


native = functools.cache(_Native)
