"""Exporting a buffer to the array libraries, with no copy. Each export has its own handle."""

import ctypes
from typing import TYPE_CHECKING, Any

from ._errors import refusal
from ._native import Tensor, native
from ._stream import stream_for

if TYPE_CHECKING:
    from ._buffer import Buffer

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED, DLPACK_MANAGED = 1, 2, 3, 13
DLPACK_READ_ONLY, DLPACK_COPIED = 1, 2
LEGACY_STREAM, PER_THREAD_STREAM, NO_STREAM = 1, 2, -1


def wait(buffer: "Buffer") -> None:
    """Unlike a synchronize, an empty copy does no slow frees, which wait for every stream."""
    buffer.stream.copy(0, 0, 0)


def _hold(buffer: "Buffer") -> object:
    """Keeps the memory. A Handle would not do: in a cycle it may go before its user's __del__."""
    return native().export(buffer._share(), Tensor(), True, 0)


def host_view(buffer: "Buffer") -> memoryview:
    if buffer.kind == "device":
        raise BufferError("the CPU cannot touch a device buffer; use copy_to or tobytes")
    holder = _hold(buffer)
    wait(buffer)
    kind = ctypes.c_ubyte * buffer.nbytes
    array: Any = kind.from_address(buffer.ptr) if buffer.nbytes else kind()
    array.holder = holder
    view = memoryview(array).cast("B")
    return view.toreadonly() if buffer.readonly else view


def typed_view(buffer: "Buffer") -> memoryview:
    view: Any = host_view(buffer)
    code = {"int": "bh.i...q", "uint": "BH.I...Q", "float": ".e.f...d", "bool": "?"}.get(
        buffer.dtype.rstrip("0123456789")
    )
    if code and buffer.nbytes:
        view = view.cast(code[buffer._dtype.itemsize - 1], buffer.shape)
    elif buffer.dtype != "uint8" or len(buffer.shape) != 1:
        raise BufferError(f"a memoryview cannot describe {buffer!r}; use its view method")
    typed: memoryview = view
    return typed


def _layout(buffer: "Buffer") -> dict[str, Any]:
    if not buffer._dtype.typestr:
        raise TypeError(f"the array interfaces have no {buffer.dtype}; use DLPack")
    return {"version": 3, "shape": buffer.shape, "typestr": buffer._dtype.typestr, "strides": None}


def array_interface(buffer: "Buffer") -> dict[str, Any]:
    if buffer.kind == "device":
        raise AttributeError("a device buffer has no __array_interface__")
    return {**_layout(buffer), "data": host_view(buffer)}


def cuda_array_interface(buffer: "Buffer") -> dict[str, Any]:
    if buffer.kind == "host":
        raise AttributeError("a buffer of pageable memory has no __cuda_array_interface__")
    if not buffer._dtype.typestr:
        raise AttributeError(f"__cuda_array_interface__ has no {buffer.dtype}; use DLPack")
    layout, stream = _layout(buffer), buffer.stream
    # A consumer holds only the object, so the memory and the stream now last as long as that does.
    buffer._exported = _hold(buffer), stream._share()
    address = buffer.ptr if buffer.nbytes else 0
    return {**layout, "data": (address, buffer.readonly), "stream": stream.native}


def dlpack_device(buffer: "Buffer") -> tuple[int, int]:
    """Few consumers know DLPack's own codes for pinned and managed memory."""
    ordinal = buffer.device.ordinal
    return (DLPACK_CUDA, ordinal) if buffer.kind in ("device", "managed") else (DLPACK_CPU, 0)


def _order(buffer: "Buffer", stream: int | None) -> None:
    if stream == 0:
        raise refusal("stream 0 is ambiguous in DLPack; pass 1 for the legacy stream, or None")
    if stream == NO_STREAM:
        return
    # The per-thread stream and the legacy one wait for each other.
    consumer = stream_for(LEGACY_STREAM if stream in (None, PER_THREAD_STREAM) else stream, buffer)
    if consumer.native != buffer.stream.native or stream == PER_THREAD_STREAM:
        consumer.wait_stream(buffer.stream)
        buffer.mark_used(consumer)


def _copied(buffer: "Buffer", to_cpu: bool) -> "Buffer":
    from ._device import Device

    device = Device("host") if to_cpu else buffer.device
    copy = device.pool.empty(buffer.shape, buffer.dtype, None if to_cpu else buffer.stream)
    buffer.copy_to(copy)
    return copy


def dlpack(
    buffer: "Buffer",
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    own = dlpack_device(buffer)
    place = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    to_cpu = place == (DLPACK_CPU, 0)
    must_copy = to_cpu and buffer.kind == "device"
    if not (place == own or to_cpu) or (must_copy and copy is False):
        raise BufferError(f"the buffer is on DLPack device {own}, not {place}; copy it there")
    flags = 0
    if copy or must_copy:
        buffer, flags = _copied(buffer, to_cpu), DLPACK_COPIED
    versioned = max_version is not None and max_version[0] >= 1
    if buffer.readonly and not versioned:
        raise BufferError("legacy DLPack cannot say that the buffer is read-only; pass max_version")

    handle = buffer._share()
    if to_cpu:
        wait(buffer)
    else:
        _order(buffer, stream)
    dtype, shape = buffer._dtype, (ctypes.c_int64 * len(buffer.shape))(*buffer.shape)
    tensor = Tensor(buffer.ptr, *place, len(shape), dtype.dlpack_code, 8 * dtype.itemsize, 1, shape)
    flags |= DLPACK_READ_ONLY if buffer.readonly else 0
    return native().export(handle, tensor, versioned, flags)
