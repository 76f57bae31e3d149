"""Groups the blocks that were live at the peak, and those that were left at the end."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import compress, repeat
from operator import itemgetter, le
from typing import Any, TypeVar

from . import cells
from .ledger import Block, Place

_Item = TypeVar("_Item")

_SHOWN = 10
_BYTES, _TAG, _SOURCE, _POOL = map(itemgetter, range(4))
_FIELDS = {"source": _SOURCE, "tag": _TAG, "size": _BYTES, "pool": _POOL}


@dataclass
class Group:
    key: Any
    bytes: int
    blocks: int


@dataclass
class Grouping:
    largest: list[Group]
    rest: Group
    """All the other groups together. Its key is their number."""


@dataclass
class Holding:
    bytes: int
    blocks: int
    by: dict[str, Grouping]
    largest: list[Block]


def _keys(field: str, blocks: list[Block]) -> list[Any]:
    keys = map(_FIELDS[field], blocks)
    return cells.texts(keys) if field in ("tag", "source") else list(keys)


def _sums(keys: list[Any], sizes: list[int]) -> dict[Any, int]:
    sums: dict[Any, int] = {}
    get = sums.get
    for key, size in zip(keys, sizes, strict=True):
        sums[key] = get(key, 0) + size
    return sums


def _largest(items: Iterable[_Item], sizes: Collection[int]) -> list[_Item]:
    """Returns the largest items.

    heapq.nlargest alone is slow when the sizes keep growing, as those of a leak may. So a sort
    finds the cutoff first.
    """
    least = min(sorted(sizes)[-_SHOWN:], default=0)
    chosen = compress(zip(sizes, items, strict=True), map(le, repeat(least), sizes))
    return [item for _, item in heapq.nlargest(_SHOWN, chosen, key=itemgetter(0))]


def _top(sums: dict[Any, int], keys: list[Any], total: int) -> Grouping:
    largest = {key: sums[key] for key in _largest(sums, sums.values())}
    if len(sums) == len(keys):
        counts = Counter(largest.keys())
    else:
        counts = Counter(filter(largest.__contains__, keys))
    rest = Group(
        len(sums) - len(largest), total - sum(largest.values()), len(keys) - counts.total()
    )
    return Grouping([Group(key, size, counts[key]) for key, size in largest.items()], rest)


def _holding(place: Place, blocks: list[Block]) -> Holding:
    sizes = list(map(_BYTES, blocks))
    held = Holding(sum(sizes), len(blocks), {}, _largest(blocks, sizes))
    for field in _FIELDS:
        if field != "pool" or len(place.pools) > 1:
            keys = _keys(field, blocks)
            held.by[field] = _top(_sums(keys, sizes), keys, held.bytes)
    return held


def holdings(place: Place) -> tuple[Holding, Holding]:
    """What was live at the peak, and what was left. After a leak they are often the same."""
    kept = [block for block in place.never_freed if block[4] <= place.peak_line]
    blocks = sorted(kept + place.freed_since_peak, key=itemgetter(4))
    at_peak = _holding(place, blocks)
    return at_peak, at_peak if blocks == place.left else _holding(place, place.left)
