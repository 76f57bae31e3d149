"""Gives the rows of each format their meaning."""

import io
import sys
from collections.abc import Sequence

from . import cells
from .ledger import Failure, Ledger, Pool
from .problems import Findings, Refusal, Unreadable, quoted
from .source import Progress, Source
from .table import OWN, PLAIN, RMM, Table, check_version

_ACTIONS = {
    **{name: name for name in ("alloc", "free", "reserved", "fail", "start", "exit")},
    "allocate": "alloc",
    "allocate failure": "fail",
}
_HOST = ("-1", "\u22121", "(1)", "1-")
_MEMORIES = ("device", "host", "pinned", "managed")
_OF_A_POOL = ("device", "memory", "pool", "name")
_OF_A_FAILURE = (*_OF_A_POOL, "bytes", "tag", "source", "detail")
_DISORDER_US = 60_000_000


class _Reader:
    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table = table
        self._ledger = ledger
        self._findings = ledger.findings
        self._numbers = cells.Numbers(table.delimiter)
        self._pools: dict[tuple[str, str, str], Pool] = {}
        self._clock = cells.Clock() if table.format is RMM else None
        self._starts = 0
        self._disordered = False

    def _pool(self, device: str, memory: str, pool: str, name: str) -> Pool:
        if self._table.format is not OWN:
            found = self._ledger.pool(None, "", None, "")
        else:
            kind = cells.word(memory)
            if kind not in _MEMORIES:
                raise Unreadable(f"the memory {quoted(memory)} is none of {', '.join(_MEMORIES)}")
            plain = cells.word(device).replace(",", ".").partition(".0")
            host = plain[0] in _HOST and not plain[2].strip("0e+")
            ordinal = -1 if host else self._numbers.identity(device, "device")
            number = self._numbers.rounded(pool, "pool")[0] if pool.strip() else None
            found = self._ledger.pool(ordinal, kind, number, cells.text(name))
        self._pools[device, memory, pool] = found
        return found

    def _size(self, cell: str, line: int) -> int:
        size, exact = self._numbers.rounded(cell, "size")
        if not exact:
            reason = f"the size {quoted(cell)} may have lost digits, and is taken as {size:,}"
            self._findings.doubted.add(line, reason)
        return size

    def _check_freed(self, cell: str, size: int, allocated_on: int, line: int) -> None:
        """Notes a free whose size differs from its allocation's, since one of the two is wrong."""
        try:
            if not cell.strip() or self._numbers.rounded(cell, "size")[0] == size:
                return
        except Unreadable:
            pass
        reason = f"it frees {quoted(cell)} bytes, but line {allocated_on} allocated {size:,}"
        self._findings.doubted.add(line, reason)

    def _time(self, cell: str, line: int, before: int) -> int:
        """Parses a row's time. If that fails, the row takes the time of the row before it."""
        try:
            if self._clock:
                return self._clock(cell)
            return self._numbers.rounded(cell, "time")[0]
        except Unreadable as error:
            self._findings.doubted.add(line, str(error))
            return before

    def _pointer(self, cell: str) -> str:
        if self._table.format is PLAIN:
            return str(self._numbers.identity(cell))
        return cells.pointer(cell)

    def _fail(self, row: dict[str, str], line: int, time: int) -> None:
        failure = Failure(line, time, None, None, row["tag"], row["source"], row["detail"], 0, 0)
        try:
            if row["bytes"].strip():
                failure.bytes = self._size(row["bytes"], line)
                if row["memory"].strip() or self._table.format is not OWN:
                    where = row["device"], row["memory"], row["pool"]
                    failure.pool = pool = self._pools.get(where) or self._pool(*where, row["name"])
                    failure.live, failure.reserved = pool.place.live, pool.place.reserved
        except Unreadable as error:
            self._findings.doubted.add(line, str(error))
        self._ledger.fail(failure)

    def _unknown_action(self, cell: str, line: int) -> None:
        """Skips an action that a later cupool may have added, and refuses any other.

        Only cupool's own format can gain actions, and those are plain words.
        """
        action = cells.word(cell)
        reason = f"the action {quoted(cell)} is unknown"
        if self._table.format is not OWN or not action.isidentifier() or action == "action":
            raise Unreadable(reason)
        self._findings.unknown.add(line, reason)

    def replay(self, lines: Sequence[int], cell: dict[str, Sequence[str]]) -> bool:
        """Applies rows to the ledger, and returns whether to read more.

        The cells are parsed a column at a time where possible, which is faster than by row.
        """
        ledger, time, rows = self._ledger, self._ledger.last_time, 0
        places = zip(cell["device"], cell["memory"], cell["pool"], strict=True)
        for i, line, action, now, pool, pointer, size, tag, source, detail in zip(
            range(len(lines)),
            lines,
            map(_ACTIONS.get, cell["action"]),
            cells.plain_numbers(cell["time"]) if not self._clock else [0] * len(lines),
            map(self._pools.get, places),
            cells.plain_pointers(cell["pointer"], self._table.format is PLAIN),
            cells.plain_numbers(cell["bytes"]),
            cell["tag"],
            map(sys.intern, cell["source"]),
            cell["detail"],
            strict=True,
        ):
            try:
                if not (action := action or _ACTIONS.get(cells.word(cell["action"][i]))):
                    if any(column[i].strip() for column in cell.values()):
                        self._unknown_action(cell["action"][i], line)
                    continue
                if not now:
                    now = self._time(when, line, time) if (when := cell["time"][i]) else time
                if now > time:
                    time = now
                elif time - now > _DISORDER_US and action != "start":
                    self._run_backwards(line)
                if action == "fail":
                    self._fail({field: cell[field][i] for field in _OF_A_FAILURE}, line, time)
                elif action == "start":
                    if not self._start(detail, line):
                        break
                elif action == "exit":
                    ledger.begin_exit(line, time)
                else:
                    pool = pool or self._pool(*(cell[field][i] for field in _OF_A_POOL))
                    if action == "free":
                        if pointer := pointer or self._pointer(cell["pointer"][i]):
                            block = ledger.free(pool, pointer, line, time)
                            if size != block[0]:
                                self._check_freed(cell["bytes"][i], block[0], block[4], line)
                    else:
                        size = size or self._size(cell["bytes"][i], line)
                        if action == "reserved":
                            ledger.reserve(pool, size, line, time)
                        elif pointer := pointer or self._pointer(cell["pointer"][i]):
                            ledger.allocate(pointer, (size, tag, source, pool, line, time, detail))
                        elif size:
                            raise Unreadable("it allocates bytes at a null pointer")
                rows += 1
            except Unreadable as error:
                self._findings.skipped.add(line, str(error))
        ledger.rows += rows
        ledger.first_line = ledger.first_line or lines[0]
        ledger.last_line, ledger.last_time = line, time
        ledger.timed = time > 0 and not self._disordered
        return self._starts < 2

    def _run_backwards(self, line: int) -> None:
        if not self._disordered:
            self._findings.notes.append(
                f"Time runs backwards at line {line}. If rows were sorted, the figures are wrong."
            )
        self._disordered = True

    def _start(self, detail: str, line: int) -> bool:
        """Handles a trace's start row, and returns whether to read more.

        A second one begins another process's trace, whose pointers and pools are unrelated.
        """
        self._starts += 1
        if self._starts > 1:
            note = f"Another trace starts at line {line}, and was not read. Split the file there."
            self._findings.notes.append(note)
            return False
        check_version(detail)
        return True


def read(file: io.BufferedReader, progress: Progress) -> Ledger:
    findings = Findings()
    table = Table(Source(file, progress), findings)
    ledger = Ledger(findings, table.format.name)
    reader = _Reader(table, ledger)
    for lines, columns in table.batches():
        if not reader.replay(lines, columns):
            break
    ledger.close()
    if not ledger.rows:
        if problems := findings.skipped.described or findings.unknown.described:
            line, reason = problems[0]
            raise Refusal(f"none of its rows can be read; line {line}: {reason}")
        raise Refusal("it has a header and no rows")
    return ledger
