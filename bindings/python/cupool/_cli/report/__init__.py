"""python -m cupool report: source, table and reader fill a ledger, from which the page is made."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator

from . import words
from .ledger import Ledger
from .markup import printable
from .page import ordered, page, when
from .problems import Refusal
from .reader import read

_QUIET_BYTES = 1 << 20
_LINES_SHOWN = 20


def _warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Progress:
    """One changing line on a terminal, and a line for each tenth elsewhere."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._terminal = sys.stderr.isatty()
        self._shown = ""

    def show(self, message: str) -> None:
        if message != self._shown:
            line = f"\r{message:30}\r" if self._terminal else f"{message}\n"
            print(line, end="", file=sys.stderr, flush=True)
            self._shown = message

    def reading(self, done: int, text: int) -> None:
        if text < _QUIET_BYTES:
            return
        if self._total:
            percent = min(100, 100 * done // self._total)
            self.show(f"reading: {percent if self._terminal else percent // 10 * 10}%")
        else:
            self.show(f"reading: {words.size(1 << text.bit_length() - 1)}")

    def next_step(self, message: str) -> None:
        if self._shown and (message or self._terminal):
            self.show(message)


@contextlib.contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    try:
        if os.path.isdir(path):
            raise Refusal("it is a folder; name a file")
        yield
    except OSError as error:
        raise Refusal(f"cannot {action} {path}: {error.strerror or error}") from None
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


def _summarize(ledger: Ledger, trace: str) -> None:
    for note in ledger.findings.notes:
        _warn(f"{trace}: {note}")
    for fate, problems in ledger.findings.kinds():
        for line, reason in problems.described[:_LINES_SHOWN]:
            _warn(f"{trace}: line {line} {fate}: {reason}")
        if problems.count > _LINES_SHOWN:
            _warn(f"{trace}: {problems.count - _LINES_SHOWN:,} more {fate}; see the page")
    for place in ordered(ledger)[:_LINES_SHOWN]:
        peak = f"peak {words.size(place.peak)} ({place.peak:,} bytes)"
        if place.peak:
            peak += f" at {when(ledger, place.peak_line, place.peak_time)}"
        _warn(
            f"{place.name}: {peak}; {words.size(place.live)} never freed; "
            f"{words.counted(len(place.refusals.values), 'failed allocation')}"
        )


def run(trace: str, output: str) -> int:
    progress = _Progress(os.path.getsize(trace) if os.path.isfile(trace) else 0)
    try:
        with _explained("write", output):
            _check_output(output, trace)
        with _explained("read", trace), open(trace, "rb") as file:
            ledger = read(file, progress.reading)
        progress.next_step("drawing")
        content = page(ledger, os.path.basename(trace)).encode()
        with _explained("write", output):
            _write(output, content)
    except Refusal as error:
        progress.next_step("")
        _warn(f"cupool report: {error}")
        return 1
    progress.next_step("")
    _summarize(ledger, trace)
    _warn(f"wrote {output}")
    return 0
