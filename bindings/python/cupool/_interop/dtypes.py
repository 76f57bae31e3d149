"""The element types that a buffer can carry."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, SupportsIndex

from .. import raw
from .._errors import integer, refusal
from .._ffi.bases import Exporter
from .._ffi.builtin import provide

Shape = SupportsIndex | Iterable[SupportsIndex]


class DType(NamedTuple):
    name: str
    itemsize: int
    dlpack_code: int
    typestr: str  # in the array interfaces; empty if they have none
    formats: tuple[str, ...]  # in the buffer protocol, which may use any of them for this size
    native: int  # for cupool_format; 0 if it has none


def _numbers(prefix: str, code: int, formats: str, *sizes: int) -> list[DType]:
    return [
        DType(
            f"{prefix}{8 * size}",
            size,
            code,
            f"{'<' if size > 1 else '|'}{prefix[0]}{size}",
            tuple(formats.split()),
            getattr(raw, f"CUPOOL_TYPE_{prefix.upper()}{8 * size}", 0),
        )
        for size in sizes
    ]


# DLPack numbers these from 7, in this order.
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

ALL = {
    each.name: each
    for each in (
        *_numbers("int", 0, "b h i q l n", 1, 2, 4, 8),
        *_numbers("uint", 1, "B H I Q L N c", 1, 2, 4, 8),
        *_numbers("float", 2, "e f d", 2, 4, 8),
        *_numbers("complex", 5, "Zf Zd F D", 8, 16),
        DType("bfloat16", 2, 4, "", (), raw.CUPOOL_TYPE_BFLOAT16),
        *(DType(f"float8_{name}", 1, code, "", (), 0) for code, name in enumerate(_FLOAT8, 7)),
        DType("bool", 1, 6, "|b1", ("?",), raw.CUPOOL_TYPE_UINT8),
    )
}
BYTE = ALL["uint8"]
_BY_FORMAT = {(code, each.itemsize): each for each in ALL.values() for code in each.formats}


def named(dtype: object) -> DType:
    """Takes a name, or the dtype of NumPy, PyTorch, CuPy or JAX."""
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name.rstrip("_") not in ALL:
        raise refusal(f"dtype is {dtype!r}; pass one of {', '.join(ALL)}")
    return ALL[name.rstrip("_")]


def of_view(view: memoryview) -> tuple[DType, tuple[int, ...]]:
    """Returns a view's dtype and shape. Records and big-endian numbers count as bytes."""
    if isinstance(view.obj, Exporter) and view.obj._items:
        dtype, shape = view.obj._items
        return dtype, shape
    found = _BY_FORMAT.get((view.format.lstrip("@=<"), view.itemsize))
    return (found, view.shape or ()) if found else (BYTE, (view.nbytes,))


provide(items_of_view=of_view)


def checked_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    return tuple(integer(size, "a size in shape", bits=63) for size in sizes)


def size_of(dtype: DType, shape: Sequence[int]) -> int:
    return integer(math.prod(shape) * dtype.itemsize, "the shape's size in bytes")
