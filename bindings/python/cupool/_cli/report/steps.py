"""Judges whether a recording shows enough steps of a loop to tell a leak from healthy memory.

Within one step, healthy memory rises as steadily as a leak does: weights, activations, gradients
and an optimizer's state all pile up layer by layer. No file marks its steps, so they are counted by
the temporaries, which build up and drain away once in each step.

Until the first backward pass, the only temporaries are those of each layer, and the layers would be
counted as steps. Two things tell them apart. A step frees most of what it allocates, where loading
and a forward pass keep much of it. And a step runs the whole model, so it allocates at least as
many blocks as the model holds, where a layer allocates only a few.
"""

import bisect
import heapq
import math
import statistics
from collections import OrderedDict, defaultdict
from itertools import accumulate, chain, pairwise

from .ledger import Block, Place

MIN_STEPS = 4
_DROPPED_BURSTS = 3
# The temporaries' usual height is what they exceed for this share of the run, so that a spike does
# not set it. A step raises them by a share of that height, and lowers them by as much again.
_SPIKE_SHARE_OF_RUN = 0.1
_STEP_SHARE_OF_HEIGHT = 0.5
# Steps hold less than one of these shares of what they allocate. Recorded forward passes hold over
# a third of their blocks and a quarter of their bytes.
_HELD_SHARE_OF_BLOCKS = 1 / 3
_HELD_SHARE_OF_BYTES = 0.1
# Few models keep this many blocks, so a pile of them is a loop's even if the loop frees nothing.
_MORE_BLOCKS_THAN_A_MODEL = 10_000
# The peak of a long stretch is looked for at this many places.
_SAMPLES = 1000


def sign(change: int) -> int:
    return (change > 0) - (change < 0)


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


def _swings(place: Place, changes: list[int], ids: set[int]) -> float:
    """Counts the swings in which some blocks build up and drain away."""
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


def _swings_often(place: Place, changes: list[int]) -> bool:
    """Goes by the temporaries, which are the blocks that are freed before the last allocation.

    Larger memory of another rhythm would hide the steps. So they are also counted without
    queues, and without the few largest bursts of frees, such as that of a model that is dropped.
    """
    blocks = place.changed_blocks
    allocations = [i for i, change in enumerate(changes) if change > 0]
    bursts = [blocks[a + 1 : b] for a, b in pairwise(allocations) if b > a + 1]
    ids = set(map(id, chain.from_iterable(bursts)))
    # Batches of uneven size swing by uneven bytes, but by the same number of blocks.
    if any(_swings(place, each, ids) >= MIN_STEPS for each in (changes, list(map(sign, changes)))):
        return True
    ids -= _queued([block for block in blocks if id(block) in ids])
    for burst in heapq.nlargest(
        _DROPPED_BURSTS,
        bursts,
        key=lambda burst: sum(block[0] for block in burst if id(block) in ids),
    ):
        ids.difference_update(map(id, burst))
    return _swings(place, changes, ids) >= MIN_STEPS


class _Sums:
    """Running sums of changes, from which any stretch is judged without being read again."""

    def __init__(self, changes: list[int]) -> None:
        self.live = list(accumulate(changes, initial=0))
        self.allocated = list(accumulate((c if c > 0 else 0 for c in changes), initial=0))

    def holds_less_than(self, share: float, start: int, end: int) -> bool:
        most = max(self.live[end : start : -1 - (end - start) // _SAMPLES])
        return most - self.live[start] < share * (self.allocated[end] - self.allocated[start])


class Steps:
    """The evidence of steps in one place. Its methods take indexes into the place's changes."""

    def __init__(self, place: Place, changes: list[int], exited: bool) -> None:
        self._place = place
        # A program that reached its end with no shortage was not cut off in its first step.
        self._is_complete = exited and not place.refusals.values
        self._blocks, self._bytes = _Sums(list(map(sign, changes))), _Sums(changes)
        self.swings_often = _swings_often(place, changes)

    def piles_up(self, first: int, last: int) -> bool:
        """Whether a stretch keeps so much that it may be a model's loading or a forward pass."""
        return not (
            self._is_complete
            or self._blocks.holds_less_than(_HELD_SHARE_OF_BLOCKS, first, last + 1)
            or self._bytes.holds_less_than(_HELD_SHARE_OF_BYTES, first, last + 1)
            or self._blocks.live[last + 1] - self._blocks.live[first] >= _MORE_BLOCKS_THAN_A_MODEL
        )

    def spans_enough(self, allocations: list[int], model_blocks: int) -> bool:
        """Whether enough of these allocations are a whole step apart, and not only a layer."""
        steps, due = 0, 0
        for made in map(self._blocks.allocated.__getitem__, allocations):
            if made >= due:
                steps, due = steps + 1, made + model_blocks
        return steps >= MIN_STEPS

    def are_recorded(self) -> bool:
        """Whether the recording as a whole shows enough steps."""
        # A snapshot's blocks at line 0 are older than its history.
        lines = self._place.live_series.lines
        first, last = bisect.bisect_right(lines, 0), len(lines) - 1
        return first <= last and self.swings_often and not self.piles_up(first, last)
