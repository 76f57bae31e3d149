"""cupool under Numba."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from numba import cuda

from . import raw
from ._buffer import Buffer
from ._device import Device
from ._errors import Error
from ._frameworks import Routes
from ._pool import Pool
from ._stream import Stream

__all__ = ["install"]


class _Allocator:
    """Gives Numba blocks that behave as those of cuMemAlloc do, since it names no stream.

    A new block must be usable on any stream at once, so it comes from a stream that does nothing
    else. A dropped one may still be in use on any stream, so it is marked as exported.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._home = Stream(pool.device, non_blocking=True)
        self._live: dict[int, Buffer] = {}

    def allocate(self, nbytes: int) -> Buffer:
        buffer = self._pool.buffer(nbytes, self._home)
        buffer.mark_exported()
        buffer._wait()
        self._live[id(buffer)] = buffer
        return buffer

    def free(self, buffer: Buffer) -> None:
        buffer.close()
        self._live.pop(id(buffer), None)

    def free_all(self) -> None:
        for buffer in tuple(self._live.values()):
            self.free(buffer)
        self._pool.trim()


def install(*pools: Pool) -> None:
    """Makes cupool Numba's allocator of device memory. Call it before Numba first uses CUDA.

    Each GPU gets the given pool that is on it, or else its default pool, which is expandable
    unless it exists already.
    """
    if any(gpu.primary_context is not None for gpu in cuda.list_devices()):
        message = "Numba has its allocator already; install before it first uses CUDA"
        raise Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)
    routes = Routes(pools)

    class Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
        interface_version = 1

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.allocator: _Allocator | None = None

        def initialize(self) -> None:
            """Pools are opened on first use."""

        def open_allocator(self) -> _Allocator:
            if self.allocator is None:
                self.allocator = _Allocator(routes[int(self.context.device.id)])
            return self.allocator

        def allocate(self, size: int) -> Buffer:
            try:
                return self.open_allocator().allocate(size)
            except Error as error:
                # numba.cuda.close resets the context.
                if error.status != raw.CUPOOL_ERROR_DEVICE_LOST:
                    raise
            routes.renew(int(self.context.device.id))
            self.allocator = None
            return self.open_allocator().allocate(size)

        def memalloc(self, size: int) -> Any:
            buffer = self.allocate(size)
            context, pointer = weakref.proxy(self.context), ctypes.c_void_p(buffer.ptr)
            drop = functools.partial(self.open_allocator().free, buffer)
            return cuda.MemoryPointer(context, pointer, size, finalizer=drop)

        def reset(self) -> None:
            """Numba calls this before it resets the context, and expects everything to be freed."""
            super().reset()
            if self.allocator is not None:
                self.allocator.free_all()

        @contextlib.contextmanager
        def defer_cleanup(self) -> Iterator[None]:
            """A program that captures a graph under Numba does so in this block."""
            with Device(int(self.context.device.id)).announce_capture(), super().defer_cleanup():
                yield

        def get_memory_info(self) -> Any:
            return cuda.MemoryInfo(*Device(int(self.context.device.id)).memory())

        def get_ipc_handle(self, memory: Any) -> Any:
            message = "pool memory has no legacy IPC handle; share a cupool.Buffer instead"
            raise Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)

    cuda.set_memory_manager(Manager)
