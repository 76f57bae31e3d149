"""Finds the source lines, tags and block sizes whose memory keeps growing.

A line that leaks usually makes temporaries too, so its live bytes rise and fall in every step. What
gives the leak away is the floor, which is the least that the line holds before an allocation. The
stretch of the file in which a line allocates is cut into equal parts, and their floors are
compared. Nothing after its last allocation counts, so a leak is found even if the program frees it
in the end, as it does when the list that holds the blocks is a local variable of main().

Within one step, healthy memory rises just as steadily: activations, gradients and an optimizer's
state all pile up layer by layer. So nothing is said to grow in a file that shows too few steps.
They are counted by the temporaries, which build up and drain away once in each step.
"""

import bisect
import heapq
import math
import statistics
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from itertools import accumulate, chain, compress, pairwise
from operator import attrgetter, itemgetter, sub
from typing import Any

from . import cells
from .ledger import SNAPSHOT, Block, Ledger, Place

_SHOWN = 10
_MIN_RISES = 3
# Whatever is allocated in a shorter part of the run is taken for setting up, such as weights.
_MIN_SHARE_OF_RUN = 0.25
# The temporaries' usual height is what they exceed for this share of the run, so that a spike does
# not set it. A step raises them by a share of that height, and lowers them by as much again.
_SPIKE_SHARE_OF_RUN = 0.1
_STEP_SHARE_OF_HEIGHT = 0.5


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


def _queued(blocks: list[Block]) -> set[int]:
    """The ids of the blocks that are freed as the oldest of several from one line, as in a queue.

    Each block is listed twice, for its allocation and its free.
    """
    found = set()
    live: dict[object, OrderedDict[int, None]] = defaultdict(OrderedDict)
    for block in blocks:
        own = live[block[2] or block[1] or block[0]]
        if id(block) not in own:
            own[id(block)] = None
            continue
        if len(own) > 1 and next(iter(own)) == id(block):
            found.add(id(block))
        del own[id(block)]
    return found


def _steps(place: Place, changes: list[int], ids: set[int]) -> float:
    """Counts the steps by the swings in which some blocks build up and drain away."""
    both = zip(changes, place.changed_blocks, strict=True)
    heights = list(accumulate(change if id(block) in ids else 0 for change, block in both))
    usual = sorted(heights)[int(len(heights) * (1 - _SPIKE_SHARE_OF_RUN))]
    if not usual:
        # With no temporaries to go by, any allocation may be a step of its own.
        return math.inf
    starts, direction, turn = [], -1, 0
    for i, height in enumerate(heights):
        if (height - turn) * direction > 0:
            turn = height
        elif abs(height - turn) > usual * _STEP_SHARE_OF_HEIGHT:
            direction, turn = -direction, height
            if direction > 0:
                starts.append(i)
    # A swing that comes much sooner than most, such as an optimizer's, belongs to the same step.
    gaps = [b - a for a, b in pairwise(starts)]
    least = statistics.median_high(gaps) / 2 if gaps else 0
    return 1 + sum(gap >= least for gap in gaps)


def _shows_enough_steps(place: Place, changes: list[int]) -> bool:
    """Goes by the temporaries, which are the blocks that are freed before the last allocation.

    Larger memory of another rhythm would hide the steps. So they are also counted without
    queues, and without the few largest bursts of frees, such as that of a model that is dropped.
    """
    blocks = place.changed_blocks
    allocations = [i for i, change in enumerate(changes) if change > 0]
    bursts = [blocks[a + 1 : b] for a, b in pairwise(allocations) if b > a + 1]
    ids = set(map(id, chain.from_iterable(bursts)))
    # Batches of uneven size swing by uneven bytes, but by the same number of blocks.
    if any(_steps(place, each, ids) > _MIN_RISES for each in (changes, list(map(_sign, changes)))):
        return True
    ids -= _queued([block for block in blocks if id(block) in ids])
    for burst in heapq.nlargest(
        _MIN_RISES, bursts, key=lambda burst: sum(block[0] for block in burst if id(block) in ids)
    ):
        ids.difference_update(map(id, burst))
    return _steps(place, changes, ids) > _MIN_RISES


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
        rising = []
        for field, keys in _keys(place).items():
            for growth in _histories(place, keys, changes):
                growth.floor = _rising_floor(growth, min_span)
                # A snapshot is taken while the program runs, so what it lacks has not leaked.
                given_back = ledger.ending is SNAPSHOT and sum(growth.changes) < growth.floor
                if growth.floor and not given_back:
                    rising.append((field, growth))
        if rising and _shows_enough_steps(place, changes):
            for field, growth in rising:
                found[field].append(growth)
    return {
        field: (heapq.nlargest(_SHOWN, each, key=attrgetter("floor")), len(each))
        for field, each in found.items()
        if each
    }
