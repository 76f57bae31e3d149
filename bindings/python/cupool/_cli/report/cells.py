"""Reads numbers, pointers, times and texts, also as spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat

from .problems import Unreadable, quoted

_LIMIT = 1 << 64
# Separators of thousands. The escaped \xa0 is a no-break space from a file that is not UTF-8.
_SPACERS = re.compile(r"(?<=\d)(?:[ '\u2019]|\\xa0)(?=\d{3}(?!\d))")
_EXPONENT = re.compile(r"(\d{1,20})(?:[.,](\d{1,20}))?[eE]\+?(\d{1,2})")
_POINT_ZERO = re.compile(r"(\d+)[.,]0+")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?")
_NULL = re.compile(r"\(nil\)|nullptr|(0x)?0+")
_HEX = re.compile(r"0x[0-9a-f]{1,16}")
_PLAIN_NUMBERS = re.compile(r"(?:[0-9]{0,19}\n)*")
_PLAIN_IDS = re.compile(r"(?:[1-9][0-9]{0,18}\n)*")
_PLAIN_POINTERS = re.compile(r"(?:0x[1-9a-f][0-9a-f]{0,15}\n|\n)*")

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_DISORDER = 60 * _SECOND
_TIME_OF_DAY = re.compile(
    r"(?:[\d./-]{6,10}[ t])?([01]?\d|2[0-4]):([0-5]\d):([0-5]\d|60)(?:[.,:](\d{1,9}))?"
    r" ?(?:([ap])\.? ?m\.?)?"
)
_TIME_OF_HOUR = re.compile(r"([0-5]?\d):([0-5]\d)[.,](\d{1,9})")
_PART_OF_DAY = re.compile(r"0|0[.,]\d+|\d[.,]\d+e-\d\d?")


def word(cell: str) -> str:
    """Normalizes a keyword or a number: lower case, with no padding or leading apostrophe."""
    return unicodedata.normalize("NFKC", cell).strip().removeprefix("'").lower()


def texts(cells: Iterable[str]) -> list[str]:
    bare = map(str.removeprefix, cells, repeat("'"))
    return list(map(partial(unicodedata.normalize, "NFC"), bare))


def text(cell: str) -> str:
    return texts([cell])[0]


def _only_plain(plain: re.Pattern[str], column: Sequence[str]) -> Sequence[str]:
    """Returns the column, with each cell that does not match plain replaced by an empty string.

    Usually every cell matches, so one match of the joined column is tried first.
    """
    if plain.fullmatch("\n".join(column) + "\n"):
        return column
    return [cell if plain.fullmatch(cell + "\n") else "" for cell in column]


def plain_numbers(column: Sequence[str]) -> list[int]:
    """Parses a column of plain digits. Any other cell gives 0, and the caller parses it alone."""
    return [int(cell) if cell else 0 for cell in _only_plain(_PLAIN_NUMBERS, column)]


def plain_pointers(column: Sequence[str], ids: bool) -> Sequence[str]:
    """Returns a column's plain pointers or ids. Any other cell gives an empty string."""
    return _only_plain(_PLAIN_IDS if ids else _PLAIN_POINTERS, column)


def pointer(cell: str) -> str:
    """Returns the address as hex() writes it, or an empty string for a null pointer."""
    plain = word(cell)
    if _NULL.fullmatch(plain):
        return ""
    if not _HEX.fullmatch(plain):
        raise Unreadable(f"the pointer {quoted(cell)} is not a hexadecimal address")
    return hex(int(plain, 16))


class Numbers:
    """Whole numbers. Since none has a fraction, 1.234 and 1,234 can only be grouped digits."""

    def __init__(self, delimiter: str) -> None:
        self._grouping = {",": ",", ";": "."}.get(delimiter)

    def _digits(self, cell: str, name: str) -> tuple[str, bool]:
        plain = _SPACERS.sub("", word(cell))
        if found := _EXPONENT.fullmatch(plain):
            fraction, power = found[2] or "", int(found[3])
            if not fraction[power:].strip("0"):
                return found[1] + fraction[:power].ljust(power, "0"), len(fraction) >= power
        grouped, whole = _GROUPED.fullmatch(plain), _POINT_ZERO.fullmatch(plain)
        if grouped and whole and grouped[2] != self._grouping:
            raise Unreadable(
                f"the {name} {quoted(cell)} could be {whole[1]} or {whole[1]}000; "
                "save the column without separators or decimals"
            )
        if grouped:
            self._grouping = grouped[2]
            return grouped[1].replace(grouped[2], ""), True
        return whole[1] if whole else plain, True

    def rounded(self, cell: str, name: str) -> tuple[int, bool]:
        """The number, and whether all of its digits were there."""
        if (found := _GROUPED.fullmatch(cell)) and found[2] == self._grouping and len(cell) < 20:
            return int(found[1].replace(found[2], "")), True
        digits, exact = (cell, True) if cell.isdecimal() else self._digits(cell, name)
        if not digits.isdecimal():
            raise Unreadable(f"the {name} {quoted(cell)} is not a whole number from 0 up")
        if len(digits) > 40 or (number := int(digits)) >= _LIMIT:
            raise Unreadable(f"the {name} {quoted(cell)} is too large")
        return number, exact or not number

    def identity(self, cell: str, name: str = "id") -> int:
        """Parses an id. One that a spreadsheet has rounded is refused, as it may be another's."""
        number, exact = self.rounded(cell, name)
        if not exact:
            raise Unreadable(f"the {name} {quoted(cell)} may have lost digits")
        return number


def _microseconds(fraction: str | None) -> int:
    return int((fraction or "").ljust(6, "0")[:6])


class Clock:
    """Turns times of day into microseconds since the first."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._elapsed = 0
        self._second = "", 0
        self._cell = ""

    def _read(self, cell: str) -> tuple[int, int]:
        """Returns the time in microseconds, and the period at which its format wraps to 0."""
        plain = word(cell)
        if found := _TIME_OF_DAY.fullmatch(plain):
            hour = int(found[1])
            if found[5]:
                hour = hour % 12 + 12 * (found[5] == "p")
            whole = (hour * 3600 + int(found[2]) * 60 + int(found[3])) * _SECOND
            if len(cell) == 15 and found.start(4) == 9:
                self._second = cell[:9], whole
            return whole + _microseconds(found[4]), _DAY
        if found := _TIME_OF_HOUR.fullmatch(plain):
            return (int(found[1]) * 60 + int(found[2])) * _SECOND + _microseconds(found[3]), _HOUR
        if _PART_OF_DAY.fullmatch(plain):
            return round(float(plain.replace(",", ".")) * _DAY), _DAY
        raise Unreadable(f"the time {quoted(cell)} is not a time of day")

    def __call__(self, cell: str) -> int:
        if cell == self._cell:
            return self._elapsed
        if len(cell) == 15 and cell[:9] == self._second[0] and cell[9:].isdecimal():
            now, period = self._second[1] + int(cell[9:]), _DAY
        else:
            now, period = self._read(cell)
        self._cell = cell
        step = 0 if self._last is None else (now - self._last) % period
        if step > period - _DISORDER:
            # A small step back is another thread's row that was written late, so no time passes.
            return self._elapsed
        self._last = now
        # A step of about 23 hours is taken for the clock going back an hour, as summer time ends.
        if step < _DAY - _HOUR - _DISORDER:
            self._elapsed += step
        return self._elapsed
