"""Replays allocations and frees, and keeps what the page shows."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from .problems import Findings, Unreadable

# Bytes, tag, source, pool, line, time and detail, with the texts as the file had them.
# It is a plain tuple, which is the quickest thing to make a million of.
Block = tuple[int, str, str, "Pool", int, int, str]

_FAILURES_AT_EACH_END = 25


@dataclass(frozen=True)
class Ending:
    """The moment at which the page shows what was left, in the page's words."""

    title: str
    moment: str
    nothing: str


END_OF_FILE = Ending("Never freed", "still live where the file ends", "Every block was freed.")
EXIT = Ending(
    "Live at exit",
    "when the program began to exit",
    "Every block had been freed when the program began to exit.",
)
SNAPSHOT = Ending("Live at the snapshot", "when the snapshot was taken", "No block was live.")


class Series(list[int]):
    """The history of a quantity, as a flat list with three items for each change.

    They are the row's line number, its time and the new value.
    """

    @cached_property
    def lines(self) -> list[int]:
        return self[0::3]

    @cached_property
    def times(self) -> list[int]:
        return self[1::3]

    @cached_property
    def values(self) -> list[int]:
        return self[2::3]


class Place:
    """One kind of memory on one device. device is None in a file that does not say."""

    def __init__(self, device: int | None, memory: str, blocks: dict[str, Block]) -> None:
        self.device = device
        self.memory = memory
        self.blocks = blocks
        """What is live on the device, in any kind of memory, by pointer."""
        self.live = self.reserved = self.allocations = 0
        self.peak = self.peak_line = self.peak_time = 0
        self.freed_since_peak: list[Block] = []
        """The blocks that were live at the peak and have been freed since."""
        self.never_freed: list[Block] = []
        self.left: list[Block] = []
        """The blocks that were live at the ledger's ending."""
        self.changed_blocks: list[Block] = []
        """The block that was allocated or freed at each change of live_series."""
        self.live_series, self.reserved_series, self.refusals = Series(), Series(), Series()
        self.pools: list[Pool] = []

    @cached_property
    def left_bytes(self) -> int:
        return sum(block[0] for block in self.left)

    @property
    def name(self) -> str:
        if self.device is None:
            return "Memory"
        if self.device < 0:
            return "Host memory" if self.memory == "host" else f"Host, {self.memory} memory"
        return f"GPU {self.device}, {self.memory} memory"


@dataclass(eq=False, slots=True)
class Pool:
    place: Place
    id: int | None
    name: str
    reserved: int | None = None


@dataclass(slots=True)
class Failure:
    line: int
    time: int
    pool: Pool | None
    bytes: int | None
    tag: str
    source: str
    message: str
    live: int
    reserved: int
    repeats: int = 1


class Failures:
    """Keeps the first and last failures, which most likely show the cause and the end of a run."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[Failure] = []
        self.last: deque[Failure] = deque(maxlen=_FAILURES_AT_EACH_END)
        self._latest: object = None

    def add(self, new: Failure) -> None:
        self.count += 1
        what = new.pool, new.bytes, new.tag, new.source, new.message
        if what == self._latest:
            (self.last or self.first)[-1].repeats += 1
        else:
            (self.first if len(self.first) < _FAILURES_AT_EACH_END else self.last).append(new)
        self._latest = what


class Ledger:
    def __init__(self, findings: Findings, format: str) -> None:
        self.findings = findings
        self.format = format
        self.ending = END_OF_FILE
        self.exit: tuple[int, int] | None = None
        """The line and the time at which the program began to exit, if the file says."""
        self.rows = self.first_line = self.last_line = self.last_time = 0
        self.timed = False
        self.places: dict[tuple[int | None, str], Place] = {}
        self.failed_allocations, self.failed_calls = Failures(), Failures()
        self._devices: dict[int | None, dict[str, Block]] = {}
        self._pools: dict[tuple[Place, int | None], Pool] = {}

    def pool(self, device: int | None, memory: str, id: int | None, name: str) -> Pool:
        """Finds or adds a pool. Its spilled blocks are in another Place, with a Pool of its own."""
        if not (place := self.places.get((device, memory))):
            place = Place(device, memory, self._devices.setdefault(device, {}))
            self.places[device, memory] = place
        if not (pool := self._pools.get((place, id))):
            pool = self._pools[place, id] = Pool(place, id, name)
            place.pools.append(pool)
        return pool

    def allocate(self, pointer: str, block: Block) -> None:
        size, _, _, pool, line, time, _ = block
        place = pool.place
        if (older := place.blocks.setdefault(pointer, block)) is not block:
            if "graph" not in older[6]:
                where = f"{self.findings.unit} {older[4]}"
                reason = f"it replaces the block of {where}, which had not been freed"
                self.findings.doubted.add(line, reason)
            self.free(older[3], pointer, line, time)
            place.blocks[pointer] = block
        place.allocations += 1
        place.live = live = place.live + size
        place.live_series.extend((line, time, live))
        place.changed_blocks.append(block)
        if live > place.peak:
            place.peak, place.peak_line, place.peak_time = live, line, time
            place.freed_since_peak.clear()

    def free(self, pool: Pool, pointer: str, line: int, time: int) -> Block:
        if not (block := pool.place.blocks.pop(pointer, None)):
            raise Unreadable("it frees a block that is not live")
        place = block[3].place
        place.live -= block[0]
        place.live_series.extend((line, time, place.live))
        place.changed_blocks.append(block)
        if block[4] <= place.peak_line:
            place.freed_since_peak.append(block)
        return block

    def reserve(self, pool: Pool, size: int, line: int, time: int) -> None:
        place = pool.place
        place.reserved += size - (pool.reserved or 0)
        pool.reserved = size
        place.reserved_series.extend((line, time, place.reserved))

    def fail(self, failure: Failure) -> None:
        if failure.bytes is None:
            self.failed_calls.add(failure)
            return
        self.failed_allocations.add(failure)
        if failure.pool:
            failure.pool.place.refusals.extend((failure.line, failure.time, failure.bytes))

    def _live_blocks(self) -> Iterator[Block]:
        return chain.from_iterable(blocks.values() for blocks in self._devices.values())

    def begin_exit(self, line: int, time: int) -> None:
        if not self.exit:
            self.ending, self.exit = EXIT, (line, time)
            for block in self._live_blocks():
                block[3].place.left.append(block)

    def close(self) -> None:
        for block in self._live_blocks():
            block[3].place.never_freed.append(block)
        if not self.exit:
            for place in self.places.values():
                place.left = place.never_freed
