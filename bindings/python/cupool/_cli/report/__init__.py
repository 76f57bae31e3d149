"""python -m cupool report: a trace or a snapshot fills a ledger, from which the page is made."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterator

from . import reader, snapshot, words
from .growth import TOO_SHORT, Growing, growing
from .ledger import Ledger
from .markup import printable
from .page import ordered, page, when
from .problems import Refusal
from .source import Progress, unpacked

_QUIET_BYTES = 1 << 20
_LINES_SHOWN = 20


def _warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Progress:
    """One changing line on a terminal, and a line for each tenth elsewhere."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._shown = ""

    def show(self, message: str) -> None:
        if message != self._shown:
            line = f"\r{message:30}\r" if self._terminal else f"{message}\n"
            print(line, end="", file=sys.stderr, flush=True)
            self._shown = message

    def reading(self, file: io.BufferedReader, done: int) -> None:
        """Shows a share of the file if its position tells one, and otherwise the bytes done."""
        if done < _QUIET_BYTES:
            return
        total = os.fstat(file.fileno()).st_size
        if file.seekable() and file.tell() < total:
            percent = 100 * file.tell() // total
            self.show(f"reading: {percent if self._terminal else percent // 10 * 10}%")
        elif not self._shown.endswith("%"):
            self.show(f"reading: {words.size(1 << done.bit_length() - 1)}")

    def next_step(self, message: str) -> None:
        if self._shown and (message or self._terminal):
            self.show(message)


def read(file: io.BufferedReader, progress: Progress) -> Ledger:
    content = unpacked(file)
    if snapshot.is_pickle(content.peek(2)):
        return snapshot.read(content, progress)
    return reader.read(content, progress)


@contextlib.contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    try:
        if os.path.isdir(path):
            raise Refusal("it is a folder; name a file")
        yield
    except OSError as error:
        raise Refusal(f"cannot {action} {path}: {error.strerror or error}") from None
    except MemoryError:
        raise Refusal(f"cannot {action} {path}: there is not enough memory") from None
    except Refusal as error:
        raise Refusal(f"cannot {action} {path}: {error}") from None


def _check_output(output: str, trace: str) -> None:
    """Refuses a bad output path early, since reading the trace may take long."""
    if not os.path.exists(output):
        if not os.path.isdir(os.path.dirname(os.path.realpath(output))):
            raise Refusal("its folder does not exist")
    elif os.path.exists(trace) and os.path.samefile(output, trace):
        raise Refusal("it is the trace itself; name another file")
    elif not os.access(output, os.W_OK):
        raise Refusal("it is read-only")
    elif os.path.isfile(output) and not output.lower().endswith((".html", ".htm")):
        with open(output, "rb") as file:
            if file.read(15) not in (b"", b"<!DOCTYPE html>"):
                raise Refusal("it exists and is not a page; remove it, or name another file")


def _write(output: str, content: bytes) -> None:
    """Writes the page through a temporary file, so that a failure leaves an older page intact."""
    if os.path.exists(output) and not os.path.isfile(output):
        with open(output, "wb") as device:
            device.write(content)
        return
    output = os.path.realpath(output)
    draft = os.path.join(os.path.dirname(output), f".cupool-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(output):
                os.chmod(draft, stat.S_IMODE(os.stat(output).st_mode))
            file.write(content)
        os.replace(draft, output)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _summarize(ledger: Ledger, grown: Growing, trace: str) -> None:
    for note in ledger.findings.notes:
        _warn(f"{trace}: {note}")
    for fate, problems in ledger.findings.kinds():
        for line, reason in problems.described[:_LINES_SHOWN]:
            _warn(f"{trace}: {ledger.findings.unit} {line} {fate}: {reason}")
        if problems.count > _LINES_SHOWN:
            _warn(f"{trace}: {problems.count - _LINES_SHOWN:,} more {fate}; see the page")
    for place in ordered(ledger)[:_LINES_SHOWN]:
        peak = f"peak {words.size(place.peak)} ({place.peak:,} bytes)"
        if place.peak:
            peak += f" at {when(ledger, place.peak_line, place.peak_time)}"
        _warn(
            f"{place.name}: {peak}; {words.size(place.left_bytes)} {ledger.ending.title.lower()}; "
            f"{words.counted(len(place.refusals.values), 'failed allocation')}"
        )
    if grown.too_short:
        _warn(TOO_SHORT)
    for field, (largest, _) in grown.by_field.items():
        for growth in largest:
            name = f"blocks of {growth.key:,} bytes" if field == "size" else f"{field} {growth.key}"
            _warn(f"keeps growing: {name}, up to {words.size(max(growth.levels))}")


def run(trace: str, output: str) -> int:
    progress = _Progress()
    try:
        with _explained("write", output):
            _check_output(output, trace)
        with _explained("read", trace), open(trace, "rb") as file:
            ledger = read(file, lambda done: progress.reading(file, done))
        progress.next_step("drawing")
        grown = growing(ledger)
        content = page(ledger, grown, os.path.basename(trace)).encode()
        with _explained("write", output):
            _write(output, content)
    except Refusal as error:
        progress.next_step("")
        _warn(f"cupool report: {error}")
        return 1
    progress.next_step("")
    _summarize(ledger, grown, trace)
    _warn(f"wrote {output}")
    return 0
