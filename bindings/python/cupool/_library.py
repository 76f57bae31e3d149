"""Finds the native library: the file that CUPOOL_LIBRARY names, or else the system's."""

import ctypes
import os
from collections.abc import Callable
from typing import Any


def _load() -> ctypes.CDLL:
    path = os.environ.get("CUPOOL_LIBRARY") or "libcupool.so"
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"could not load cupool's native library ({error}); "
            "build it, and name the file in CUPOOL_LIBRARY"
        ) from error


_library = _load()


def bind(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = _library[name]
    function.restype = result
    function.argtypes = parameters
    return function
