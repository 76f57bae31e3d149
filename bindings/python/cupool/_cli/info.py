"""python -m cupool info."""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import __version__, _library, raw
from .._device import Device, Location, device_count
from .._errors import Error
from .._pool import Pool
from .report.words import size

# With these set, the pools made here would overwrite the user's trace or be listed at exit.
_DIAGNOSTICS = ("CUPOOL_TRACE", "CUPOOL_LEAKS")
_GPU_POOLS: dict[str, dict[str, Any]] = {
    "stream-ordered pools": {},
    "shareable pools": {"shareable": True},
    "plain pools": {"plain": True},
    "pinned memory": {"kind": "pinned"},
    "managed memory": {"kind": "managed"},
}
_HOST_POOLS: dict[str, dict[str, Any]] = {"pools": {}, "locked memory": {"locked": True}}


def _show(name: str, value: str) -> None:
    print(f"{name:24}{value}")


def _file_of(name: str, function: str) -> str:
    """The file that the system found for a library's name."""
    library = ctypes.CDLL(name)
    if sys.platform == "win32":
        path = ctypes.create_unicode_buffer(32768)
        module = ctypes.c_void_p(library._handle)
        ctypes.WinDLL("kernel32").GetModuleFileNameW(module, path, len(path))
        return path.value or name
    else:
        dl_info = (ctypes.c_char_p * 4)()
        found = ctypes.CDLL(None).dladdr(library[function], dl_info)
        return os.path.realpath(os.fsdecode(dl_info[0] or name)) if found else name


def _driver() -> str:
    """Describes the driver that the library loaded. It gives its version even with no GPU."""
    default = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    name = os.environ.get("CUPOOL_DRIVER") or default
    version = ctypes.c_int()
    try:
        ctypes.CDLL(name).cuDriverGetVersion(ctypes.byref(version))
        file = _file_of(name, "cuDriverGetVersion")
    except OSError:
        return name
    return f"CUDA {version.value // 1000}.{version.value % 1000 // 10}, {file}"


def _answer(attempt: Callable[[], None]) -> str:
    try:
        attempt()
    except Error as error:
        return "no" if error.status == raw.CUPOOL_ERROR_NOT_SUPPORTED else f"failed: {error}"
    return "yes"


def _allocate(device: Device, settings: dict[str, Any]) -> None:
    with Pool(device, direct=True, **settings) as pool, pool.buffer(1):
        pass


def _grant(device: Device, peer: int) -> None:
    with Pool(device) as pool:
        pool.set_access(peer, True)


def _describe(place: Location, gpus: int) -> None:
    title = "Host" if place == "host" else f"GPU {place}"
    print()
    try:
        device = Device(place)
    except Error as error:
        _show(title, f"failed: {error}")
        return
    with device:
        info = device.info
        if place == "host":
            _show(title, f"{info.multiprocessors} processors")
        else:
            _show(title, info.name)
            _show("  compute capability", "{}.{}".format(*info.compute_capability))
            _show("  multiprocessors", str(info.multiprocessors))
        try:
            free, total = device.memory()
            _show("  memory", f"{size(free)} free of {size(total)}")
        except Error as error:
            _show("  memory", f"{size(info.total_bytes)}; measuring what is free failed: {error}")
        for name, settings in (_HOST_POOLS if place == "host" else _GPU_POOLS).items():
            _show(f"  {name}", _answer(partial(_allocate, device, settings)))
        for peer in range(gpus if place != "host" else 0):
            if peer != place:
                _show(f"  access from GPU {peer}", _answer(partial(_grant, device, peer)))


def run() -> int:
    if any(name in os.environ for name in _DIAGNOSTICS):
        # Unsetting them here is too late: the library is loaded, and on Windows it has its own copy
        # of the environment. So start again in a new process.
        clean = {name: value for name, value in os.environ.items() if name not in _DIAGNOSTICS}
        return subprocess.call([sys.executable, "-m", "cupool", "info"], env=clean)
    package = f"{raw.CUPOOL_VERSION_MAJOR}.{raw.CUPOOL_VERSION_MINOR}.{raw.CUPOOL_VERSION_PATCH}"
    _show("Package", f"{package}, {os.path.dirname(raw.__file__)}")
    _show("Library", f"{__version__}, {_file_of(_library.path, 'cupool_version')}")
    _show("Python", f"{platform.python_version()}, {platform.platform()}")
    gpus = 0
    try:
        gpus = device_count()
    except Error as error:
        _show("Driver", f"none: {error}")
    else:
        _show("Driver", _driver())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    _show("GPUs", f"{gpus}" if visible is None else f"{gpus}, with CUDA_VISIBLE_DEVICES={visible}")
    for ordinal in range(gpus):
        _describe(ordinal, gpus)
    _describe("host", gpus)
    return 0
