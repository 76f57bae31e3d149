"""cupool under CuPy. The allocator itself is a built-in, in native/cupy.c."""

import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy

from ._errors import OutOfMemoryError
from ._ffi.builtin import builtin
from ._frameworks import Routes
from ._pool import Pool
from ._stream import Stream, stream_for

__all__ = ["install"]


class _Lane(NamedTuple):
    """How to allocate on one of CuPy's streams, on one GPU."""

    pool: Pool
    stream: Stream
    # CuPy destroys the native stream only with its object. A block that keeps that object alive can
    # name the stream in its free, so a stream that is dropped leaves no memory behind.
    stream_is_cupys: bool
    watcher: "weakref.ref[Any]"


class _Lanes(dict[int, _Lane]):
    """Each lane lasts as long as CuPy's stream object, and does not keep that alive."""


class _Hooks(NamedTuple):
    """What the allocator calls, in the order of the enum in native/cupy.c."""

    get_device: Callable[[], int]
    get_stream: Callable[[], Any]
    memory_type: type
    pointer_type: type
    lanes: _Lanes
    open_lane: Callable[[int, int, Any], _Lane]
    raise_as_cupys: Callable[[object, Pool, int], None]


@builtin
def allocate(hooks: _Hooks, nbytes: int) -> Any:
    """Returns a cupy.cuda.MemoryPointer to a new block, on CuPy's current GPU and stream."""


def _raise_as_cupys(error: object, pool: Pool, nbytes: int) -> None:
    if isinstance(error, OutOfMemoryError):
        live, limit = pool.stats().live_bytes, pool.settings.limit or 0
        raise cupy.cuda.memory.OutOfMemoryError(nbytes, live, limit) from error


def install(*pools: Pool) -> None:
    """Makes cupool CuPy's allocator, until the next cupy.cuda.set_allocator.

    Each GPU gets the given pool that is on it, or else its default pool.
    """
    routes, lanes, cuda = Routes(pools), _Lanes(), cupy.cuda
    lanes_if_in_use = weakref.ref(lanes)

    def open_lane(key: int, ordinal: int, theirs: Any) -> _Lane:
        pool = routes[ordinal]
        # Stream.from_external gives a Stream that holds another library's object here.
        foreign = getattr(theirs, "_foreign_stream_ref", None)
        is_cupys = type(theirs) is cuda.Stream and foreign is None
        watcher = weakref.ref(theirs, lambda _: (lanes_if_in_use() or _Lanes()).pop(key, None))
        lane = _Lane(pool, stream_for(theirs.ptr, pool), is_cupys and theirs.ptr != 0, watcher)
        return lanes.setdefault(key, lane)

    hooks = _Hooks(
        cuda.runtime.getDevice,
        cuda.get_current_stream,
        cuda.UnownedMemory,
        cuda.MemoryPointer,
        lanes,
        open_lane,
        _raise_as_cupys,
    )
    cuda.set_allocator(types.MethodType(allocate, hooks))
