"""Finds the native library: the file that CUPOOL_LIBRARY names, the package's, or the system's."""

import ctypes
import os
from collections.abc import Callable
from typing import Any


def load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"could not load cupool's native library ({error}); "
            "install the package, or build it and name the file in CUPOOL_LIBRARY"
        ) from error


def file_name(library: str) -> str:
    return f"{library}.dll" if os.name == "nt" else f"lib{library}.so"


_packaged = os.path.join(os.path.dirname(__file__), file_name("cupool"))
path = os.environ.get("CUPOOL_LIBRARY") or (
    _packaged if os.path.exists(_packaged) else file_name("cupool")
)
_library = load(path)


def find_private() -> str:
    """The path of the package's private library: in the package, or else beside cupool's."""
    name = file_name("cupool_python")
    packaged = os.path.join(os.path.dirname(__file__), name)
    return packaged if os.path.exists(packaged) else os.path.join(os.path.dirname(path), name)


def bind(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = _library[name]
    function.restype = result
    function.argtypes = parameters
    return function


def bind_untyped(name: str) -> Callable[..., int]:
    """Binds a function without argtypes, which makes a call much faster.

    ctypes then converts nothing, so every argument must already be a ctypes object.
    """
    return _library[name]
