"""Finds the line that allocates a block, if CUPOOL_SOURCE_LINES asks for that."""

import os
import sys
from types import FrameType

from .. import raw

_PACKAGE = os.path.dirname(raw.__file__) + os.sep
_MAX_BYTES = raw.cupool_live_block.source.size - 1

_setting = os.environ.get("CUPOOL_SOURCE_LINES") or "0"
if _setting not in ("0", "1"):
    raise ImportError(f"CUPOOL_SOURCE_LINES is {_setting!r}; set it to 1 or 0, or unset it")
SOURCE_LINES = _setting == "1"


def source_line() -> bytes | None:
    """Returns the caller's "file:line", or None unless CUPOOL_SOURCE_LINES is set.

    A path that is too long for the library is cut at its start.
    """
    frame: FrameType | None = sys._getframe() if SOURCE_LINES else None
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if not frame:
        return None
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}".encode(errors="replace")
    return line[-_MAX_BYTES:].decode(errors="ignore").encode()
