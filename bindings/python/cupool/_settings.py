"""A pool's settings and statistics."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from . import raw
from ._blocks import KIND_NAMES, KINDS
from ._errors import choice, encoded, integer, refusal
from ._ffi.handle import sized

_UNBOUNDED = (1 << 64) - 1
_ON = {
    "direct": raw.CUPOOL_POOL_DIRECT,
    "ordinary_in_capture": raw.CUPOOL_POOL_ORDINARY_IN_CAPTURE,
    "unmarked_streams": raw.CUPOOL_POOL_UNMARKED_STREAMS,
    "shareable": raw.CUPOOL_POOL_SHAREABLE,
    "plain": raw.CUPOOL_POOL_PLAIN,
    "locked": raw.CUPOOL_POOL_LOCKED,
    "expandable": raw.CUPOOL_POOL_EXPANDABLE,
    "checked": raw.CUPOOL_POOL_CHECKED,
}
_OFF = {
    "event_reuse": raw.CUPOOL_POOL_NO_EVENT_REUSE,
    "opportunistic_reuse": raw.CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE,
    "internal_reuse": raw.CUPOOL_POOL_NO_INTERNAL_REUSE,
}
_CAPS = {
    "release_threshold": "release_threshold",
    "max_idle": "max_idle_bytes",
    "max_queued": "max_queued_bytes",
}


@dataclass(frozen=True, kw_only=True)
class PoolSettings:
    """The keyword arguments of Pool. Sizes are in bytes, and None is the default."""

    name: str | None = None
    kind: str | None = None  # "device", "pinned", "managed" or "host"
    limit: int | None = None  # the most that may be live, exactly
    max_reserved: int | None = None  # the pool does not grow past this
    spill: int = 0  # the most that may spill to pinned memory
    headroom: int = 0  # the pool does not grow into this much free memory
    headroom_fraction: float = 0.0  # the same as a share of all memory
    release_threshold: int | None = None  # reserved bytes kept across a synchronize
    max_idle: int | None = None  # unused bytes kept across a synchronize
    max_queued: int | None = None  # past this, a stream waits for another's freed memory
    direct: bool = False  # one driver call for each block, and no cache
    ordinary_in_capture: bool = False  # a capture gets ordinary blocks, not the graph's nodes
    unmarked_streams: bool = False  # streams may use blocks with no mark; once set, it stays
    shareable: bool = False  # other processes can open it
    plain: bool = False  # memory from cuMemAlloc, for a GPU without memory pools
    locked: bool = False  # host memory that is locked in RAM
    expandable: bool = False  # it packs blocks more tightly, and can be paused
    checked: bool = False  # it finds overruns and writes to freed blocks
    # The three ways in which a driver pool may reuse memory that another stream has freed.
    event_reuse: bool = True
    opportunistic_reuse: bool = True
    internal_reuse: bool = True


def _bound(nbytes: int | None, name: str) -> int:
    return 0 if nbytes is None else integer(nbytes, name, 1)


def to_raw(settings: PoolSettings) -> raw.cupool_pool_options:
    if not 0 <= settings.headroom_fraction <= 1:
        raise refusal(f"headroom_fraction is {settings.headroom_fraction}; pass from 0 to 1")
    options = sized(
        raw.cupool_pool_options,
        name=encoded(settings.name),
        memory=0 if settings.kind is None else choice(settings.kind, "kind", KINDS),
        limit_bytes=_bound(settings.limit, "limit"),
        max_reserved_bytes=_bound(settings.max_reserved, "max_reserved"),
        spill_bytes=integer(settings.spill, "spill"),
        headroom_bytes=integer(settings.headroom, "headroom"),
        headroom_ppm=round(settings.headroom_fraction * 1_000_000),
        flags=sum(bit for name, bit in _ON.items() if getattr(settings, name))
        + sum(bit for name, bit in _OFF.items() if not getattr(settings, name)),
    )
    for name, field in _CAPS.items():
        if (cap := getattr(settings, name)) is not None:
            setattr(options, field, integer(cap, name) or raw.CUPOOL_KEEP_NONE)
    return options


def from_raw(info: raw.cupool_pool_info) -> PoolSettings:
    special = {_UNBOUNDED: None, raw.CUPOOL_KEEP_NONE: 0}
    caps = {name: getattr(info, field) for name, field in _CAPS.items()}
    fields: dict[str, Any] = {name: special.get(cap, cap) for name, cap in caps.items()}
    fields |= {name: bool(info.flags & bit) for name, bit in _ON.items()}
    fields |= {name: not info.flags & bit for name, bit in _OFF.items()}
    return PoolSettings(
        name=info.name.decode(errors="replace"),
        kind=KIND_NAMES[info.memory],
        limit=None if info.limit_bytes == _UNBOUNDED else info.limit_bytes,
        max_reserved=None if info.max_reserved_bytes == _UNBOUNDED else info.max_reserved_bytes,
        spill=info.spill_bytes,
        headroom=info.headroom_bytes,
        headroom_fraction=info.headroom_ppm / 1_000_000,
        **fields,
    )


@dataclass(frozen=True, kw_only=True)
class PoolStats:
    live_bytes: int  # asked for and not yet freed
    peak_live_bytes: int  # exact with one stream; with more, an upper bound
    queued_bytes: int  # freed, but waiting for a stream or a graph
    idle_bytes: int  # reserved, and neither live nor queued
    reserved_bytes: int
    peak_reserved_bytes: int
    live_blocks: int
    alloc_count: int
    free_count: int
    spilled_bytes: int  # no other field counts spilled blocks
    spilled_blocks: int
    spill_count: int
    paused: bool = False
    paused_bytes: int = 0  # live in a paused pool; live_bytes counts them too
    backup_bytes: int = 0  # the host memory that holds a paused pool's contents
    graph_bytes: int = 0  # reserved, and held for graphs; the live blocks there count too
    retry_count: int = 0  # how many allocations found no room at first
    sent_buffers: int = 0  # sent to other processes, and not yet given back


def stats_from_raw(stats: raw.cupool_pool_stats) -> PoolStats:
    counts = [each.name for each in dataclasses.fields(PoolStats) if each.name != "paused"]
    return PoolStats(
        paused=bool(stats.flags & raw.CUPOOL_STATS_PAUSED),
        **{name: getattr(stats, name) for name in counts},
    )
