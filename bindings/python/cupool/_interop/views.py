"""Makes memoryviews of memory that the CPU can touch."""

import ctypes
from typing import Any

from .dtypes import DType

# The struct module's code for each dtype that a memoryview can be cast to.
_FORMATS = {
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q"},
    **{"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"},
    **{"float16": "e", "float32": "f", "float64": "d", "bool": "?"},
}


def of_bytes(ptr: int, nbytes: int, readonly: bool, holder: object) -> memoryview:
    """Returns a view of the bytes at an address. The view keeps holder alive."""
    kind = ctypes.c_ubyte * nbytes
    array: Any = kind.from_address(ptr) if nbytes else kind()
    array.holder = holder
    view = memoryview(array).cast("B")
    return view.toreadonly() if readonly else view


def typed(view: Any, dtype: DType, shape: tuple[int, ...]) -> memoryview | None:
    """Gives a view of bytes a dtype and a shape. Returns None if a memoryview cannot have them."""
    if dtype.name in _FORMATS and view.nbytes:
        view = view.cast(_FORMATS[dtype.name], shape)
    elif dtype.name != "uint8" or len(shape) != 1:
        return None
    result: memoryview = view
    return result
