"""Pools and buffers that cross to another process, by hand or through multiprocessing."""

import ctypes
import os
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any, TypeVar

from . import raw
from ._blocks import block_info
from ._buffer import Buffer
from ._channels import current_channel
from ._device import Device, device_count
from ._errors import Error, check, integer, refusal
from ._ffi.handle import Handle, require
from ._interop.operands import Memory, keeps_no_view, sized_operand
from ._interop.streams import AnyStream
from ._pool import Pool
from ._stream import Stream

Opened = TypeVar("Opened")


def send_buffer(buffer: Buffer, channel: int | None = None) -> bytes:
    """Waits for the buffer's stream, and returns a descriptor for one receiver.

    The memory lasts until the receiver has finished with it, so the buffer may be closed at once.
    channel is the fileno() of the pipe or socket that will carry the descriptor. If its other end
    closes first, as when the receiver dies, the descriptor is withdrawn. A socket's shutdown counts
    as such a close.
    """
    require(buffer, Buffer, "buffer")
    # The send waits for the block's stream, which a wrapped or imported buffer's may differ from.
    buffer._wait()
    descriptor = ctypes.create_string_buffer(raw.CUPOOL_DESCRIPTOR_BYTES)
    if channel is None:
        status = raw.cupool_buffer_send(buffer._handle, 0, descriptor, len(descriptor))
    else:
        file = integer(channel, "channel")
        status = raw.cupool_buffer_send_tied(buffer._handle, 0, file, descriptor, len(descriptor))
    check(status, buffer)
    return descriptor.raw


@keeps_no_view
def receive_buffer(descriptor: Memory, stream: Stream) -> Buffer:
    """Opens a sent buffer, as bytes, on a stream of the same GPU."""
    require(stream, Stream, "stream")
    data, handle = _read(descriptor), Handle()
    check(raw.cupool_buffer_receive(data, len(data), stream._handle, handle), stream)
    ptr, nbytes = ctypes.c_uint64(), ctypes.c_uint64()
    check(raw.cupool_buffer_get_range(handle, ptr, nbytes))
    return Buffer(handle, nbytes.value, stream, "device")


def export_pool(pool: Pool) -> tuple[bytes, int]:
    """A shareable pool's descriptor, and a file descriptor that the caller passes on and closes."""
    require(pool, Pool, "pool")
    descriptor, file = ctypes.create_string_buffer(raw.CUPOOL_DESCRIPTOR_BYTES), ctypes.c_uint64()
    check(raw.cupool_pool_export(pool._handle, descriptor, len(descriptor), file), pool)
    return descriptor.raw, file.value


def _read(descriptor: Memory) -> bytes:
    checked = sized_operand(descriptor, "descriptor")
    return bytes(descriptor if isinstance(descriptor, Buffer) else checked.holder)


@keeps_no_view
def import_pool(device: Device, descriptor: Memory, file: int) -> Pool:
    """Opens another process's pool on the same GPU. The file descriptor stays the caller's."""
    data = _read(descriptor)
    return Pool._from_call(raw.cupool_pool_import, device, data, len(data), integer(file, "file"))


def export_block(ptr: int) -> bytes:
    """The descriptor of the block that starts at an address, whose pool has been exported."""
    descriptor = ctypes.create_string_buffer(raw.CUPOOL_DESCRIPTOR_BYTES)
    check(raw.cupool_pointer_export(integer(ptr, "ptr"), descriptor, len(descriptor)))
    return descriptor.raw


@keeps_no_view
def import_buffer(pool: Pool, descriptor: Memory, stream: AnyStream = None) -> Buffer:
    """Opens an exported block of an imported pool."""
    data, handle = _read(descriptor), Handle()
    on = pool._on(stream)
    check(raw.cupool_buffer_import(pool._handle, data, len(data), on._handle, handle), pool, on)
    buffer = Buffer(handle, 0, on, pool.kind)
    buffer._nbytes = block_info(buffer.ptr).nbytes
    return buffer


class _Export:
    """A pool's descriptor and file descriptor, ready to be pickled.

    A process that is being spawned inherits the file descriptor after the pickling, so it stays
    open as long as this object, which the pool keeps.
    """

    def __init__(self, pool: Pool) -> None:
        self.ordinal = pool.device.ordinal
        self.descriptor, self.file = export_pool(pool)
        weakref.finalize(self, os.close, self.file)

    def __reduce__(self) -> Any:
        return _rebuild_pool, (self.ordinal, self.descriptor, reduction.DupFd(self.file))


def _on_its_gpu(ordinal: int, open_on: Callable[[Device], Opened]) -> Opened:
    """Tries the sender's ordinal first. CUDA_VISIBLE_DEVICES may number the GPUs differently."""
    for each in sorted(range(device_count()), key=lambda each: each != ordinal):
        try:
            return open_on(Device(each))
        except Error as error:
            if error.status != raw.CUPOOL_ERROR_WRONG_DEVICE:
                raise
    raise refusal("the sender's GPU is not visible to this process; check CUDA_VISIBLE_DEVICES")


def _rebuild_pool(ordinal: int, descriptor: bytes, sent: Any) -> Pool:
    file = sent.detach()
    try:
        return _on_its_gpu(ordinal, lambda device: import_pool(device, descriptor, file))
    finally:
        os.close(file)


def _same(pool: Pool) -> Pool:
    return pool


def _reduce_pool(pool: Pool) -> Any:
    pool._state.export = pool._state.export or _Export(pool)
    return _same, (pool._state.export,)


def _rebuild_buffer(ordinal: int, descriptor: bytes, dtype: str, shape: tuple[int, ...]) -> Buffer:
    with _on_its_gpu(ordinal, lambda device: receive_buffer(descriptor, device.stream)) as buffer:
        return buffer.cast(dtype, shape)


def _reduce_buffer(buffer: Buffer) -> Any:
    descriptor = send_buffer(buffer, current_channel())
    return _rebuild_buffer, (buffer.device.ordinal, descriptor, buffer.dtype, buffer.shape)


reduction.register(Pool, _reduce_pool)
reduction.register(Buffer, _reduce_buffer)
