"""cupool under Numba."""

import atexit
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
from ._ffi.pressure import finish_deferred_frees, with_deferred_frees
from ._frameworks import Routes
from ._pool import Pool
from ._stream import Stream, stream_for

__all__ = ["install"]


class _Allocator:
    """Gives Numba blocks that behave as those of cuMemAlloc do, since it names no stream.

    A new block must be usable on any stream at once, so it comes from a stream that does nothing
    else. A dropped one may still be in use on any stream, so its free follows the whole context.
    Arranging that would spoil a graph capture, which a finalizer must never do. So a finalizer only
    lists the block, and the next allocation, shortage or trim frees it.
    """

    def __init__(self, pool: Pool, deferrals: list[None]) -> None:
        device = pool.device
        self._pool = pool
        self._home = Stream(device, non_blocking=True)
        self._follower = Stream(device, non_blocking=True)
        self._borrowed = stream_for(cuda.stream(), pool)
        self.dropped: list[Buffer] = []
        self._deferrals = deferrals
        with_deferred_frees.add(self)
        # Otherwise the last arrays to be dropped would be listed as leaks.
        atexit.register(finish_deferred_frees)

    def allocate(self, nbytes: int) -> Buffer:
        self.finish_frees()
        buffer = self._pool.buffer(nbytes, self._home)
        buffer._wait()
        return buffer

    def finish_frees(self) -> None:
        buffers = []
        with contextlib.suppress(IndexError):
            while not self._deferrals:
                buffers.append(self.dropped.pop())
        try:
            if buffers:
                self._follow_the_context()
            while buffers:
                buffers[-1].close(self._follower)
                buffers.pop()
        except Error as error:
            # Nothing runs in a lost context. After any other failure a later call tries again.
            if error.status == raw.CUPOOL_ERROR_DEVICE_LOST:
                buffers.clear()
        finally:
            self.dropped.extend(buffers)

    def _follow_the_context(self) -> None:
        """cupool follows a borrowed stream by following its whole context. The host goes on."""
        with Buffer.wrap(0, 0, self._borrowed, owned=False) as marker:
            marker.mark_used(self._follower)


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

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.allocator: _Allocator | None = None
            self.deferrals: list[None] = []  # an item for each open block of cuda.defer_cleanup

        def initialize(self) -> None:
            """Pools are opened on first use."""

        def open_allocator(self) -> _Allocator:
            if self.allocator is None:
                self.allocator = _Allocator(routes[int(self.context.device.id)], self.deferrals)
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
            drop = functools.partial(self.open_allocator().dropped.append, buffer)
            return cuda.MemoryPointer(context, pointer, size, finalizer=drop)

        @contextlib.contextmanager
        def defer_cleanup(self) -> Iterator[None]:
            self.deferrals.append(None)
            try:
                with super().defer_cleanup():
                    yield
            finally:
                self.deferrals.pop()

        def get_memory_info(self) -> Any:
            return cuda.MemoryInfo(*Device(int(self.context.device.id)).memory())

        def get_ipc_handle(self, memory: Any) -> Any:
            message = "pool memory has no legacy IPC handle; share a cupool.Buffer instead"
            raise Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)

    cuda.set_memory_manager(Manager)
