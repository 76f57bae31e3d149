"""Reads and makes DLPack capsules."""

import ctypes
from typing import Any

from .._errors import refusal
from .._ffi.handle import Handle
from .._ffi.native import Tensor, native
from . import dtypes
from .layout import Layout, require_row_major

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
KINDS = {CPU: "host", CUDA: "device", PINNED: "pinned", MANAGED: "managed"}

# A consumer passes this as its stream when it orders its work itself.
NO_STREAM = -1

_READ_ONLY, _COPIED = 1, 2
_MAX_DIMENSIONS = 64
_NO_CAPSULE = "the array gave no unused DLPack capsule of version 1 or earlier; check its library"


def make_capsule(
    buffer: Handle, layout: Layout, device: tuple[int, int], *, versioned: bool, copied: bool
) -> Any:
    """Returns a capsule that takes over the buffer's handle, and so keeps its memory alive."""
    dtype, shape = layout.dtype, (ctypes.c_int64 * len(layout.shape))(*layout.shape)
    bits = 8 * dtype.itemsize
    tensor = Tensor(layout.ptr, *device, len(shape), dtype.dlpack_code, bits, 1, shape)
    flags = (_READ_ONLY if layout.readonly else 0) | (_COPIED if copied else 0)
    return native().export(buffer, tensor, versioned, flags)


def keep_alive(buffer: Handle) -> object:
    """Returns an object that takes over the buffer's handle, and releases it when it is freed.

    A Handle would be released too early. In a reference cycle, the collector may run its __del__
    before that of an object that still reads the memory. A capsule is destroyed after them all.
    """
    return native().export(buffer, Tensor(), True, 0)


def ask_for_capsule(array: Any, **order: int) -> object:
    """Asks for a capsule of version 1, or from an older producer for whatever it makes."""
    try:
        return array.__dlpack__(max_version=(1, 0), **order)
    except TypeError:
        return array.__dlpack__(**order)


def _check_device(tensor: Tensor, device_type: int, ordinal: int) -> None:
    """Refuses a capsule that contradicts its array's __dlpack_device__.

    Some libraries call pinned memory the CPU's, or managed memory the GPU's, in only one of the two
    places. That is accepted.
    """
    kinds = {KINDS[device_type], KINDS.get(tensor.device_type)}
    if (
        None in kinds
        or ("device" in kinds and not kinds <= {"device", "managed"})
        or (kinds == {"device"} and tensor.device_id != ordinal)
    ):
        raise refusal(
            f"the array says that it is on DLPack device ({int(device_type)}, {ordinal}), and its "
            f"capsule says ({tensor.device_type}, {tensor.device_id}); check its library"
        )


def read_capsule(capsule: object, device_type: int, ordinal: int) -> Layout:
    """Describes a capsule's array, which should be on the given device, and consumes nothing."""
    flags = ctypes.c_uint64()
    found = native().peek(capsule, flags)
    if not found or not 0 <= found[0].dimensions <= _MAX_DIMENSIONS:
        raise refusal(_NO_CAPSULE)
    tensor = found[0]
    _check_device(tensor, device_type, ordinal)
    count = tensor.dimensions
    if count and not tensor.shape:
        raise refusal("the array's capsule has no shape; check its library")
    shape = dtypes.checked_shape(tensor.shape[:count])
    if tensor.strides:
        require_row_major(shape, tensor.strides[:count], 1)
    if not tensor.data and 0 not in shape:
        raise refusal("the array's capsule has elements and no address; check its library")
    wanted = (tensor.type_code, tensor.type_bits, tensor.type_lanes)
    for dtype in dtypes.ALL.values():
        if (dtype.dlpack_code, 8 * dtype.itemsize, 1) == wanted:
            ptr = (tensor.data or 0) + tensor.byte_offset
            return Layout(ptr, dtype, shape, bool(flags.value & _READ_ONLY))
    raise refusal(f"the array's DLPack type is {wanted}, which is unknown; view it as bytes")


def consume(capsule: object) -> object:
    """Marks a capsule as used, and returns an object that runs its deleter when it is freed."""
    if (owner := native().consume(capsule)) is None:
        raise refusal(_NO_CAPSULE)
    return owner
