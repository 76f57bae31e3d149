"""The list of live blocks, and the labels that they carry."""

import ctypes
import os
import sys
from dataclasses import dataclass
from types import FrameType

from . import raw
from ._blocks import KIND_NAMES, flag_fields
from ._errors import check
from ._handle import Resource

_PACKAGE = os.path.dirname(__file__) + os.sep
_MOST_BYTES = 127

_setting = os.environ.get("CUPOOL_SOURCE_LINES") or "0"
if _setting not in ("0", "1"):
    raise ImportError(f"CUPOOL_SOURCE_LINES is {_setting!r}; set it to 1 or 0, or unset it")
SOURCE_LINES = _setting == "1"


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


def source_line() -> bytes | None:
    """The line that called into the package, if those are asked for. A long path keeps its end."""
    frame: FrameType | None = sys._getframe() if SOURCE_LINES else None
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if not frame:
        return None
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}".encode(errors="replace")
    return line[-_MOST_BYTES:].decode(errors="ignore").encode()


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
        # Other threads may allocate between two calls.
        blocks = (raw.cupool_live_block * (count.value + count.value // 8 + 16))()
        blocks[0].struct_size = ctypes.sizeof(raw.cupool_live_block)
        handle = 0 if pool is None else pool.handle
        check(raw.cupool_pool_list_blocks(handle, blocks, len(blocks), count), pool)
        if count.value <= len(blocks):
            return [_described(blocks[i]) for i in range(count.value)]


def live_blocks() -> list[LiveBlock]:
    """Every block that cupool owns, in order of address. Pool.live_blocks gives one pool's."""
    return blocks_of(None)
