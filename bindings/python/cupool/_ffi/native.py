"""The package's own native library, which holds its built-in functions."""

import ctypes
import functools
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any

from .. import _library, raw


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


def _require_main_interpreter() -> None:
    """The library has one state and one set of callbacks, so it can serve only one interpreter."""
    current = ctypes.PYFUNCTYPE(c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    number = ctypes.PYFUNCTYPE(c_int64, c_void_p)(("PyInterpreterState_GetID", ctypes.pythonapi))
    if number(current()) != 0:
        raise ImportError(
            "cupool cannot be imported in a subinterpreter; use the main interpreter, or a process"
        )


class _Native:
    def __init__(self) -> None:
        _require_main_interpreter()
        self.library = _library.load(_library.find_private())

        def bind(name: str, make_type: Any, *types: Any) -> Any:
            return make_type(*types)((f"cupool_python_{name}", self.library))

        with_gil, without = ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE
        word, tensor = POINTER(c_uint64), POINTER(Tensor)
        names = bind("calls", with_gil, c_char_p)().decode().split()
        calls = (c_void_p * len(names))(*(address_of(ctypes.pythonapi[name]) for name in names))
        bind("start", with_gil, None, c_void_p, c_size_t)(calls, object.__basicsize__)

        self.provide = bind("provide", with_gil, None, c_char_p, py_object)
        self.make_type = bind("make_type", with_gil, py_object, c_void_p)
        declared = (*[py_object] * 4, c_ssize_t, py_object, py_object, c_int)
        self.define = bind("define", with_gil, py_object, c_void_p, *declared)
        self.set_tag = bind("set_tag", with_gil, None, c_char_p)
        self.note_line = bind("note_line", with_gil, None)
        self.export = bind("export", with_gil, py_object, word, tensor, c_int, c_uint64)
        self.peek = bind("peek", with_gil, tensor, py_object, word)
        self.consume = bind("consume", with_gil, py_object, py_object)
        self.wrap = bind(
            "wrap", without, c_int32, c_uint64, c_uint64, c_uint64, c_uint32, py_object, word
        )
        callback = raw.cupool_pressure_callback
        self.guard_pressure = bind("guard_pressure", with_gil, callback, callback)
        self.torch_hook = bind("torch_hook", with_gil, c_void_p, c_int, c_uint64)


native = functools.cache(_Native)
