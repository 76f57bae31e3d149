"""cupool under PyTorch: as its global allocator, or behind a torch.cuda.MemPool."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from . import raw
from ._errors import Error, check
from ._ffi.builtin import provide
from ._ffi.native import address_of, native
from ._frameworks import Routes, check_pool, keep
from ._pool import Pool
from ._torch import build, sharing

__all__ = ["install", "mem_pool", "region"]

_SETTERS = (
    "_accelerator_setAllocatorSettings",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
)


@dataclasses.dataclass
class _Installation:
    routes: Routes
    allocator: ctypes.CDLL


_installed: list[_Installation] = []

# Without install, PyTorch's allocator for each pool's id. The nth uses hook n of native/torch.c.
_allocators: dict[int, Any] = {}
_allocators_lock = threading.Lock()


def _unsupported(message: str) -> Error:
    return Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)


@functools.cache
def _forever(pool: Pool) -> int:
    """Returns a handle that is never released, for native code. A pool always gets the same one.

    functools.cache also keeps the Pool object alive, and with it the pool's pressure callbacks.
    """
    handle = ctypes.c_uint64()
    check(raw.cupool_share(pool.handle, handle))
    return handle.value


def _warn_of_unread(settings: str, stacklevel: int) -> None:
    """Warns of each option but the pinned_ ones, which PyTorch's host allocator still reads."""
    options = [each.strip() for each in settings.split(",")]
    if unread := [each for each in options if each and not each.startswith("pinned_")]:
        warnings.warn(
            f"cupool does not read PyTorch's {','.join(unread)}; its pools are expandable "
            "unless CUPOOL_EXPANDABLE=0, CUPOOL_DIRECT=1 gives no cache, and install takes a Pool",
            RuntimeWarning,
            stacklevel=stacklevel,
        )


def _watch_settings() -> None:
    """Warns of settings for PyTorch's own allocator, in the environment and whenever they are set.

    PyTorch tells no other allocator of them, so this has to wrap its function.
    """
    given = [os.environ.get(name, "") for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")]
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        given.append("PYTORCH_NO_CUDA_MEMORY_CACHING")
    _warn_of_unread(",".join(given), 4)

    def set_settings(original: Any, settings: str) -> Any:
        _warn_of_unread(settings, 3)
        return original(settings)

    for name in _SETTERS:
        if hasattr(torch._C, name):
            setattr(torch._C, name, functools.partial(set_settings, getattr(torch._C, name)))


def _pool_for(routes: Routes, ordinal: int) -> int:
    """native/torch.c calls this for a GPU's first tensor. 0 means that the GPU has no pool."""
    try:
        return _forever(routes[ordinal])
    except Error:
        return 0


def install(*pools: Pool) -> None:
    """Makes cupool PyTorch's allocator, for good. Call it before PyTorch first uses CUDA.

    Each GPU gets the given pool that is on it, or else its default pool, which is expandable
    unless it exists already. The first call for a version of PyTorch compiles a small C++ class.
    If it cannot, it raises cupool.Error and changes nothing.
    """
    if _installed or torch.cuda.is_initialized():
        raise _unsupported("PyTorch has its allocator already; install before it first uses CUDA")
    if torch.version.cuda is None:
        raise _unsupported("this PyTorch was built without CUDA; install one that has it")
    if os.name == "nt":
        raise _unsupported("install works only on Linux; use mem_pool")
    try:
        allocator = build.load(torch)
    except build.BuildError as error:
        raise _unsupported(
            f"cupool could not build its allocator for PyTorch: {error}. Mend that; or run `python "
            "-m cupool build-torch` where there is a compiler, as in an image's build stage, and "
            "keep its cache; or use cupool.torch.mem_pool without install, which compiles nothing"
        ) from None
    routes = Routes(pools, needs_peers=False)
    _watch_settings()
    sharing.install(torch, allocator)
    provide(torch_pool_for=functools.partial(_pool_for, routes))
    allocator.cupool_torch_install()
    _installed.append(_Installation(routes, allocator))


@contextlib.contextmanager
def region(pool: Pool) -> Iterator[None]:
    """Within the block, this thread's tensors on the pool's GPU come from that pool.

    That covers its backward passes, which then run on this thread, and the graphs that it captures.
    PyTorch's own state stays outside, so that other work can go on while the pool is paused.
    """
    ordinal = check_pool(pool)
    if not _installed:
        raise _unsupported("a region needs cupool as the allocator; call install, or use mem_pool")
    swap = _installed[0].allocator.cupool_torch_swap_region
    swap.argtypes, swap.restype = [ctypes.c_int, ctypes.c_uint64], ctypes.c_uint64
    outer = swap(ordinal, _forever(_installed[0].routes.add(pool)))
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        swap(ordinal, outer)


def _mem_pool_as_region(installation: _Installation, pool: Pool) -> Any:
    """Makes a plain MemPool, and tells the installed allocator to serve it from the pool."""
    ordinal = pool.device.ordinal
    with torch.cuda.device(ordinal):
        made = torch.cuda.MemPool()
    numbers = (*made.id, _forever(installation.routes.add(pool)))
    installation.allocator.cupool_torch_set_region(ordinal, *map(ctypes.c_uint64, numbers))
    return made


def mem_pool(pool: Pool) -> Any:
    """A torch.cuda.MemPool whose memory comes from the pool, for torch.cuda.use_mem_pool.

    After install, its tensors are the pool's blocks. Otherwise PyTorch caches on top of the pool.
    """
    check_pool(pool)
    if _installed:
        return _mem_pool_as_region(_installed[0], pool)
    with _allocators_lock:
        if pool.id not in _allocators:
            count = len(_allocators)
            hook = native().torch_hook(count, _forever(keep(pool)))
            if not hook:
                raise _unsupported(f"{count} pools are behind MemPools already; reuse one")
            free = address_of(native().library.cupool_python_torch_free)
            _allocators[pool.id] = torch._C._cuda_customAllocator(hook, free)
    return torch.cuda.MemPool(_allocators[pool.id])
