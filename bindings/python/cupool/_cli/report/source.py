"""Opens a file that may be gzipped, and reads its lines. It never seeks, so a pipe will do."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from .problems import Findings, Refusal

# A progress callback is given how many bytes have been read so far, counted after decompression.
Progress = Callable[[int], None]
Bytes = io.BufferedReader | gzip.GzipFile

GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

_BATCH_CHARACTERS = 1 << 16
_LONGEST_LINE = 1 << 20
_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"BZh": "compressed with bzip2; unpack it",
}


def unpacked(file: io.BufferedReader) -> Bytes:
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


class Source:
    """The lines of a trace."""

    def __init__(self, file: Bytes, findings: Findings, progress: Progress) -> None:
        start = file.peek(8)
        for magic, kind in _OTHER_KINDS.items():
            if start.startswith(magic):
                raise Refusal(f"it is {kind}")
        self._text = io.TextIOWrapper(file, json.detect_encoding(start), "backslashreplace")
        self._findings = findings
        self._progress = progress
        self.unfinished = ""
        """The text after the last line end. It is set once all lines have been read."""

    def _lines(self) -> Iterator[str]:
        """Yields the complete lines. Only the start of a very long line is kept."""
        start = ""
        try:
            for piece in iter(partial(self._text.readline, _LONGEST_LINE), ""):
                if piece[-1] == "\n":
                    yield start or piece[:-1]
                    start = ""
                else:
                    start = start or piece
            self.unfinished = start
        except GZIP_ERRORS:
            self._findings.notes.append(
                "The compressed file is cut off or damaged. It was read as far as it goes, "
                "and rows may be wrong or missing."
            )

    def batches(self) -> Iterator[list[str]]:
        """Yields the complete lines, many at a time."""
        batch: list[str] = []
        done, due = 0, _BATCH_CHARACTERS
        for line in self._lines():
            batch.append(line)
            if (done := done + len(line) + 1) >= due:
                self._progress(done)
                yield batch
                batch, due = [], done + _BATCH_CHARACTERS
        yield batch
