"""Gives the rows of each format their meaning."""

import operator
from collections.abc import Callable
from typing import BinaryIO

from . import cells
from .ledger import Failure, Ledger, Pool
from .problems import Findings, Refusal, Unreadable, quoted
from .source import Progress, Source
from .table import OWN, PLAIN, RMM, Table, check_version

_ACTIONS = {
    **{name: name for name in ("alloc", "free", "reserved", "fail", "start")},
    "allocate": "alloc",
    "allocate failure": "fail",
}
_HOST = ("-1", "\u22121", "(1)", "1-")
_MEMORIES = ("device", "host", "pinned", "managed")
_DISORDER_US = 60_000_000


class _Reader:
    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table = table
        self._ledger = ledger
        self._findings = ledger.findings
        self._numbers = cells.Numbers(table.delimiter)
        self._pools: dict[tuple[str, str, str], Pool] = {}
        self._started = self._disordered = False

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
        if cell.isdecimal() and len(cell) < 20:
            return int(cell)
        size, exact = self._numbers.rounded(cell, "size")
        if not exact:
            reason = f"the size {quoted(cell)} may have lost digits, and is taken as {size:,}"
            self._findings.doubted.add(line, reason)
        return size

    def _check_freed(self, cell: str, size: int, allocated_on: int, line: int) -> None:
        """A free needs only its pointer, but another size means that one of two rows is wrong."""
        try:
            if not cell.strip() or self._numbers.rounded(cell, "size")[0] == size:
                return
        except Unreadable:
            pass
        reason = f"it frees {quoted(cell)} bytes, but line {allocated_on} allocated {size:,}"
        self._findings.doubted.add(line, reason)

    def _microseconds(self, cell: str) -> int:
        if cell.isdecimal() and len(cell) < 20:
            return int(cell)
        return self._numbers.rounded(cell, "time")[0]

    def _fail(self, row: tuple[str, ...], line: int, time: int) -> None:
        _, _, device, memory, number, name, _, size, tag, source, detail = row
        failure = Failure(line, time, None, None, tag, source, detail, 0, 0)
        try:
            if size.strip():
                failure.bytes = self._size(size, line)
                if memory.strip() or self._table.format is not OWN:
                    pool = self._pools.get((device, memory, number))
                    failure.pool = pool = pool or self._pool(device, memory, number, name)
                    failure.live, failure.reserved = pool.place.live, pool.place.reserved
        except Unreadable as error:
            self._findings.doubted.add(line, str(error))
        self._ledger.fail(failure)

    def _unknown_action(self, row: tuple[str, ...], line: int) -> None:
        """A later release may add actions, which are plain words. The other formats have none."""
        action = cells.word(row[0])
        if not "".join(row).strip():
            return
        if self._table.format is not OWN or not action.isidentifier() or action == "action":
            raise Unreadable(f"the action {quoted(row[0])} is unknown")
        self._findings.unknown.add(line, f"the action {quoted(action)} is unknown")

    def run(self) -> None:
        table, ledger = self._table, self._ledger
        fields = "action time device memory pool name pointer bytes tag source detail"
        # A column that is absent is read from an empty cell, which is added to each row.
        pick = operator.itemgetter(*(table.columns.get(field, -1) for field in fields.split()))
        clock: Callable[[str], int] = cells.Clock() if table.format is RMM else self._microseconds
        address: Callable[[str], str] = self._id if table.format is PLAIN else cells.pointer
        pools = self._pools
        time = line = rows = 0
        for line, all_cells in table.rows():
            all_cells.append("")
            row = pick(all_cells)
            action, when, device, memory, number, name, key, size, tag, source, detail = row
            try:
                if not (action := _ACTIONS.get(action) or _ACTIONS.get(cells.word(action))):
                    self._unknown_action(row, line)
                    continue
                if when:
                    try:
                        if (now := clock(when)) > time:
                            time = now
                        elif now < time - _DISORDER_US:
                            self._run_backwards(line)
                    except Unreadable as error:
                        self._findings.doubted.add(line, f"{error}; it has the time before it")
                if action == "fail":
                    self._fail(row, line, time)
                elif action == "start":
                    if not self._start(detail, line):
                        break
                else:
                    pool = pools.get((device, memory, number))
                    pool = pool or self._pool(device, memory, number, name)
                    if action == "reserved":
                        ledger.reserve(pool, self._size(size, line), line, time)
                    elif pointer := address(key):
                        if action == "free":
                            block = ledger.free(pool, pointer, line, time)
                            if size != str(block[0]):
                                self._check_freed(size, block[0], block[4], line)
                        else:
                            count = self._size(size, line)
                            ledger.allocate(pointer, (count, tag, source, pool, line, time, detail))
                    elif action == "alloc" and self._size(size, line):
                        raise Unreadable("it allocates bytes at a null pointer")
                rows += 1
                ledger.first_line = ledger.first_line or line
            except Unreadable as error:
                self._findings.skipped.add(line, str(error))
        ledger.rows, ledger.last_line, ledger.last_time = rows, line, time
        ledger.timed = time > 0 and not self._disordered

    def _id(self, cell: str) -> str:
        if cell.isdecimal() and "1" <= cell[0] <= "9":
            return cell
        return str(self._numbers.identity(cell))

    def _run_backwards(self, line: int) -> None:
        if not self._disordered:
            self._findings.notes.append(
                f"Time runs backwards at line {line}. If rows were sorted, the figures are wrong."
            )
        self._disordered = True

    def _start(self, detail: str, line: int) -> bool:
        """Whether to go on. Another process's pointers and pools have nothing to do with these."""
        if self._started:
            note = f"Another trace starts at line {line}, and was not read. Split the file there."
            self._findings.notes.append(note)
            return False
        check_version(detail)
        self._started = True
        return True


def read(file: BinaryIO, progress: Progress) -> Ledger:
    findings = Findings()
    table = Table(Source(file, findings, progress), findings)
    ledger = Ledger(findings)
    ledger.format = table.format.name
    _Reader(table, ledger).run()
    ledger.close()
    if not ledger.rows and findings.skipped.count:
        line, reason = findings.skipped.described[0]
        raise Refusal(f"none of its rows can be read; line {line}: {reason}")
    return ledger
