"""Reads and makes the dictionaries of __array_interface__ and __cuda_array_interface__."""

from typing import Any

from .._errors import refusal
from . import dtypes
from .dtypes import DType
from .layout import Layout, require_row_major


def describe(dtype: DType, shape: tuple[int, ...]) -> dict[str, Any]:
    """Returns the entries that the two interfaces have in common."""
    if not dtype.typestr:
        raise TypeError(f"the array interfaces have no {dtype.name}; use DLPack")
    return {"version": 3, "shape": shape, "typestr": dtype.typestr, "strides": None}


def read_cuda_array(array: Any) -> tuple[Layout, int | None]:
    """Describes an array, and gives the stream that its producer works on, if it names one."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        kind = type(array).__name__
        raise TypeError(f"array must have __cuda_array_interface__, and a {kind} does not")
    typestr = interface["typestr"]
    matches = [each for each in dtypes.ALL.values() if each.typestr[1:] == typestr[1:]]
    if not typestr[1:] or not matches or (typestr[0] == ">" and matches[0].itemsize > 1):
        raise refusal(f"the array's typestr is {typestr!r}, which is unknown; view it as bytes")
    dtype, shape = matches[0], dtypes.checked_shape(interface["shape"])
    strides, producer = interface.get("strides"), interface.get("stream")
    if strides is not None:
        if len(strides) != len(shape):
            raise refusal(f"the array has strides {strides} for shape {shape}; check its library")
        require_row_major(shape, strides, dtype.itemsize)
    if interface.get("mask") is not None or producer == 0:
        raise refusal("the array has a mask, or names stream 0; pass a plain one")
    ptr, readonly = interface["data"]
    return Layout(ptr or 0, dtype, shape, bool(readonly)), producer
