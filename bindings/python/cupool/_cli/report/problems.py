"""What was wrong with a trace."""

import bisect

_DESCRIBED = 200
_RANGES = 10_000


class Refusal(Exception):
    """A fault that stops the report. The message says why."""


class Unreadable(Exception):
    """One row or cell makes no sense. The message says why."""


def quoted(cell: str) -> str:
    """A cell as a message shows it. Binary data and control characters are never quoted."""
    # Bytes that could not be decoded have been spelled out as \xff.
    if not "".join(cell.split()).isprintable() or "\\x" in cell:
        return "(not text)"
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


class Problems:
    """A list of faulty lines. The first few keep their reasons, and the rest only their numbers."""

    def __init__(self) -> None:
        self.count = 0
        self.described: list[tuple[int, str]] = []
        self._further: list[int] = []

    def add(self, line: int, reason: str) -> None:
        self.count += 1
        if len(self.described) < _DESCRIBED:
            bisect.insort(self.described, (line, reason))
        else:
            self._further.append(line)

    def further_lines(self) -> str:
        ranges: list[list[int]] = []
        for line in sorted(self._further):
            if ranges and line <= ranges[-1][1] + 1:
                ranges[-1][1] = line
            else:
                ranges.append([line, line])
        text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in ranges[:_RANGES])
        return text + (" and later ones" if len(ranges) > _RANGES else "")


class Findings:
    """Faulty rows by what became of them, and notes on the whole file."""

    def __init__(self, unit: str = "line") -> None:
        self.unit = unit
        """What the file's positions count: lines of a trace, or events of a snapshot."""
        self.skipped = Problems()
        self.doubted = Problems()
        self.unknown = Problems()
        self.notes: list[str] = []

    @property
    def row(self) -> str:
        """The word for what is at one position."""
        return "row" if self.unit == "line" else self.unit

    def kinds(self) -> list[tuple[str, Problems]]:
        kinds = [
            ("left out", self.skipped),
            ("read with a doubt", self.doubted),
            ("passed over", self.unknown),
        ]
        return [kind for kind in kinds if kind[1].count]
