"""Turns a file into lines of text, whatever its compression, encoding and line ends."""

import codecs
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from .problems import Findings, Refusal

# A progress callback is given the bytes read from the file, and the bytes of text that they gave.
Progress = Callable[[int, int], None]

_CHUNK = 1 << 16
_LONGEST_LINE = 1 << 20
_GZIP = b"\x1f\x8b"
_GZIP_TRAILER = 8
_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"BZh": "compressed with bzip2; unpack it",
}


def _encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"([^\0]\0){4}", start):
        return "utf-16-le"
    if re.match(rb"(\0[^\0]){4}", start):
        return "utf-16-be"
    return "utf-8-sig"


class Source:
    """A trace's lines. It never seeks, so the file may be a pipe."""

    def __init__(self, file: BinaryIO, findings: Findings, progress: Progress) -> None:
        self._file = file
        self._findings = findings
        self._progress = progress
        self._done = 0
        self.unfinished = ""
        """The text after the last line end. This and cut_off are set once all lines are read."""
        self.cut_off = False

    def _chunks(self) -> Iterator[bytes]:
        while chunk := self._file.read(_CHUNK):
            self._done += len(chunk)
            yield chunk

    def _cut(self, note: str) -> None:
        self.cut_off = True
        self._findings.notes.append(note)

    def _inflated(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Decompresses gzip up to the first damaged byte.

        The gzip module is not used, since it drops the text that comes just before the damage.
        """
        inflater = zlib.decompressobj(zlib.MAX_WBITS + 16)
        # A crash may leave zeros at the end of the file, which would inflate to plausible text. So
        # zeros are held back until other data follows them.
        zeros = 0
        data = b""
        before = inflater.copy()
        try:
            for chunk in chunks:
                if not (body := chunk.rstrip(b"\0")):
                    zeros += len(chunk)
                    continue
                data, zeros = bytes(min(zeros, _LONGEST_LINE)) + body, len(chunk) - len(body)
                while data := data.lstrip(b"\0") if inflater.eof else data:
                    if inflater.eof:
                        inflater = zlib.decompressobj(zlib.MAX_WBITS + 16)
                    before = inflater.copy()
                    yield inflater.decompress(data)
                    data = inflater.unused_data
        except zlib.error as error:
            try:
                for i in range(len(data)):
                    yield before.decompress(data[i : i + 1])
            except zlib.error:
                pass
            self._cut(
                f"The compressed data is damaged ({error}). It was read as far as it goes, "
                "and rows may be wrong or missing."
            )
            return
        try:
            inflater.decompress(bytes(min(zeros, 2 * _GZIP_TRAILER)))
        except zlib.error:
            pass
        else:
            if inflater.eof:
                return
        self._cut("The compressed file is cut off. It was read as far as it goes.")

    def _text(self) -> Iterator[str]:
        chunks = self._chunks()
        first = next(chunks, b"")
        if first.startswith(_GZIP):
            chunks = self._inflated(itertools.chain([first], chunks))
            first = b""
            while len(first) < 8 and (more := next(chunks, None)) is not None:
                first += more
        for magic, kind in _OTHER_KINDS.items():
            if first.startswith(magic):
                raise Refusal(f"it is {kind}")
        decoder = codecs.getincrementaldecoder(_encoding_of(first))("backslashreplace")
        text = 0
        for chunk in itertools.chain([first], chunks):
            for start in range(0, len(chunk), _CHUNK):
                self._progress(self._done, text + start)
                yield decoder.decode(chunk[start : start + _CHUNK])
            text += len(chunk)
        yield decoder.decode(b"", final=True)

    def batches(self) -> Iterator[list[str]]:
        """The complete lines, many at a time. A run of NULs becomes one."""
        rest = ""
        for more in self._text():
            text = rest + more
            if "\0" in text:
                text = re.sub("\0+", "\0", text)
            held = "\r" if text.endswith("\r") else ""
            if "\r" in text:
                text = text.removesuffix("\r").replace("\r\n", "\n").replace("\r", "\n")
            *lines, rest = text.split("\n")
            rest = rest[:_LONGEST_LINE] + held
            yield lines
        if rest.endswith("\r"):
            yield [rest[:-1]]
        elif rest.endswith("\0"):
            self._cut("The file ends in zero bytes, as after a crash. It was read up to them.")
            self.unfinished = rest[:-1]
        else:
            self.unfinished = rest
