"""Finds the source lines, tags and block sizes whose memory keeps growing.

A line that leaks usually makes temporaries too, so its live bytes rise and fall in every step. What
gives the leak away is the floor, which is the least that the line holds before an allocation. The
stretch of the file in which a line allocates is cut into equal parts, and their floors are
compared. Nothing after its last allocation counts, so a leak is found even if the program frees it
in the end, as it does when the list that holds the blocks is a local variable of main().
"""

import bisect
import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from operator import attrgetter, itemgetter, sub
from typing import Any

from . import cells
from .ledger import Ledger, Place

_SHOWN = 10
_MIN_RISES = 3
# Whatever is allocated in a shorter part of the run is taken for setting up, such as weights.
_MIN_SHARE_OF_RUN = 0.25


def _sign(change: int) -> int:
    return (change > 0) - (change < 0)


@dataclass
class Growth:
    """The history of the blocks in one place that share a source, a tag or a size."""

    place: Place
    key: Any
    lines: list[int]
    """The file's line for each allocation and free."""
    changes: list[int]
    """The bytes that each of them added, which are negative for a free."""
    floor: int = 0
    """The floor of the last part."""

    @property
    def levels(self) -> list[int]:
        return list(accumulate(self.changes))

    def held_at(self, line: int) -> tuple[int, int]:
        """The bytes and the number of blocks that are live after a line of the file."""
        changes = self.changes[: bisect.bisect_right(self.lines, line)]
        return sum(changes), sum(map(_sign, changes))


# For each field that has any, those that grew the most, and how many there are in all.
Growing = dict[str, tuple[list[Growth], int]]


def _floors(lines: list[int], held: list[int], parts: int) -> list[int]:
    """The floor of each part that has an allocation."""
    span = lines[-1] - lines[0] + 1
    cuts = [bisect.bisect_left(lines, lines[0] + span * i / parts) for i in range(parts + 1)]
    return [min(held[start:end]) for start, end in pairwise(cuts) if start < end]


def _always_rises(floors: list[int]) -> bool:
    return len(floors) > _MIN_RISES and all(a < b for a, b in pairwise(floors))


def _rising_floor(growth: Growth, min_span: float) -> int:
    """Returns the last floor if the floors keep rising, and otherwise 0."""
    # A snapshot's blocks at line 0 are older than its history, so their order says nothing.
    allocates = [c > 0 and line > 0 for c, line in zip(growth.changes, growth.lines, strict=True)]
    lines = list(compress(growth.lines, allocates))
    if len(lines) <= _MIN_RISES or lines[-1] - lines[0] < min_span:
        return 0
    held = list(compress(accumulate(growth.changes, initial=0), allocates))
    floors = _floors(lines, held, 8)
    if floors == sorted(floors):
        # A cache that has filled up rises too, but no longer near the end.
        rising = len(set(floors)) > _MIN_RISES and floors[-1] > floors[-3]
    else:
        # In a run of few steps, a part may lie within one step, where temporaries raise its floor.
        # Longer parts avoid that. But so few can rise by chance, so the number of blocks must too.
        counts = list(compress(accumulate(map(_sign, growth.changes), initial=0), allocates))
        floors = _floors(lines, held, _MIN_RISES + 1)
        rising = _always_rises(floors) and _always_rises(_floors(lines, counts, _MIN_RISES + 1))
    return floors[-1] if rising else 0


def _keys(place: Place) -> dict[str, list[Any]]:
    """For each field, the key of each change. A block is known by its size only if it has neither
    a source nor a tag.
    """
    blocks = place.changed_blocks
    return {
        "source": cells.texts(map(itemgetter(2), blocks)),
        "tag": cells.texts(map(itemgetter(1), blocks)),
        "size": [0 if block[1] or block[2] else block[0] for block in blocks],
    }


def _histories(place: Place, keys: list[Any], changes: list[int]) -> list[Growth]:
    frequent = {key for key, count in Counter(keys).items() if key and count > _MIN_RISES}
    indexes = defaultdict(list)
    for i in compress(range(len(keys)), map(frequent.__contains__, keys)):
        indexes[keys[i]].append(i)
    lines = place.live_series.lines
    return [
        Growth(place, key, [lines[i] for i in own], [changes[i] for i in own])
        for key, own in indexes.items()
    ]


def _run_length(ledger: Ledger) -> int:
    """The lines from the first allocation to the last. The final frees do not count."""
    first, last = ledger.last_line, 0
    for place in ledger.places.values():
        lines = list(filter(None, map(itemgetter(4), place.changed_blocks)))
        first, last = min(first, min(lines, default=first)), max(last, max(lines, default=0))
    return last - first


def growing(ledger: Ledger) -> Growing:
    min_span = _run_length(ledger) * _MIN_SHARE_OF_RUN
    found: dict[str, list[Growth]] = {"source": [], "tag": [], "size": []}
    for place in ledger.places.values():
        live = place.live_series.values
        changes = list(map(sub, live, [0, *live]))
        for field, keys in _keys(place).items():
            for growth in _histories(place, keys, changes):
                growth.floor = _rising_floor(growth, min_span)
                if growth.floor:
                    found[field].append(growth)
    return {
        field: (heapq.nlargest(_SHOWN, each, key=attrgetter("floor")), len(each))
        for field, each in found.items()
        if each
    }
