"""Importing another library's array, with no copy. The buffer keeps the producer alive."""

import ctypes
from typing import Any

from . import _dtypes, raw
from ._blocks import home_of
from ._buffer import Buffer
from ._device import Device
from ._dtypes import DType
from ._errors import integer, refusal
from ._exchange import (
    DLPACK_CPU,
    DLPACK_CUDA,
    DLPACK_MANAGED,
    DLPACK_PINNED,
    DLPACK_READ_ONLY,
    PER_THREAD_STREAM,
)
from ._native import Tensor, native
from ._stream import AnyStream, Stream, stream_for

_KINDS = {
    DLPACK_CPU: "host",
    DLPACK_CUDA: "device",
    DLPACK_PINNED: "pinned",
    DLPACK_MANAGED: "managed",
}
_MOST_DIMENSIONS = 64
_NOT_CONTIGUOUS = "the array is not contiguous in row-major order; pass a contiguous copy"


def _borrow(
    ptr: int, dtype: DType, shape: tuple[int, ...], stream: Stream, kind: str, owner: object
) -> Buffer:
    nbytes = _dtypes.size_of(dtype, shape)
    buffer = Buffer._foreign(integer(ptr, "ptr"), nbytes, stream, raw.CUPOOL_BORROWED, owner)
    buffer._kind, buffer._dtype, buffer._shape = home_of(ptr)[0] or kind, dtype, shape
    buffer.mark_used(stream)
    return buffer


def _stream_on(device: Device, stream: AnyStream) -> Stream:
    return stream_for(0 if stream is None else stream, device)


def _check_device(tensor: Tensor, device_type: int, ordinal: int) -> None:
    """Libraries differ on what to call pinned and managed memory, so each may have two names."""
    kinds = {_KINDS[device_type], _KINDS.get(tensor.device_type)}
    if (
        None in kinds
        or ("device" in kinds and not kinds <= {"device", "managed"})
        or (kinds == {"device"} and tensor.device_id != ordinal)
    ):
        raise refusal(
            f"the array says that it is on DLPack device ({int(device_type)}, {ordinal}), and its "
            f"capsule says ({tensor.device_type}, {tensor.device_id}); check its library"
        )


def from_dlpack(array: Any, stream: AnyStream = None) -> Buffer:
    """Borrows an array's memory, usable in the order of a stream: by default its device's own."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"array must have __dlpack__, and a {type(array).__name__} does not")
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in _KINDS:
        raise refusal(f"the array is on DLPack device type {device_type}; pass a CPU or CUDA one")
    kind = _KINDS[device_type]
    on_gpu = kind in ("device", "managed")
    if on_gpu and ordinal < 0:
        raise refusal(f"the array is on GPU {ordinal}, which is none; check its library")
    on = stream if isinstance(stream, Stream) else None
    on = on or _stream_on(Device(ordinal if on_gpu else "host"), stream)
    if kind == "device" and on.device.ordinal != ordinal:
        raise refusal(f"the array is on GPU {ordinal}, and the stream is not; pass one that is")
    order = {"stream": on.native} if on_gpu else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **order)
    except TypeError:
        capsule = array.__dlpack__(**order)

    # The capsule stays unconsumed, so that letting go of it runs the producer's deleter.
    flags = ctypes.c_uint64()
    found = native().peek(capsule, flags)
    if not found or not 0 <= found[0].dimensions <= _MOST_DIMENSIONS:
        raise refusal("the array gave no DLPack capsule of version 1 or earlier; check its library")
    tensor = found[0]
    _check_device(tensor, device_type, ordinal)
    count = tensor.dimensions
    if count and not tensor.shape:
        raise refusal("the array's capsule has no shape; check its library")
    shape = _dtypes.checked_shape(tensor.shape[:count])
    if tensor.strides and not _dtypes.is_row_major(shape, tensor.strides[:count], 1):
        raise refusal(_NOT_CONTIGUOUS)
    if not tensor.data and 0 not in shape:
        raise refusal("the array's capsule has elements and no address; check its library")
    wanted = (tensor.type_code, tensor.type_bits, tensor.type_lanes)
    for dtype in _dtypes.ALL.values():
        if (dtype.dlpack_code, 8 * dtype.itemsize, 1) == wanted:
            ptr = (tensor.data or 0) + tensor.byte_offset
            if stream is None and not on_gpu and (home := home_of(ptr)[1]) is not None:
                on = _stream_on(Device(home), None)
            buffer = _borrow(ptr, dtype, shape, on, kind, capsule)
            buffer._readonly = bool(flags.value & DLPACK_READ_ONLY)
            return buffer
    raise refusal(f"the array's DLPack type is {wanted}, which is unknown; view it as bytes")


def from_cuda_array(
    array: Any, stream: AnyStream = None, *, device: Device | None = None
) -> Buffer:
    """Borrows what has __cuda_array_interface__, usable in the order of a stream.

    The interface does not name its GPU. That is the stream's, or else device, or else the one that
    cupool allocated the memory on, or else GPU 0.
    """
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        kind = type(array).__name__
        raise TypeError(f"array must have __cuda_array_interface__, and a {kind} does not")
    typestr = interface["typestr"]
    matches = [each for each in _dtypes.ALL.values() if each.typestr[1:] == typestr[1:]]
    if not typestr[1:] or not matches or (typestr[0] == ">" and matches[0].itemsize > 1):
        raise refusal(f"the array's typestr is {typestr!r}, which is unknown; view it as bytes")
    dtype, shape = matches[0], _dtypes.checked_shape(interface["shape"])
    strides, producer = interface.get("strides"), interface.get("stream")
    if strides is not None and len(strides) != len(shape):
        raise refusal(f"the array has strides {strides} for shape {shape}; check its library")
    if strides is not None and not _dtypes.is_row_major(shape, strides, dtype.itemsize):
        raise refusal(_NOT_CONTIGUOUS)
    if interface.get("mask") is not None or producer == 0:
        raise refusal("the array has a mask, or names stream 0; pass a plain one")

    ptr, readonly = interface["data"]
    on = stream if isinstance(stream, Stream) else None
    on = on or _stream_on(device or Device(home_of(ptr or 0)[1] or 0), stream)
    if producer is not None and producer != on.native:
        on.wait_stream(0 if producer == PER_THREAD_STREAM else producer)
    buffer = _borrow(ptr or 0, dtype, shape, on, "device", array)
    buffer._readonly = bool(readonly)
    return buffer
