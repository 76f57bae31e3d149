"""cupool under CuPy."""

from typing import Any

import cupy

from ._errors import OutOfMemoryError
from ._frameworks import Routes
from ._pool import Pool

__all__ = ["install"]


def install(*pools: Pool) -> None:
    """Makes cupool CuPy's allocator, until the next cupy.cuda.set_allocator.

    Each GPU gets the given pool that is on it, or else its default pool.
    """
    routes = Routes(pools)

    def allocate(nbytes: int) -> Any:
        ordinal = cupy.cuda.runtime.getDevice()
        pool, stream = routes[ordinal], cupy.cuda.get_current_stream()
        try:
            buffer = pool.buffer(nbytes, stream if stream.ptr else None)
        except OutOfMemoryError as error:
            limit = pool.settings.limit or 0
            raise cupy.cuda.memory.OutOfMemoryError(
                nbytes, pool.stats().live_bytes, limit
            ) from error
        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(buffer.ptr, nbytes, buffer, ordinal), 0
        )

    cupy.cuda.set_allocator(allocate)
