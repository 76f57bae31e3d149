"""Pools and buffers that cross to another process, by hand or through multiprocessing."""

import ctypes
import os
import weakref
from multiprocessing import reduction
from typing import Any

from . import raw
from ._blocks import block_info
from ._buffer import Buffer
from ._device import Device, device_count
from ._errors import Error, check, integer, refusal
from ._ffi.handle import Handle, require
from ._interop.operands import Memory, keeps_no_view, sized_operand
from ._interop.streams import AnyStream
from ._pool import Pool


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

    Each pool has one, so a pickle of many buffers sends the file descriptor only once. A process
    that is being spawned inherits it after the pickling, so it stays open as long as this object.
    """

    def __init__(self, pool: Pool) -> None:
        self.ordinal = pool.device.ordinal
        self.descriptor, self.file = export_pool(pool)
        weakref.finalize(self, os.close, self.file)

    def __reduce__(self) -> Any:
        return _rebuild_pool, (self.ordinal, self.descriptor, reduction.DupFd(self.file))


# A buffer may be sent when no Pool object is left to hold its pool's _Export. Holding the latest
# one here keeps its file descriptor open until the receiver has been spawned.
_last_sent: list[object] = [None]


def _export_of(pool: Pool) -> object:
    _last_sent[0] = pool._state.export = pool._state.export or _Export(pool)
    return pool._state.export


def _rebuild_pool(ordinal: int, descriptor: bytes, sent: Any) -> Pool:
    file = sent.detach()
    try:
        # CUDA_VISIBLE_DEVICES may number the GPUs differently here.
        for each in sorted(range(device_count()), key=lambda each: each != ordinal):
            try:
                return import_pool(Device(each), descriptor, file)
            except Error as error:
                if error.status != raw.CUPOOL_ERROR_WRONG_DEVICE:
                    raise
    finally:
        os.close(file)
    raise refusal("the pool's GPU is not visible to this process; check CUDA_VISIBLE_DEVICES")


def _same(pool: Pool) -> Pool:
    return pool


def _rebuild_buffer(
    pool: Pool, descriptor: bytes, part: slice, dtype: str, shape: tuple[int, ...]
) -> Buffer:
    with import_buffer(pool, descriptor) as whole, whole[part] as piece:
        return piece.cast(dtype, shape)


def _reduce_buffer(buffer: Buffer) -> Any:
    ptr = buffer.ptr
    pool = Pool.of(ptr) if ptr else None
    if pool is None:
        raise refusal("the buffer is in no pool's block; allocate it from a shareable pool")
    export, start = _export_of(pool), block_info(ptr).ptr
    buffer._wait()
    part = slice(ptr - start, ptr - start + buffer.nbytes)
    return _rebuild_buffer, (export, export_block(start), part, buffer.dtype, buffer.shape)


reduction.register(Pool, lambda pool: (_same, (_export_of(pool),)))
reduction.register(Buffer, _reduce_buffer)
