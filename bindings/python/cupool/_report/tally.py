"""Groups the blocks that were live at the peak, and those that were never freed."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from . import cells
from .ledger import Block, Place

SHOWN = 12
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
    """Its key is how many groups it stands for."""


@dataclass
class Holding:
    bytes: int
    blocks: int
    by: dict[str, Grouping]
    largest: list[Block]


def _keys(field: str, blocks: list[Block]) -> list[Any]:
    keys = list(map(_FIELDS[field], blocks))
    return list(map(cells.text, keys)) if field in ("tag", "source") and any(keys) else keys


def _add(sums: dict[Any, int], keys: Iterable[Any], sizes: Iterable[int]) -> dict[Any, int]:
    get = sums.get
    for key, size in zip(keys, sizes, strict=True):
        sums[key] = get(key, 0) + size
    return sums


def _top(sums: dict[Any, int], keys: list[Any], total: int) -> Grouping:
    largest = dict(heapq.nlargest(SHOWN, sums.items(), key=itemgetter(1)))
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
    shared_largest = heapq.nlargest(SHOWN, shared, key=_BYTES)
    parts = place.freed_since_peak, later
    results = [
        Holding(
            total,
            len(shared) + len(own),
            {},
            heapq.nlargest(SHOWN, shared_largest + own, key=_BYTES),
        )
        for own, total in zip(parts, (place.peak, place.live), strict=True)
    ]
    for field in _FIELDS:
        shared_keys = _keys(field, shared)
        shared_sums = _add({}, shared_keys, shared_sizes)
        for result, own in zip(results, parts, strict=True):
            keys = _keys(field, own)
            sums = _add(shared_sums.copy(), keys, map(_BYTES, own)) if own else shared_sums
            result.by[field] = _top(sums, shared_keys + keys, result.bytes)
    return results[0], results[1]
