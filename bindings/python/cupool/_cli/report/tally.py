"""Groups the blocks that were live at the peak, and those that were never freed."""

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
_FIELDS = {"tag": _TAG, "source": _SOURCE, "size": _BYTES, "pool": _POOL}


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


def _add(sums: dict[Any, int], keys: list[Any], sizes: Iterable[int]) -> dict[Any, int]:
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


def holdings(place: Place) -> tuple[Holding, Holding]:
    """What was live at the peak, and at the end. The blocks that they share are summed once."""
    shared = [block for block in place.never_freed if block[4] <= place.peak_line]
    later = [block for block in place.never_freed if block[4] > place.peak_line]
    shared_sizes = list(map(_BYTES, shared))
    shared_largest = _largest(shared, shared_sizes)
    parts = place.freed_since_peak, later
    results = []
    for own, total in zip(parts, (place.peak, place.live), strict=True):
        blocks = shared_largest + own
        largest = _largest(blocks, list(map(_BYTES, blocks)))
        results.append(Holding(total, len(shared) + len(own), {}, largest))
    for field in _FIELDS:
        if field == "pool" and len(place.pools) == 1:
            continue
        shared_keys = _keys(field, shared)
        shared_sums = _add({}, shared_keys, shared_sizes)
        for result, own in zip(results, parts, strict=True):
            keys = _keys(field, own)
            sums = _add(shared_sums.copy(), keys, map(_BYTES, own)) if own else shared_sums
            result.by[field] = _top(sums, shared_keys + keys, result.bytes)
    return results[0], results[1]
