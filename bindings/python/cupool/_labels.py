"""The tags and source lines that blocks get as they are allocated. native/label.c applies them."""

import contextlib
import os
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator

from . import raw
from ._errors import encoded, refusal
from ._ffi.builtin import provide
from ._ffi.native import native

_MAX_BYTES = raw.cupool_live_block.tag.size - 1

# A block's source is never a line of these packages, wherever they lie, nor of the standard
# library. NumPy is here because its functions pass CuPy's arrays on to CuPy.
_FRAMEWORKS = (
    *("cupool", "numpy"),
    *("torch", "functorch", "torchaudio", "torchvision", "triton"),
    *("cupy", "cupy_backends", "cupyx"),
    *("numba", "numba_cuda"),
)


class _OpenTags(threading.local):
    """A thread's tags, outermost first. Tasks and generators may end theirs in any order."""

    def __init__(self) -> None:
        self.names: dict[object, str] = {}


_open = _OpenTags()


def thread_tag() -> str | None:
    return next(reversed(_open.names.values()), None)


def _apply() -> None:
    native().set_tag((thread_tag() or "").encode())


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Tags the blocks that this thread allocates in a with block, a framework's among them.

    The innermost block's tag applies, unless a call is given one of its own.
    """
    if (text := encoded(name, "tag")) is None:
        raise TypeError("tag must be a str, not None")
    if len(text) > _MAX_BYTES:
        raise refusal(f"the tag is longer than {_MAX_BYTES} bytes; shorten it")
    names, key = _open.names, object()
    try:
        names[key] = name
        _apply()
        yield
    finally:
        names.pop(key, None)
        _apply()


def find_lines(*, is_checking: bool) -> None:
    """From now on each allocation notes the user's line, and for a checked pool each free does."""
    # A line in these folders is blamed only if the stack has none of the user's own. The scripts
    # folder is among them because it holds the launchers of installed programs.
    folders = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("scripts"))
    provide(
        installed_folders=tuple(each + os.sep for each in folders), kinds_of_files=_kinds_of_files
    )
    frame, code = vars(types.FrameType), vars(types.CodeType)
    provide(back_of_frame=frame["f_back"], globals_of_frame=frame["f_globals"])
    provide(file_of_code=code["co_filename"], name_of_module="__name__")
    provide(skipped_packages=frozenset((*_FRAMEWORKS, *sys.stdlib_module_names)))
    # Without the GIL, other threads' frames change while they are read.
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        provide(all_frames=sys._current_frames)
    if is_checking:
        provide(is_checking=True)
        _checking.set()


def note_line() -> None:
    """Call this just before a scope allocates or frees, for a checked pool's reports."""
    if _checking.is_set():
        native().note_line()


# This repeats the native module's is_checking, so that an unchecked scope makes no extra call.
_checking = threading.Event()


# The cache of kind_of in native/label.c: whether each file is the user's, installed or skipped.
_kinds_of_files: dict[str, int] = {}

_setting = os.environ.get("CUPOOL_SOURCE_LINES") or "0"
if _setting not in ("0", "1"):
    raise ImportError(f"CUPOOL_SOURCE_LINES is {_setting!r}; set it to 1 or 0, or unset it")
_checks = os.environ.get("CUPOOL_CHECK") == "1"
if _setting == "1" or _checks:
    find_lines(is_checking=_checks)
