"""cupool under CuPy. The allocator itself is a built-in, in native/cupy.c."""

import functools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy

from ._device import Announcement, Device
from ._errors import OutOfMemoryError
from ._ffi.builtin import builtin
from ._frameworks import Routes
from ._interop.streams import PER_THREAD_STREAM
from ._pool import Pool
from ._stream import Stream, stream_for

__all__ = ["install"]

# Py_TPFLAGS_BASETYPE, which an older CuPy's MemoryPointer lacks.
_ALLOWS_SUBCLASSES = 1 << 10

# The announcement of each capture that is under way, by its stream and, if need be, its thread.
_announcements: dict[tuple[int, int], Announcement] = {}


class _Lane(NamedTuple):
    """How to allocate on one of CuPy's streams, on one GPU."""

    pool: Pool
    stream: Stream
    # Whether CuPy owns the CUstream, which then lives as long as CuPy's object. A block keeps that
    # object alive, so its free can safely pass the stream to cupool. Only then does cupool see that
    # the stream is capturing, and hold the block for the graph.
    stream_is_cupys: bool
    pointer_type: type
    watcher: "weakref.ref[Any]"  # removes the lane when CuPy's stream object dies


class _Lanes(dict[int, _Lane]):
    """Each lane lasts as long as CuPy's stream object, and does not keep that alive."""


class _Hooks(NamedTuple):
    """What the allocator calls, in the order of the enum in native/cupy.c."""

    get_device: Callable[[], int]
    get_stream: Callable[[], Any]
    memory_type: type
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


@functools.cache
def _non_peers(ordinal: int) -> frozenset[int]:
    runtime = cupy.cuda.runtime
    others = set(range(runtime.getDeviceCount())) - {ordinal}
    return frozenset(each for each in others if not runtime.deviceCanAccessPeer(ordinal, each))


def _peer_copying_pointer_type() -> type | None:
    """A MemoryPointer that copies from a GPU that is no peer, or None if CuPy allows no subclass.

    CuPy makes every copy between GPUs with cudaMemcpy, through the target's pointer. Between GPUs
    that are not peers, only cudaMemcpyPeer can copy a pool's memory.
    """
    cuda = cupy.cuda
    if not cuda.MemoryPointer.__flags__ & _ALLOWS_SUBCLASSES:
        return None

    class MemoryPointer(cuda.MemoryPointer):  # type: ignore[misc, name-defined]
        __slots__ = ()

        def __add__(self, offset: int) -> "MemoryPointer":
            return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

        __radd__ = __add__

        def copy_from_device(self, src: Any, size: int) -> None:
            if size and src.device_id in _non_peers(self.device_id):
                cuda.runtime.memcpyPeer(self.ptr, self.device_id, src.ptr, src.device_id, size)
            else:
                super().copy_from_device(src, size)

        def copy_from_device_async(self, src: Any, size: int, stream: Any = None) -> None:
            if size and src.device_id in _non_peers(self.device_id):
                on = cuda.get_current_stream() if stream is None else stream
                cuda.runtime.memcpyPeerAsync(
                    self.ptr, self.device_id, src.ptr, src.device_id, size, on.ptr
                )
            else:
                super().copy_from_device_async(src, size, stream)

    return MemoryPointer


@functools.cache
def _announce_captures(kind: Any) -> None:
    """Makes a class of CuPy's streams announce its captures. CuPy tells no allocator of them."""
    begin, end = kind.begin_capture, kind.end_capture

    def key_of(stream: Any) -> tuple[int, int]:
        return stream.ptr, threading.get_ident() if stream.ptr == PER_THREAD_STREAM else 0

    @functools.wraps(begin)
    def begin_capture(stream: Any, *args: Any, **kwargs: Any) -> Any:
        announcement = Device(cupy.cuda.runtime.getDevice()).announce_capture()
        try:
            result = begin(stream, *args, **kwargs)
        except BaseException:
            announcement.close()
            raise
        _announcements[key_of(stream)] = announcement
        return result

    @functools.wraps(end)
    def end_capture(stream: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(stream, *args, **kwargs)
        finally:
            if announcement := _announcements.pop(key_of(stream), None):
                announcement.close()

    kind.begin_capture, kind.end_capture = begin_capture, end_capture


def install(*pools: Pool) -> None:
    """Makes cupool CuPy's allocator, until the next cupy.cuda.set_allocator.

    Each GPU gets the given pool that is on it, or else its default pool, which is expandable
    unless it exists already.
    """
    peer_copying = _peer_copying_pointer_type()
    routes, lanes, cuda = Routes(pools, needs_peers=not peer_copying), _Lanes(), cupy.cuda
    lanes_if_in_use = weakref.ref(lanes)

    def open_lane(key: int, ordinal: int, theirs: Any) -> _Lane:
        pool = routes[ordinal]
        # Stream.from_external gives a Stream that holds another library's object here.
        foreign = getattr(theirs, "_foreign_stream_ref", None)
        is_cupys = type(theirs) is cuda.Stream and foreign is None
        watcher = weakref.ref(theirs, lambda _: (lanes_if_in_use() or _Lanes()).pop(key, None))
        # CuPy's own type is faster, so it serves wherever it can.
        pointer_type = peer_copying if peer_copying and _non_peers(ordinal) else cuda.MemoryPointer
        stream = stream_for(theirs.ptr, pool)
        lane = _Lane(pool, stream, is_cupys and theirs.ptr != 0, pointer_type, watcher)
        return lanes.setdefault(key, lane)

    hooks = _Hooks(
        cuda.runtime.getDevice,
        cuda.get_current_stream,
        cuda.UnownedMemory,
        lanes,
        open_lane,
        _raise_as_cupys,
    )
    for kind in (cuda.Stream, cuda.ExternalStream):
        _announce_captures(kind)
    cuda.set_allocator(types.MethodType(allocate, hooks))
