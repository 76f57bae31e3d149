"""Streams and events, and the copies and fills that a stream runs."""

import ctypes
from collections.abc import Iterable

from . import raw
from ._device import Device, Location, handle_of, ordinal_of
from ._errors import check, integer, refusal
from ._ffi.builtin import builtin, provide
from ._ffi.handle import Closable, Handle, Resource, blank, ownership, require
from ._interop import dtypes
from ._interop.operands import Memory, common_size, keeps_no_view, operand
from ._interop.streams import AnyStream, native_of


def stream_for(stream: AnyStream, member: Closable) -> "Stream":
    """Borrows another library's stream on the device of one of our objects.

    The caller has not said how long the stream lives, so an earlier wrap's outlives_pool stands.
    """
    if isinstance(stream, Stream):
        return stream
    device = Handle()
    check(raw.cupool_get_device(member._handle, device), member)
    return Stream._wrap(device, stream, raw.CUPOOL_BORROWED, raw.CUPOOL_STREAM_KEEP_PROMISE)


def words(values: Iterable[int]) -> "ctypes.Array[ctypes.c_uint64]":
    listed = list(values)
    return (ctypes.c_uint64 * len(listed))(*listed)


def mark_flags(ordered: bool) -> int:
    return raw.CUPOOL_MARK_ORDERED if ordered else 0


def _copy_flags(wait: bool, ordered: bool) -> int:
    return (raw.CUPOOL_COPY_WAIT if wait else 0) | (raw.CUPOOL_COPY_ORDERED if ordered else 0)


class Stream(Resource):
    """A queue of work on a device. Unless it is non-blocking, it synchronizes with the default one.

    Its copies take addresses, Buffers and arrays in host memory. With wait=False they
    return at once, unless a side is host memory other than pinned memory that cupool owns or has
    registered.

    A copy or fill marks its blocks as mark_used does. With ordered=True the caller has ordered this
    stream after their allocation, so it does not wait for their own streams.
    """

    __slots__ = ("_borrowed",)
    _borrowed: object

    def __init__(self, device: Device, *, non_blocking: bool = False) -> None:
        self._handle = Handle()
        flags = raw.CUPOOL_STREAM_NON_BLOCKING if non_blocking else 0
        check(raw.cupool_stream_create(handle_of(device), flags, self._handle), device)

    @classmethod
    def wrap(
        cls, device: Device, stream: AnyStream, *, owned: bool, outlives_pool: bool = False
    ) -> "Stream":
        """Wraps a CUstream, or another library's stream, which it then keeps alive.

        outlives_pool promises that it outlives every pool and block that uses it, so that cupool
        may wait for it in place of the whole context. A later wrap without it withdraws the
        promise. Passing the stream itself to a call does not.
        """
        flags = raw.CUPOOL_STREAM_OUTLIVES_POOL if outlives_pool else 0
        return cls._wrap(handle_of(device), stream, ownership(owned), flags, device)

    @classmethod
    def _wrap(
        cls, device: Handle, stream: AnyStream, owned: int, flags: int, *used: object
    ) -> "Stream":
        made = blank(cls)
        made._borrowed = stream
        check(raw.cupool_stream_wrap(device, native_of(stream), owned, flags, made._handle), *used)
        return made

    @property
    def device(self) -> Device:
        return Device._of(self)

    @property
    def native(self) -> int:
        """The CUstream, valid while this object is open. 0 on the host."""
        return self._get_native(raw.cupool_stream_get_native)

    @property
    def id(self) -> int:
        """Its number in live_blocks and in traces, which is unique in the process."""
        number = ctypes.c_uint64()
        check(raw.cupool_stream_get_id(self._handle, number), self)
        return number.value

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.native

    def synchronize(self) -> None:
        """Waits for the stream's work, and finishes the frees that are queued on it."""
        check(raw.cupool_stream_synchronize(self._handle), self)

    def query(self) -> bool:
        """Whether all of its work has finished."""
        done = ctypes.c_uint32()
        check(raw.cupool_stream_query(self._handle, done), self)
        return bool(done)

    def flush(self) -> None:
        """Enqueues its queued frees, and gives its unused memory back to its pools."""
        check(raw.cupool_stream_flush(self._handle), self)

    def wait_event(self, event: "Event") -> None:
        """Makes its later work wait for an event. The host goes on."""
        require(event, Event, "event")
        check(raw.cupool_stream_wait_event(self._handle, event._handle), self, event)

    def wait_stream(self, other: AnyStream) -> None:
        """Makes its later work wait for another stream's work so far."""
        other = stream_for(other, self)
        with Event(other.device) as event:
            event.record(other)
            self.wait_event(event)

    @builtin
    def copy(
        self,
        destination: Memory,
        source: Memory,
        nbytes: int | None = None,
        *,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Copies nbytes, or else all of the source, in whichever direction that is."""

    @keeps_no_view
    def copy_2d(
        self,
        destination: Memory,
        destination_pitch: int,
        source: Memory,
        source_pitch: int,
        width: int,
        rows: int,
        *,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Copies rows of width bytes, whose starts lie a pitch of bytes apart."""
        to, of = operand(destination, "destination", True), operand(source, "source")
        to_pitch = integer(destination_pitch, "destination_pitch")
        of_pitch = integer(source_pitch, "source_pitch")
        width, rows = integer(width, "width"), integer(rows, "rows")
        if width and rows:
            to.require((rows - 1) * to_pitch + width, as_source=False)
            of.require((rows - 1) * of_pitch + width, as_source=True)
        flags = _copy_flags(wait, ordered)
        status = raw.cupool_copy_2d(
            to.address, to_pitch, of.address, of_pitch, width, rows, self._handle, flags
        )
        check(status, self)

    @keeps_no_view
    def copy_batch(
        self,
        copies: Iterable[tuple[Memory, Memory] | tuple[Memory, Memory, int]],
        *,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Makes copies in order, each given as copy's arguments. All are checked first."""
        targets, sources, sizes = [], [], []
        for destination, source, *nbytes in copies:
            targets.append(operand(destination, "destination", True))
            sources.append(operand(source, "source"))
            sizes.append(common_size(targets[-1], sources[-1], nbytes[0] if nbytes else None))
        to, of = (words(each.address for each in side) for side in (targets, sources))
        flags = _copy_flags(wait, ordered)
        status = raw.cupool_copy_batch(to, of, words(sizes), len(sizes), self._handle, flags)
        check(status, self)

    @builtin
    def fill(
        self,
        destination: Memory,
        value: int,
        nbytes: int | None = None,
        *,
        width: int = 1,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Fills with an unsigned integer that is 1, 2 or 4 bytes wide."""

    @keeps_no_view
    def prefetch(
        self, memory: Memory, device: Location | Device, nbytes: int | None = None
    ) -> None:
        """Moves managed memory to a device, without waiting."""
        of = operand(memory, "memory")
        size = common_size(of, of, nbytes)
        check(raw.cupool_managed_prefetch(of.address, size, ordinal_of(device), self._handle), self)

    @keeps_no_view
    def format(
        self, source: Memory, dtype: object, count: int | None = None, *, limit: int = 1000
    ) -> str:
        """Elements as at most limit characters, such as "1, 2.5, nan". The rest is "..."."""
        of, kind = operand(source, "source"), dtypes.named(dtype)
        if not kind.native:
            raise refusal(f"dtype {kind.name} cannot be formatted; read it as floats")
        nbytes = None if count is None else integer(count, "count") * kind.itemsize
        count = common_size(of, of, nbytes) // kind.itemsize
        text = ctypes.create_string_buffer(min(integer(limit, "limit", 3), 26 * count + 3) + 1)
        shown = ctypes.c_uint64()
        status = raw.cupool_format(
            of.address, count, kind.native, self._handle, text, len(text), shown
        )
        check(status, self)
        return text.value.decode()


Device._stream_type = Stream
provide(stream_type=Stream, stream_for=stream_for)


class Event(Resource):
    """A point in a stream's work."""

    __slots__ = ()

    def __init__(self, device: Device) -> None:
        self._handle = Handle()
        check(raw.cupool_event_create(handle_of(device), 0, self._handle), device)

    @classmethod
    def wrap(cls, device: Device, event: int, *, owned: bool) -> "Event":
        """Wraps a CUevent of the device's context."""
        made, native = blank(cls), integer(event, "event")
        check(
            raw.cupool_event_wrap(handle_of(device), native, ownership(owned), made._handle), device
        )
        return made

    @property
    def native(self) -> int:
        """The CUevent, valid while this object is open. 0 on the host."""
        return self._get_native(raw.cupool_event_get_native)

    def record(self, stream: AnyStream) -> None:
        on = stream_for(stream, self)
        check(raw.cupool_event_record(self._handle, on._handle), self, on)

    def query(self) -> bool:
        """Whether the recorded work has finished, or none was recorded."""
        done = ctypes.c_uint32()
        check(raw.cupool_event_query(self._handle, done), self)
        return bool(done)

    def synchronize(self) -> None:
        check(raw.cupool_event_synchronize(self._handle), self)
