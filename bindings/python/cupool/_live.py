"""The list of live blocks."""

import ctypes
from dataclasses import dataclass

from . import raw
from ._blocks import KIND_NAMES, flag_fields
from ._errors import check
from ._ffi.handle import Resource


@dataclass(frozen=True, kw_only=True)
class LiveBlock:
    ptr: int
    nbytes: int
    pool_id: int  # 0 for adopted or registered memory
    pool_name: str
    stream_id: int
    tag: str
    source: str  # "file:line", with CUPOOL_SOURCE_LINES=1
    age: float  # in seconds
    ordinal: int
    kind: str
    in_buffer: bool
    in_scope: bool
    in_graph: bool
    spilled: bool
    paused: bool = False


def _described(block: raw.cupool_live_block) -> LiveBlock:
    return LiveBlock(
        ptr=block.base,
        nbytes=block.bytes,
        pool_id=block.pool_id,
        pool_name=block.pool_name.decode(errors="replace"),
        stream_id=block.stream_id,
        tag=block.tag.decode(errors="replace"),
        source=block.source.decode(errors="replace"),
        age=block.age_ms / 1000,
        ordinal=block.ordinal,
        kind=KIND_NAMES[block.memory],
        **flag_fields(block.flags),
    )


def blocks_of(pool: Resource | None) -> list[LiveBlock]:
    count = ctypes.c_uint64()
    while True:
        # Leave spare room, since other threads may allocate after the blocks were counted.
        blocks = (raw.cupool_live_block * (count.value + count.value // 8 + 16))()
        blocks[0].struct_size = ctypes.sizeof(raw.cupool_live_block)
        handle = 0 if pool is None else pool.handle
        check(raw.cupool_pool_list_blocks(handle, blocks, len(blocks), count), pool)
        if count.value <= len(blocks):
            return [_described(blocks[i]) for i in range(count.value)]


def live_blocks() -> list[LiveBlock]:
    """Every block that cupool owns, in order of address. Pool.live_blocks gives one pool's."""
    return blocks_of(None)
