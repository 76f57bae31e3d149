"""The folders that keep the compiled allocator. Every failure here is an OSError.

Loading a library runs its code, so the file and its folder must be ones that no other user can
change. Loading a file that was cut short can end the process with SIGBUS, so each file ends with a
digest of the rest, which the loader ignores.
"""

import contextlib
import ctypes
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

# Returns a cache folder. It is a function so that the temporary folder is made only when it is
# needed: a process that finds the file in the user's cache must write nothing.
Place = Callable[[], Path]

_DIGEST_BYTES = hashlib.sha256().digest_size


def home() -> Path:
    """The user may have linked this folder to another disk, so links are followed."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if base.startswith("~"):
        raise FileNotFoundError(f"{base} is in no known home folder")
    return Path(os.path.realpath(Path(base, "cupool")))


def temporary() -> Path:
    """Makes a private folder. Anyone could have put a link in its place, so none is followed."""
    folder = Path(tempfile.gettempdir(), f"cupool-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    return folder


def _require_own(path: Path, is_right_kind: Callable[[int], bool]) -> None:
    """Refuses a path that another user could change.

    Root may own it too, since a container image is built as root and run as anyone.
    """
    status = path.lstat()
    if not is_right_kind(status.st_mode):
        raise PermissionError(f"{path} is a link, or another wrong kind of file")
    if status.st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{path} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{path} can be written by other users")


def load(path: Path) -> ctypes.CDLL:
    """Loads a file that is whole and the user's own. It writes nothing."""
    _require_own(path.parent, stat.S_ISDIR)
    _require_own(path, stat.S_ISREG)
    data = path.read_bytes()
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        raise OSError(f"{path} is damaged")
    return ctypes.CDLL(str(path))


def _make_folder(folder: Path) -> None:
    """Path.mkdir would leave the parents' modes to the umask, which may let others write there."""
    if not folder.parent.exists():
        _make_folder(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o755)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes the file's folder, and waits until no other process is building the file.

    The system frees the lock when its holder dies. If the file system has no locks, each process
    builds its own copy, which is only slower.
    """
    import fcntl  # Windows lacks it, and imports this module for mem_pool.

    _make_folder(path.parent)
    _require_own(path.parent, stat.S_ISDIR)
    lock = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"cupool: waiting for another process to build {path}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def store(path: Path, library: bytes) -> None:
    """Renames a whole file into place, which leaves any old one intact for those that use it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        staged = Path(folder, path.name)
        staged.write_bytes(library + hashlib.sha256(library).digest())
        staged.chmod(0o644)
        staged.replace(path)
