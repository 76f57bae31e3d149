"""Compiles the C++ allocator against the user's PyTorch, or finds it in the cache."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _library, raw
from . import cache

OLDEST_MINOR = 9

_SOURCES = Path(_library.path).with_name("torch_allocator")
_TORCH_LIBRARIES = ("libc10_cuda.so", "libc10.so")


class BuildError(Exception):
    """Says why there is no allocator."""


def _cuda_includes(torch_folder: Path, prefix: Path) -> list[Path]:
    """The folders that may have CUDA's headers: pip's, a toolkit's, conda's and Triton's.

    pip's packages lack some of the headers, which the compiler then finds in a later folder.
    """
    packages = torch_folder.parent
    return [
        *sorted(packages.glob("nvidia/cu[0-9]*/include"), reverse=True),
        packages / "nvidia/cuda_runtime/include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
        *prefix.glob("targets/*/include"),
        packages / "triton/backends/nvidia/include",
    ]


def _minor_version(torch: Any) -> int:
    major, minor = (int(part) for part in torch.__version__.split(".")[:2])
    if major != 2 or minor < OLDEST_MINOR:
        raise BuildError(
            f"it needs PyTorch 2.{OLDEST_MINOR} or a later 2.x, not {torch.__version__}"
        )
    return minor


def _command(torch: Any, minor: int) -> list[str]:
    folder, ours = Path(torch.__file__).parent, Path(_library.path)
    # conda keeps PyTorch's libraries and headers in the environment's own folders.
    prefix = (folder / "lib/libc10.so").resolve().parent.parent
    includes = [folder / "include", *_cuda_includes(folder, prefix)]
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        "-std=c++20" if minor >= 12 else "-std=c++17",
        *("-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", f"-DTORCH_MINOR={minor}"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        f"-I{ours.parent}",
        *(f"-isystem{each}" for each in includes if each.is_dir()),
        f"-idirafter{prefix / 'include'}",
        str(_SOURCES / "allocator.cpp"),
        # These four libraries are loaded before the allocator is, so it needs no search path.
        *(str(folder / "lib" / name) for name in _TORCH_LIBRARIES),
        str(ours.with_name(_library.file_name("cupool_python"))),
        str(ours),
    ]


def _file_name(torch: Any) -> str:
    """The cached file's name, with a hash of everything that decides whether it fits this process.

    It depends on no path, compiler or header of CUDA's, since an image that is given a filled cache
    may have none of those that its build stage had.
    """
    versions = (str(torch.__version__), torch.version.git_version, torch.version.cuda)
    system = (torch._C._GLIBCXX_USE_CXX11_ABI, platform.libc_ver(), raw.cupool_version())
    digest = hashlib.sha256(repr((versions, system)).encode())
    for file in (
        *sorted([*_SOURCES.glob("*.h"), *_SOURCES.glob("*.cpp")]),
        Path(__file__),  # for the compiler's options
        Path(_library.path).with_name("cupool.h"),
        *(Path(torch.__file__).parent / "lib" / name for name in _TORCH_LIBRARIES),
    ):
        digest.update(file.read_bytes())
    return f"torch-{torch.__version__}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def _compile(torch: Any, minor: int) -> bytes:
    try:
        command = _command(torch, minor)
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "allocator.so")
            result = subprocess.run(
                [*command, "-o", str(built)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if not result.returncode:
                return built.read_bytes()
    except (OSError, ValueError) as error:
        raise BuildError(f"the C++ compiler, c++ or CXX, could not be run ({error})") from None
    lines = result.stderr.splitlines() or [f"it exited with {result.returncode}"]
    cause = next((line for line in lines if "error" in line), lines[-1])
    raise BuildError(f"{command[0]} failed ({cause})")


def _find(name: str, places: Sequence[cache.Place]) -> ctypes.CDLL | None:
    """Loads the first usable copy. One that fails, as for a newer libstdc++, counts as missing."""
    for place in places:
        with contextlib.suppress(OSError):
            return cache.load(place() / name)
    return None


def load(torch: Any, places: Sequence[cache.Place] = (cache.home, cache.temporary)) -> ctypes.CDLL:
    """Loads the allocator. If no place has it, this builds it for the first that can keep it."""
    minor = _minor_version(torch)
    try:
        name = _file_name(torch)
    except OSError as error:
        raise BuildError(f"a file that it is built from cannot be read ({error})") from None
    if found := _find(name, places):
        return found
    built, causes = b"", []
    # Every lock is kept to the end. If the first place turns out to be full, the processes that
    # wait there then find the file in the second.
    with contextlib.ExitStack() as locks:
        for place in places:
            try:
                path = place() / name
                locks.enter_context(cache.locked(path))
                if found := _find(name, places):
                    return found
                if not built:
                    print("cupool: building its allocator for this PyTorch, once", file=sys.stderr)
                    built = _compile(torch, minor)
                cache.store(path, built)
                return cache.load(path)
            except OSError as error:
                causes.append(str(error))
    raise BuildError(
        f"its cache, which XDG_CACHE_HOME can move, is not usable ({'; '.join(causes)})"
    )
