"""Stream-ordered GPU memory that is safe to release from anywhere.

Start with Device. cupool.torch, cupool.cupy and cupool.numba put a pool under those frameworks, and
are imported on first use. cupool.raw is the C ABI.
"""

import ctypes as _ctypes
import importlib as _importlib
from typing import Any as _Any

from . import raw
from ._blocks import BlockInfo, advise, block_info, free, mark_used
from ._buffer import Buffer
from ._device import Announcement, Device, DeviceInfo, device_count
from ._errors import (
    ArgumentError,
    ClosedError,
    CorruptionError,
    Error,
    OutOfMemoryError,
    PausedError,
)
from ._errors import check as _check
from ._errors import integer as _integer
from ._graphs import GraphHeap
from ._imports import from_cuda_array, from_dlpack
from ._labels import tag
from ._live import LiveBlock, live_blocks
from ._pool import Pool
from ._scope import Scope
from ._settings import PoolSettings, PoolStats
from ._sharing import (
    export_block,
    export_pool,
    import_buffer,
    import_pool,
    receive_buffer,
    send_buffer,
)
from ._stream import Event, Stream

__all__ = [
    "Announcement",
    "ArgumentError",
    "BlockInfo",
    "Buffer",
    "ClosedError",
    "CorruptionError",
    "Device",
    "DeviceInfo",
    "Error",
    "Event",
    "GraphHeap",
    "LiveBlock",
    "OutOfMemoryError",
    "PausedError",
    "Pool",
    "PoolSettings",
    "PoolStats",
    "Scope",
    "Stream",
    "advise",
    "block_info",
    "device_count",
    "export_block",
    "export_pool",
    "free",
    "from_cuda_array",
    "from_dlpack",
    "get_copy_workers",
    "import_buffer",
    "import_pool",
    "live_blocks",
    "mark_used",
    "raw",
    "receive_buffer",
    "send_buffer",
    "set_copy_workers",
    "tag",
]

__version__ = ".".join(str(raw.cupool_version() // unit % 1000) for unit in (1_000_000, 1000, 1))


def get_copy_workers() -> int:
    """The most threads that help with a large copy of pageable memory."""
    count = _ctypes.c_uint32()
    _check(raw.cupool_workers_get_limit(count))
    return count.value


def set_copy_workers(count: int) -> None:
    """Limits the threads that help with a large copy. 0 turns them off.

    A machine with few cores may use fewer than the limit.
    """
    _check(raw.cupool_workers_set_limit(_integer(count, "count", bits=32)))


def __getattr__(name: str) -> _Any:
    if name in ("torch", "cupy", "numba"):
        try:
            return _importlib.import_module(f"{__name__}.{name}")
        except (ImportError, OSError) as error:
            raise AttributeError(f"cupool.{name} needs {name} ({error}); install it") from error
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
