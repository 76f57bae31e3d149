"""Makes memoryviews of memory that the CPU can touch."""

import struct
from typing import Any

from .._ffi.bases import Exporter
from . import dtypes
from .layout import Layout

# The buffer protocol's code for each dtype that has one.
FORMATS = {
    **{"int8": b"b", "int16": b"h", "int32": b"i", "int64": b"q"},
    **{"uint8": b"B", "uint16": b"H", "uint32": b"I", "uint64": b"Q"},
    **{"float16": b"e", "float32": b"f", "float64": b"d", "bool": b"?"},
    **{"complex64": b"Zf", "complex128": b"Zd"},
}


def view_of(layout: Layout, holder: object) -> memoryview:
    """Returns a view of an array whose dtype is in FORMATS. The view keeps holder alive."""
    dtype, shape = layout.dtype, layout.shape
    exporter = Exporter()
    exporter._address, exporter._nbytes = layout.ptr, dtypes.size_of(dtype, shape)
    exporter._format, exporter._itemsize = FORMATS[dtype.name], dtype.itemsize
    exporter._shape, exporter._ndim = struct.pack(f"{len(shape)}n", *shape), len(shape)
    exporter._holder, exporter._readonly = holder, layout.readonly
    described: Any = exporter
    return memoryview(described)
