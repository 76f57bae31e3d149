"""Finds a trace's header, and splits its lines into cells."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .problems import Findings, Refusal, Unreadable, quoted
from .source import Source

# Some rows: the numbers of their lines, and each field's cells, empty if it has no column.
Batch = tuple[Sequence[int], dict[str, Sequence[str]]]

_VERSION = 1
_HEADER_WITHIN = 100
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Format:
    """Each dict maps a field to the name of its column, in lower case and without punctuation."""

    name: str
    needed: dict[str, str]
    optional: dict[str, str]


OWN = Format(
    "cupool trace",
    {name: name for name in ("action", "device", "memory", "pool", "pointer", "bytes")},
    {"time": "timeus", "name": "poolname", "tag": "tag", "source": "source", "detail": "detail"},
)
RMM = Format(
    "RMM log", {"action": "action", "pointer": "pointer", "bytes": "size"}, {"time": "time"}
)
PLAIN = Format("three-column trace", {"action": "action", "pointer": "id", "bytes": "bytes"}, {})


def check_version(text: str) -> None:
    found = re.search(r"cupool trace (\d{1,9})", text)
    if found and int(found[1]) > _VERSION:
        raise Refusal(
            f"it is a trace of version {found[1]}, and this cupool reads up to version {_VERSION}; "
            "upgrade cupool"
        )


def _reader(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _split(line: str, delimiter: str) -> list[str]:
    if "\0" in line:
        raise Unreadable("it holds zero bytes")
    try:
        return next(_reader([line], delimiter))
    except csv.Error as error:
        reason = "a cell is too long" if "limit" in str(error) else "its quotes do not pair up"
        raise Unreadable(reason) from None


def _names(line: str, delimiter: str) -> list[str]:
    try:
        return [re.sub(r"[\W_]", "", cell).lower() for cell in _split(line, delimiter)]
    except Unreadable:
        return []


class Table:
    """Splits lines into cells. No cell spans lines, so a stray quote spoils only its own row."""

    def __init__(self, source: Source, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self._batches = source.batches()
        self._lines: list[str] = []
        for batch in self._batches:
            self._lines += batch
            if len(self._lines) > _HEADER_WITHIN:
                break
        self._header, self.delimiter, names, self.format = self._find_header()
        self.width = len(names)
        self.columns: dict[str, int] = {}
        for field, name in (self.format.needed | self.format.optional).items():
            if names.count(name) > 1:
                raise Refusal(f"line {self._header} has two columns named {name}; remove one")
            if name in names:
                self.columns[field] = names.index(name)
        # A spreadsheet may leave out the empty cells that end a row, and only texts can be empty.
        texts = [self.columns.get(field) for field in ("tag", "source", "detail")]
        self._least = 1 + max(i for i in range(self.width) if names[i] and i not in texts)

    def _find_header(self) -> tuple[int, str, list[str], Format]:
        lines = [*self._lines, self._source.unfinished][:_HEADER_WITHIN]
        lack = ""
        for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
            names = _names(line, delimiter)
            if "action" not in names:
                continue
            missing = []
            for each in (OWN, RMM, PLAIN):
                missing.append([name for name in each.needed.values() if name not in names])
                if not missing[-1]:
                    return number, delimiter, names, each
            nearest = missing[0 if "timeus" in names else 1 if "thread" in names else 2]
            lack = lack or f"the header on line {number} lacks the column {' and '.join(nearest)}"
        check_version("\n".join(lines))
        if not any(line.strip() for line in lines):
            raise Refusal("it is empty")
        raise Refusal(
            f"{lack or 'it is not a trace, since it has no header of one'}; pass a file from "
            "CUPOOL_TRACE, a PyTorch memory snapshot, a file with the columns action,id,bytes, or "
            "an RMM log (Thread,Time,Action,Pointer,Size,Stream)"
        )

    def _is_blank(self, text: str) -> bool:
        return not text.strip(' \t"\x1a' + self.delimiter)

    def _row(self, line: str) -> list[str]:
        """A line's cells, or none for a blank line."""
        if self._is_blank(line):
            return []
        row = _split(line, self.delimiter)
        if len(row) == 1 and self.delimiter in row[0]:
            # A spreadsheet that expected another delimiter took the line for one cell.
            row = _split(row[0], self.delimiter)
        if not self._least <= len(row) <= self.width:
            raise Unreadable(f"it has {len(row)} of {self.width} cells: {quoted(line)}")
        return row

    def _doubt_end(self, row: list[str], number: int, why: str) -> None:
        if len(row) - 1 in (self.columns["bytes"], self.columns["pointer"]):
            self._findings.doubted.add(number, f"{why}, so {quoted(row[-1])} may be cut short")

    def _one_by_one(self, lines: list[str], first: int) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines, first):
            try:
                if row := self._row(line):
                    if len(row) < self.width:
                        self._doubt_end(row, number, "it ends early")
                    yield number, row + [""] * (self.width - len(row))
            except Unreadable as error:
                self._findings.skipped.add(number, str(error))

    def _last(self, line: str, number: int) -> Iterator[tuple[int, list[str]]]:
        """Handles a last line with no line end. It may be whole, or cut short by a crash."""
        try:
            if not (row := self._row(line)):
                return
            short = len(row) < self.width
        except Unreadable:
            short = True
        if short:
            self._findings.skipped.add(number, "it is cut off")
            return
        self._doubt_end(row, number, "it has no line end")
        yield number, row

    def _columns(self, numbers: Sequence[int], rows: Sequence[list[str]]) -> Batch:
        columns = list(zip(*rows, strict=True))
        found: dict[str, Sequence[str]] = defaultdict(lambda: ("",) * len(rows))
        found.update((field, columns[i]) for field, i in self.columns.items())
        return numbers, found

    def _gathered(self, numbered: Iterator[tuple[int, list[str]]]) -> Iterator[Batch]:
        if rows := dict(numbered):
            yield self._columns(list(rows), list(rows.values()))

    def _parsed(self, lines: list[str], first: int) -> Iterator[Batch]:
        try:
            rows = list(_reader(lines, self.delimiter))
        except csv.Error:
            rows = []
        regular = len(rows) == len(lines) and set(map(len, rows)) == {self.width}
        if regular and "\0" not in "".join(lines):
            yield self._columns(range(first, first + len(rows)), rows)
        else:
            yield from self._gathered(self._one_by_one(lines, first))

    def batches(self) -> Iterator[Batch]:
        number = self._header + 1
        for lines in itertools.chain([self._lines[self._header :]], self._batches):
            # A few kilobytes of gzip can hold millions of blank lines, too many to parse.
            if not self._is_blank("".join(lines)):
                yield from self._parsed(lines, number)
            number += len(lines)
        if self._header <= len(self._lines):
            yield from self._gathered(self._last(self._source.unfinished, number))
