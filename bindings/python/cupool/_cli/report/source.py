"""Opens a file that may be gzipped, and reads its lines. It never seeks, so a pipe will do."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from .problems import Refusal

# A progress callback is given how many bytes have been read so far, counted after decompression.
Progress = Callable[[int], None]

_BATCH_CHARACTERS = 1 << 16
_LONGEST_LINE = 1 << 20
_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"BZh": "compressed with bzip2; unpack it",
}


def unpacked(file: io.BufferedReader) -> io.BufferedReader:
    """Inflates a gzip whole, since only the checksum at its end shows that any row is right."""
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return file
    try:
        return io.BufferedReader(io.BytesIO(gzip.decompress(file.read())))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Refusal(f"it is a gzip file that is cut off or damaged ({error})") from None


class Source:
    """The lines of a trace."""

    def __init__(self, file: io.BufferedReader, progress: Progress) -> None:
        start = file.peek(8)
        for magic, kind in _OTHER_KINDS.items():
            if start.startswith(magic):
                raise Refusal(f"it is {kind}")
        self._text = io.TextIOWrapper(file, json.detect_encoding(start), "backslashreplace")
        self._progress = progress
        self.unfinished = ""
        """The text after the last line end. It is set once all lines have been read."""

    def batches(self) -> Iterator[list[str]]:
        """Yields the complete lines, many at a time. Only the start of a very long line is kept."""
        start, done = "", 0
        for text in iter(partial(self._text.read, _BATCH_CHARACTERS), ""):
            lines = text.split("\n")
            lines[0] = (start + lines[0])[:_LONGEST_LINE]
            start = lines.pop()
            self._progress(done := done + len(text))
            yield lines
        self.unfinished = start
