"""Reads the memory snapshots that torch.cuda.memory._dump_snapshot writes.

A snapshot has the segments and blocks as they were when it was taken, and for each GPU a history of
the latest events. The history seldom goes back to the program's start. So the state before it is
worked out backwards from the final one, and is entered in the ledger as event 0.
"""

import functools
import heapq
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from . import plain_pickle, words
from .ledger import SNAPSHOT, Failure, Ledger, Pool
from .problems import Findings, Refusal, Unreadable
from .source import Progress

_Value = TypeVar("_Value")

MAX_BYTES = 256 << 20

_MAX_DEVICES = 1024
_MAX_TEXT = 300
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
# free_completed says when a block became reusable. It stopped being live at its free_requested.
_IGNORED = ("free_completed", "snapshot")
_PYTHON_FILE = re.compile(r".*\.py|<(?:stdin|string|ipython-input|python-input).*")
_INSTALLED = re.compile(r"[\\/](?:site-packages|dist-packages|lib[\\/]python[\d.]+t?)[\\/]")
_TORCH = re.compile(r"[\\/]torch(?:inductor_\w+)?[\\/]")


class _Entry(NamedTuple):
    """An event of the history, or a block that was live when the snapshot was taken."""

    action: str
    device: int
    pointer: str
    bytes: int
    time: int
    tag: str
    source: str
    message: str = ""


@dataclass
class _Device:
    pool: Pool
    history: list[_Entry] = field(default_factory=list)
    final_blocks: dict[str, _Entry] = field(default_factory=dict)
    final_reserved: int = 0


def is_pickle(start: bytes) -> bool:
    return start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"))


def _not_a_snapshot(reason: str) -> Refusal:
    return Refusal(f"it is a pickle, but not a PyTorch memory snapshot: {reason}")


def _get(record: dict[str, Any], key: str, kind: type[_Value], default: Any = None) -> _Value:
    value = record.get(key, default)
    if type(value) is not kind:
        raise _not_a_snapshot(f"a record has no {key} of type {kind.__name__}")
    return value


def _number(record: dict[str, Any], key: str, default: int | None = None) -> int:
    if not 0 <= (value := _get(record, key, int, default)) < 1 << 64:
        raise _not_a_snapshot(f"a record's {key} is out of range")
    return value


def _rank(path: str) -> int | None:
    """How far a file is from being the user's own, or None if it is not Python."""
    path = path[-_MAX_TEXT:]
    if not _PYTHON_FILE.fullmatch(path):
        return None
    return 2 * bool(_INSTALLED.search(path)) + bool(_TORCH.search(path))


class _Parser:
    """Checks a snapshot's records, and sorts them by device."""

    def __init__(self, ledger: Ledger) -> None:
        self.devices: dict[int, _Device] = {}
        self._ledger = ledger
        self._seen: set[int] = set()
        self._sources: dict[int, str] = {}
        self._rank = functools.cache(_rank)

    def _records(self, records: Any) -> Iterator[dict[str, Any]]:
        """Yields a list's dicts. A pickle can refer to one dict many times, and so make a small
        file stand for billions of records. PyTorch never does that, so it is refused.
        """
        if not isinstance(records, list):
            raise _not_a_snapshot("its segments, blocks or events are not in a list")
        for record in records:
            if not isinstance(record, dict):
                raise _not_a_snapshot("a segment, block or event is not a dict")
            if id(record) in self._seen:
                raise _not_a_snapshot("it lists the same record twice")
            self._seen.add(id(record))
            yield record

    def _device(self, ordinal: int) -> _Device:
        if ordinal >= _MAX_DEVICES:
            raise _not_a_snapshot(f"it has a GPU numbered {ordinal}")
        if ordinal not in self.devices:
            self.devices[ordinal] = _Device(self._ledger.pool(ordinal, "device", None, "PyTorch"))
        return self.devices[ordinal]

    def _users_line(self, frames: list[Any]) -> str:
        """The innermost line of the user's own code, or failing that of another package."""
        best, best_rank = None, 4
        for frame in frames:
            if not isinstance(frame, dict):
                raise _not_a_snapshot("a frame of a stack trace is not a dict")
            rank = self._rank(_get(frame, "filename", str))
            if rank is not None and rank < best_rank:
                best, best_rank = frame, rank
                if rank == 0:
                    break
        return f"'{best['filename'][-_MAX_TEXT:]}:{_number(best, 'line')}" if best else ""

    def _label(self, record: dict[str, Any]) -> tuple[str, str]:
        """A record's tag and source. Each begins with an apostrophe, as a text of a trace does."""
        tag = _get(record, "user_metadata", str, "")[:_MAX_TEXT]
        if not (frames := _get(record, "frames", list, [])):
            return tag and f"'{tag}", ""
        if id(frames) not in self._sources:
            self._sources[id(frames)] = self._users_line(frames)
        return tag and f"'{tag}", self._sources[id(frames)]

    def add_segments(self, segments: Any) -> None:
        for segment in self._records(segments):
            device = self._device(ordinal := _number(segment, "device"))
            device.final_reserved += _number(segment, "total_size")
            address = _number(segment, "address")
            for block in self._records(segment.get("blocks")):
                size = _number(block, "size")
                if _get(block, "state", str) == "active_allocated":
                    requested = _number(block, "requested_size", size)
                    entry = _Entry(
                        "alloc", ordinal, hex(address), requested, 0, *self._label(block)
                    )
                    device.final_blocks[entry.pointer] = entry
                address += size

    def add_history(self, ordinal: int, events: Any) -> None:
        for event in self._records(events):
            if (action := _get(event, "action", str)) in _IGNORED:
                continue
            message = ""
            if action == "oom":
                message = f"The GPU had {words.size(_number(event, 'device_free', 0))} free."
            pointer, size = hex(_number(event, "addr", 0)), _number(event, "size", 0)
            time = _number(event, "time_us", 0)
            entry = _Entry(action, ordinal, pointer, size, time, *self._label(event), message)
            self._device(ordinal).history.append(entry)


def _allocate(ledger: Ledger, pool: Pool, entry: _Entry, number: int, time: int) -> None:
    ledger.allocate(entry.pointer, (entry.bytes, entry.tag, entry.source, pool, number, time, ""))


def _enter_first_state(ledger: Ledger, device: _Device) -> None:
    """A block is older than the history if the first event at its address is a free, or if it is
    live at the end and its address has no event.
    """
    first = dict(device.final_blocks)
    met = set()
    for entry in device.history:
        if entry.action in ("alloc", "free_requested") and entry.pointer not in met:
            met.add(entry.pointer)
            first.pop(entry.pointer, None)
            if entry.action == "free_requested":
                first[entry.pointer] = entry
    for entry in first.values():
        _allocate(ledger, device.pool, entry, 0, 0)
    growth = sum(_RESERVING.get(entry.action, 0) * entry.bytes for entry in device.history)
    ledger.reserve(device.pool, max(device.final_reserved - growth, 0), 0, 0)


def _replay(ledger: Ledger, pool: Pool, entry: _Entry, number: int, time: int) -> None:
    if entry.action == "alloc":
        _allocate(ledger, pool, entry, number, time)
    elif entry.action == "free_requested":
        ledger.free(pool, entry.pointer, number, time)
    elif entry.action in _RESERVING:
        reserved = (pool.reserved or 0) + _RESERVING[entry.action] * entry.bytes
        ledger.reserve(pool, max(reserved, 0), number, time)
    elif entry.action == "oom":
        about = entry.bytes, entry.tag, entry.source, entry.message
        ledger.fail(Failure(number, time, pool, *about, pool.place.live, pool.place.reserved))
    else:
        ledger.findings.unknown.add(number, "its action is unknown")


def _enter_final_state(ledger: Ledger, device: _Device) -> None:
    """Applies what changed between the history's end and the snapshot, if recording had stopped."""
    live, end = device.pool.place.blocks, (ledger.last_line, ledger.last_time)
    for pointer in [pointer for pointer in live if pointer not in device.final_blocks]:
        ledger.free(device.pool, pointer, *end)
    for pointer, entry in device.final_blocks.items():
        if pointer not in live:
            _allocate(ledger, device.pool, entry, *end)


def _parse(snapshot: Any, ledger: Ledger) -> dict[int, _Device]:
    parser = _Parser(ledger)
    # torch.cuda.memory_snapshot() returns the list of segments alone.
    if isinstance(snapshot, list):
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        raise _not_a_snapshot("it has no segments")
    parser.add_segments(snapshot["segments"])
    for ordinal, events in enumerate(_get(snapshot, "device_traces", list, [])):
        parser.add_history(ordinal, events)
    if not parser.devices:
        raise Refusal("it is a pickle with no segments and no events, so there is nothing to show")
    return parser.devices


def read(file: io.BufferedReader, progress: Progress) -> Ledger:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Refusal(
            f"it is a pickle of more than {words.size(MAX_BYTES)}, which is the limit for a "
            'snapshot; record it with a smaller max_entries, or with stacks="python"'
        )
    ledger = Ledger(Findings("event"), "PyTorch snapshot")
    ledger.ending = SNAPSHOT
    devices = _parse(plain_pickle.load(data, progress), ledger)
    for device in devices.values():
        _enter_first_state(ledger, device)
    histories = [device.history for device in devices.values() if device.history]
    start = min((history[0].time for history in histories), default=0)
    for number, entry in enumerate(heapq.merge(*histories, key=attrgetter("time")), 1):
        ledger.last_time = max(ledger.last_time, entry.time - start)
        ledger.rows = ledger.last_line = number
        try:
            _replay(ledger, devices[entry.device].pool, entry, number, ledger.last_time)
        except Unreadable as error:
            ledger.findings.skipped.add(number, str(error))
    for device in devices.values():
        _enter_final_state(ledger, device)
    if not histories:
        ledger.findings.notes.append(
            "The snapshot has no history, so it shows only what was live when it was taken. "
            "To record one, call torch.cuda.memory._record_memory_history() first."
        )
    ledger.first_line, ledger.timed = 1, ledger.last_time > 0
    ledger.close()
    return ledger
