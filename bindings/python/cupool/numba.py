"""cupool under Numba."""

import ctypes
import weakref
from typing import Any

from numba import cuda

from . import raw
from ._buffer import Buffer
from ._device import Device
from ._errors import Error
from ._frameworks import Routes
from ._pool import Pool

__all__ = ["install"]


def _allocate(routes: Routes, ordinal: int, nbytes: int) -> Buffer:
    try:
        buffer = routes[ordinal].buffer(nbytes)
    except Error as error:
        # numba.cuda.close resets the context.
        if error.status != raw.CUPOOL_ERROR_DEVICE_LOST:
            raise
        routes.renew(ordinal)
        buffer = routes[ordinal].buffer(nbytes)
    # Numba never says which stream uses a block, so the block's last user may still be running on
    # any of them. The streams that Numba creates all synchronize with the legacy stream. Recording
    # an event there therefore puts their later work after all their earlier work.
    buffer.stream.wait_stream(buffer.stream)
    return buffer


def install(*pools: Pool) -> None:
    """Makes cupool Numba's allocator of device memory. Call it before Numba first uses CUDA.

    Each GPU gets the given pool that is on it, or else its default pool.
    """
    if any(gpu.primary_context is not None for gpu in cuda.list_devices()):
        message = "Numba has its allocator already; install before it first uses CUDA"
        raise Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)
    routes = Routes(pools)

    class Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
        interface_version = 1

        def initialize(self) -> None:
            """Pools are opened on first use."""

        def memalloc(self, size: int) -> Any:
            buffer = _allocate(routes, int(self.context.device.id), size)
            context, pointer = weakref.proxy(self.context), ctypes.c_void_p(buffer.ptr)
            return cuda.MemoryPointer(context, pointer, size, finalizer=buffer.close)

        def get_memory_info(self) -> Any:
            return cuda.MemoryInfo(*Device(int(self.context.device.id)).memory())

        def get_ipc_handle(self, memory: Any) -> Any:
            message = "pool memory has no legacy IPC handle; share a cupool.Buffer instead"
            raise Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)

    cuda.set_memory_manager(Manager)
