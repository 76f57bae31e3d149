"""Finds the source lines, tags and block sizes whose memory keeps growing.

A line that leaks usually makes temporaries too, so its live bytes rise and fall in every step. What
gives the leak away is the floor, which is the least that the line holds before an allocation. The
stretch of the file in which a line allocates is cut into equal parts, and their floors are
compared. Nothing after its last allocation counts, so a leak is found even if the program frees it
in the end, as it does when the list that holds the blocks is a local variable of main().

Healthy memory rises too within one step, so a rise counts only over what steps.py takes for a loop.
"""

import bisect
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, compress, pairwise
from operator import attrgetter, itemgetter, sub
from typing import Any

from . import cells
from .ledger import SNAPSHOT, Ledger, Place
from .steps import MIN_STEPS, Steps, sign

TOO_SHORT = (
    "The recording is too short to tell whether memory keeps growing. That takes at least four "
    "steps that free most of what they allocate, since memory also rises while a model loads and "
    "within a step. What was live at the peak may still show a leak."
)

_SHOWN = 10
_MIN_RISES = MIN_STEPS - 1
# Whatever is allocated in a shorter part of the run is taken for setting up, such as weights.
_MIN_SHARE_OF_RUN = 0.25


@dataclass
class Growth:
    """The history of the blocks in one place that share a source, a tag or a size."""

    place: Place
    key: Any
    indexes: list[int]
    """Where each allocation and free is among the place's changes."""
    lines: list[int]
    """The file's line for each of them."""
    changes: list[int]
    """The bytes that each of them added, which are negative for a free."""
    floor: int = 0
    """The floor of the last part."""

    @property
    def levels(self) -> list[int]:
        return list(accumulate(self.changes))

    @cached_property
    def allocates(self) -> list[bool]:
        # A snapshot's blocks at line 0 are older than its history, so their order says nothing.
        return [c > 0 and line > 0 for c, line in zip(self.changes, self.lines, strict=True)]

    @cached_property
    def allocations(self) -> list[int]:
        return list(compress(self.indexes, self.allocates))

    def held_at(self, line: int) -> tuple[int, int]:
        """The bytes and the number of blocks that are live after a line of the file."""
        changes = self.changes[: bisect.bisect_right(self.lines, line)]
        return sum(changes), sum(map(sign, changes))


@dataclass
class Growing:
    by_field: dict[str, tuple[list[Growth], int]]
    """For each field that has any, those that grew the most, and how many there are in all."""
    too_short: bool
    """Whether nothing was found because the recording could not have shown it."""


def _floors(lines: list[int], held: list[int], parts: int) -> list[int]:
    """The floor of each part that has an allocation."""
    span = lines[-1] - lines[0] + 1
    cuts = [bisect.bisect_left(lines, lines[0] + span * i / parts) for i in range(parts + 1)]
    return [min(held[start:end]) for start, end in pairwise(cuts) if start < end]


def _always_rises(floors: list[int]) -> bool:
    return len(floors) > _MIN_RISES and all(a < b for a, b in pairwise(floors))


def _rising_floor(growth: Growth, min_span: float) -> int:
    """Returns the last floor if the floors keep rising, and otherwise 0."""
    allocates = growth.allocates
    lines = list(compress(growth.lines, allocates))
    if len(lines) <= _MIN_RISES or lines[-1] - lines[0] < min_span:
        return 0
    held = list(compress(accumulate(growth.changes, initial=0), allocates))
    floors = _floors(lines, held, 8)
    if floors == sorted(floors):
        # A cache that has filled up rises too, but no longer near the end. The last part alone
        # does not show that, since it may lack the moment of a step at which the least is held.
        rising = (
            len(set(floors)) > _MIN_RISES and floors[-1] > floors[-3] and floors[-2] > floors[-4]
        )
    else:
        # In a run of few steps, a part may lie within one step, where temporaries raise its floor.
        # Longer parts avoid that. But so few can rise by chance, so the number of blocks must too.
        counts = list(compress(accumulate(map(sign, growth.changes), initial=0), allocates))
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
        Growth(place, key, own, [lines[i] for i in own], [changes[i] for i in own])
        for key, own in indexes.items()
    ]


def _run_length(ledger: Ledger) -> int:
    """The lines from the first allocation to the last. The final frees do not count."""
    first, last = ledger.last_line, 0
    for place in ledger.places.values():
        lines = list(filter(None, map(itemgetter(4), place.changed_blocks)))
        first, last = min(first, min(lines, default=first)), max(last, max(lines, default=0))
    return last - first


def _rising(ledger: Ledger, histories: list[Growth], min_span: float) -> Iterator[Growth]:
    for growth in histories:
        growth.floor = _rising_floor(growth, min_span)
        # A snapshot is taken while the program runs, so what it lacks has not leaked.
        given_back = ledger.ending is SNAPSHOT and sum(growth.changes) < growth.floor
        if growth.floor and not given_back:
            yield growth


def _over_steps(rising: list[Growth], steps: Steps, changes: list[int]) -> list[Growth]:
    """Those of one field that rise from step to step, and not from layer to layer."""
    if not rising or not steps.swings_often:
        return []
    suspects = [g for g in rising if not steps.piles_up(g.allocations[0], g.allocations[-1])]
    # Whatever else is live is taken for the model.
    counts = list(map(sign, changes))
    for i in chain.from_iterable(growth.indexes for growth in suspects):
        counts[i] = 0
    model = list(accumulate(counts))
    return [g for g in suspects if steps.spans_enough(g.allocations, model[g.allocations[-1]])]


def growing(ledger: Ledger) -> Growing:
    min_span = _run_length(ledger) * _MIN_SHARE_OF_RUN
    found: dict[str, list[Growth]] = {"source": [], "tag": [], "size": []}
    places = [place for place in ledger.places.values() if place.allocations]
    rises = shows_steps = False
    for place in places:
        live = place.live_series.values
        changes = list(map(sub, live, [0, *live]))
        steps = Steps(place, changes, exited=ledger.exit is not None)
        shows_steps = shows_steps or steps.are_recorded()
        for field, keys in _keys(place).items():
            rising = list(_rising(ledger, _histories(place, keys, changes), min_span))
            rises = rises or bool(rising)
            found[field] += _over_steps(rising, steps, changes)
    by_field = {
        field: (heapq.nlargest(_SHOWN, each, key=attrgetter("floor")), len(each))
        for field, each in found.items()
        if each
    }
    return Growing(by_field, too_short=bool(places) and not by_field and (rises or not shows_steps))
