"""Raw blocks, which are plain ints."""

import ctypes
from dataclasses import dataclass

from . import raw
from ._device import Device, Location, ordinal_of
from ._errors import Error, PausedError, check, choice, integer
from ._ffi.builtin import builtin, provide
from ._ffi.handle import Resource, blank, sized
from ._interop.operands import Memory, common_size, keeps_no_view, operand
from ._interop.streams import AnyStream
from ._stream import Stream, mark_flags, stream_for

KINDS = {
    "device": raw.CUPOOL_MEMORY_DEVICE,
    "host": raw.CUPOOL_MEMORY_HOST,
    "pinned": raw.CUPOOL_MEMORY_PINNED,
    "managed": raw.CUPOOL_MEMORY_MANAGED,
}
KIND_NAMES = {value: name for name, value in KINDS.items()}
_ADVICE = {
    name.removeprefix("CUPOOL_ADVICE_").lower(): value
    for name, value in vars(raw).items()
    if name.startswith("CUPOOL_ADVICE_")
}


@dataclass(frozen=True, kw_only=True)
class BlockInfo:
    ptr: int
    nbytes: int
    given_bytes: int
    pool_id: int  # 0 for adopted memory
    ordinal: int
    kind: str
    in_buffer: bool
    in_scope: bool
    in_graph: bool
    spilled: bool
    paused: bool = False


def _stream_beside(ptr: int, stream: AnyStream) -> Stream:
    """Returns the stream as a Stream on the device of the block at an address."""
    if isinstance(stream, Stream):
        return stream
    # The block's pool names its exact context. Memory that a buffer adopted has no pool, so the
    # primary context of its GPU is used.
    owner = blank(Resource)
    check(raw.cupool_pointer_get_pool(ptr, owner._handle))
    return stream_for(stream, Device(block_info(ptr).ordinal) if owner.closed else owner)


provide(stream_beside=_stream_beside)


@builtin
def free(ptr: int, stream: AnyStream = None) -> None:
    """Frees a raw block of any pool.

    With no stream, the free is ordered on the block's own stream, and the call never waits.
    """


def mark_used(ptr: int, stream: AnyStream, *, ordered: bool = False) -> None:
    """Makes another stream wait for a block's allocation, and its free wait for that stream.

    With ordered=True the caller has ordered the stream after the allocation, as with an event. The
    mark then only delays the block's reuse, and no stream waits.
    """
    if ptr := integer(ptr, "ptr"):
        on = _stream_beside(ptr, stream)
        check(raw.cupool_pointer_mark_used_ex(ptr, on._handle, mark_flags(ordered)), on)


def flag_fields(flags: int) -> dict[str, bool]:
    return {
        "in_buffer": bool(flags & raw.CUPOOL_POINTER_IN_BUFFER),
        "in_scope": bool(flags & raw.CUPOOL_POINTER_IN_SCOPE),
        "in_graph": bool(flags & raw.CUPOOL_POINTER_IN_GRAPH),
        "spilled": bool(flags & raw.CUPOOL_POINTER_SPILLED),
        "paused": bool(flags & raw.CUPOOL_POINTER_PAUSED),
    }


def block_info(ptr: int) -> BlockInfo:
    """Describes the live block around an address, which cupool must own."""
    info = sized(raw.cupool_pointer_info)
    check(raw.cupool_pointer_get_info(integer(ptr, "ptr"), info))
    return BlockInfo(
        ptr=info.base,
        nbytes=info.bytes,
        given_bytes=info.given_bytes,
        pool_id=info.pool_id,
        ordinal=info.ordinal,
        kind=KIND_NAMES[info.memory],
        **flag_fields(info.flags),
    )


def check_not_paused(ptr: int) -> None:
    """Refuses to hand on an address that has no memory behind it, where a kernel would fault."""
    info = sized(raw.cupool_pointer_info)
    if not raw.cupool_pointer_get_info(ptr, info) and info.flags & raw.CUPOOL_POINTER_PAUSED:
        message = "the buffer's pool is paused, so nothing may touch it; resume the pool first"
        raise PausedError(message, raw.CUPOOL_ERROR_PAUSED)


def home_of(ptr: int) -> tuple[str, int] | tuple[None, None]:
    """Returns the kind of memory at an address and its device's ordinal, if cupool owns it.

    A block that has spilled to pinned memory still counts as device memory.
    """
    try:
        info = block_info(ptr)
    except Error:
        return None, None
    return "device" if info.spilled and info.ordinal >= 0 else info.kind, info.ordinal


def locate(ptr: int) -> tuple[str, int]:
    """Returns the kind and the ordinal of any memory, as home_of does for cupool's.

    Until a GPU has been counted or opened, all foreign memory is taken for the host's.
    """
    kind, ordinal = home_of(ptr)
    if kind is not None and ordinal is not None:
        return kind, ordinal
    found, memory = ctypes.c_int32(), ctypes.c_uint32()
    if not ptr or raw.cupool_pointer_locate(ptr, found, memory):
        return "host", raw.CUPOOL_HOST
    return KIND_NAMES[memory.value], found.value


@keeps_no_view
def advise(
    memory: Memory, advice: str, device: Location | Device = 0, nbytes: int | None = None
) -> None:
    """Says how managed memory will be used.

    advice is "read_mostly", "preferred_location" or "accessed_by", or one of those after "unset_".
    """
    of = operand(memory, "memory")
    size, code = common_size(of, of, nbytes), choice(advice, "advice", _ADVICE)
    check(raw.cupool_managed_advise(of.address, size, code, ordinal_of(device)))
