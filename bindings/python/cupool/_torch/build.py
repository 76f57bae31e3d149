"""Compiles the C++ allocator against the user's PyTorch, and caches the result."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import _library

OLDEST_MINOR = 9
MAX_SECONDS = 30

_HERE = Path(__file__).parent


class BuildError(Exception):
    """Says why there is no allocator."""


def _cuda_includes(torch_folder: Path, prefix: Path) -> list[Path]:
    """The folders that may have CUDA's headers: pip's, a toolkit's, conda's and Triton's.

    pip's lack a part, which the compiler finds in a later one.
    """
    packages = torch_folder.parent
    return [
        *sorted(packages.glob("nvidia/cu[0-9]*/include"), reverse=True),
        packages / "nvidia/cuda_runtime/include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
        *prefix.glob("targets/*/include"),
        packages / "triton/backends/nvidia/include",
    ]


def _command(torch: Any) -> list[str]:
    major, minor = (int(part) for part in torch.__version__.split(".")[:2])
    if major != 2 or minor < OLDEST_MINOR:
        raise BuildError(
            f"it needs PyTorch 2.{OLDEST_MINOR} or a later 2.x, not {torch.__version__}"
        )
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
        str(_HERE / "allocator.cpp"),
        # The loader finds these by their names, since all four are loaded already.
        *(str(folder / "lib" / name) for name in ("libc10_cuda.so", "libc10.so")),
        str(ours.with_name(_library.file_name("cupool_python"))),
        str(ours),
    ]


def _cached_path(torch: Any, command: list[str]) -> Path:
    """The name changes with anything that would change the file."""
    digest = hashlib.sha256(
        repr((command, torch.version.git_version, platform.libc_ver())).encode()
    )
    sources = [*_HERE.glob("*.h"), *_HERE.glob("*.cpp"), Path(_library.path).with_name("cupool.h")]
    for source in sorted(sources):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cupool")
    return cache / f"torch-{torch.__version__}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def _compile(command: list[str], path: Path) -> None:
    """Processes that start together each build a copy, and rename it into place when whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        print(
            f"cupool: building its allocator for this PyTorch, once, in at most {MAX_SECONDS} s",
            file=sys.stderr,
        )
        built = Path(folder, path.name)
        result = subprocess.run(
            [*command, "-o", str(built)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=MAX_SECONDS,
            check=False,
        )
        if result.returncode:
            lines = result.stderr.splitlines() or [f"it exited with {result.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise BuildError(f"{command[0]} failed: {cause}")
        built.replace(path)


def load(torch: Any) -> ctypes.CDLL:
    """Loads the allocator, and builds it first if the cache has none."""
    command = _command(torch)
    try:
        path = _cached_path(torch, command)
        if not path.exists():
            _compile(command, path)
        return ctypes.CDLL(str(path))
    except subprocess.TimeoutExpired:
        raise BuildError(f"{command[0]} took more than {MAX_SECONDS} s") from None
    except OSError as error:
        raise BuildError(str(error)) from None
