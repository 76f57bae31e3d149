"""cupool under PyTorch: as its global allocator, or behind a torch.cuda.MemPool."""

import ctypes
import dataclasses
import functools
import os
import warnings
from typing import Any

import torch

from . import raw
from ._errors import Error, check
from ._ffi.native import address_of, native
from ._frameworks import Routes, check_pool, keep
from ._pool import Pool
from ._torch import build

__all__ = ["install", "mem_pool"]

# The mangled C++ names that native/torch.c needs to throw PyTorch's exceptions, in the order of its
# struct Torch.
_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
_SYMBOLS = (
    "_ZN3c106detail14torchCheckFailEPKcS2_jS2_",
    "__cxa_allocate_exception",
    "__cxa_throw",
    f"_Z{_STRING}C1EPKcRKS3_",
    f"_Z{_STRING}D1Ev",
    f"_ZN3c105ErrorC1ENS_14SourceLocationE{_STRING}E",
    "_ZTIN3c1016OutOfMemoryErrorE",
)

_SETTERS = (
    "_accelerator_setAllocatorSettings",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
)

_LOST_WITHOUT_BUILD = (
    "memory statistics and snapshots, set_per_process_memory_fraction, cudnn.benchmark, "
    "Transformers' device_map, MemPools, torch.compile's reduce-overhead, NCCL's registration of "
    "tensors, and copies between GPUs that are not peers; graphs that share a pool still run, but "
    "each takes memory of its own"
)


@dataclasses.dataclass
class _Installation:
    """What PyTorch calls until the process ends, which must stay alive until then."""

    routes: Routes
    pool_for: object
    compiled: ctypes.CDLL | None = None
    plugged: object = None


_installed: list[_Installation] = []
_allocators: dict[int, Any] = {}


def _hook(name: str) -> int | None:
    return address_of(native().library[f"cupool_python_torch_{name}"])


def _unsupported(message: str) -> Error:
    return Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)


@functools.cache
def _forever(pool: Pool) -> int:
    """Returns the one handle to the pool that is never released. The cache keeps the object."""
    handle = ctypes.c_uint64()
    check(raw.cupool_share(pool.handle, handle))
    return handle.value


def _warn_of_unread(settings: str, stacklevel: int) -> None:
    """The pinned_ options are for PyTorch's host allocator, which stays as it is."""
    options = [each.strip() for each in settings.split(",")]
    if unread := [each for each in options if each and not each.startswith("pinned_")]:
        warnings.warn(
            f"cupool does not read PyTorch's {','.join(unread)}; set CUPOOL_EXPANDABLE=1 for "
            "expandable segments or CUPOOL_DIRECT=1 for no cache, or give install a Pool",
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


def _plug_in_hooks() -> Any:
    """Installs the C hooks, which need no compiler but answer only some of PyTorch's calls."""
    allocator = torch._C._cuda_customAllocator(_hook("alloc"), _hook("free"))
    allocator.set_record_stream_fn(_hook("record_stream"))
    allocator.set_reset_fn(_hook("empty_cache"))
    torch._C._cuda_changeCurrentAllocator(allocator)
    return allocator


def install(*pools: Pool) -> None:
    """Makes cupool PyTorch's allocator, for good. Call it before PyTorch first uses CUDA.

    Each GPU gets the given pool that is on it, or else its default pool. The first call for a
    version of PyTorch compiles a small C++ class. If it cannot, it warns, and some of PyTorch's
    features do not work.
    """
    if _installed or torch.cuda.is_initialized():
        raise _unsupported("PyTorch has its allocator already; install before it first uses CUDA")
    if torch.version.cuda is None:
        raise _unsupported("this PyTorch was built without CUDA; install one that has it")
    if os.name == "nt":
        raise _unsupported("install works only on Linux; use mem_pool")
    routes = Routes(pools, needs_peers=False)
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10_cuda.so"))
    symbols = [address_of(getattr(library, name, None)) for name in _SYMBOLS]
    if not symbols[0]:
        raise _unsupported("this PyTorch has no error function that cupool knows; use mem_pool")

    def pool_for(ordinal: int) -> int:
        try:
            return _forever(routes[ordinal])
        except Error:
            return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int)(pool_for)
    calls = [address_of(callback), *symbols]
    native().library.cupool_python_torch_start((ctypes.c_void_p * len(calls))(*calls))
    installation = _Installation(routes, callback)
    try:
        installation.compiled = build.load(torch)
    except build.BuildError as error:
        warnings.warn(
            f"cupool could not build its allocator for PyTorch ({error}), so it uses plain hooks, "
            f"under which these do not work: {_LOST_WITHOUT_BUILD}",
            RuntimeWarning,
            stacklevel=2,
        )
    _watch_settings()
    if installation.compiled:
        installation.compiled.cupool_torch_install()
    else:
        installation.plugged = _plug_in_hooks()
    _installed.append(installation)


def _region(installation: _Installation, pool: Pool) -> Any:
    if not installation.compiled:
        raise _unsupported(
            "a MemPool needs PyTorch's own allocator, or cupool's compiled one; mend what install "
            "warned of, or use mem_pool without install"
        )
    ordinal = pool.device.ordinal
    with torch.cuda.device(ordinal):
        made = torch.cuda.MemPool()
    numbers = (*made.id, _forever(installation.routes.add(pool)))
    installation.compiled.cupool_torch_set_region(ordinal, *map(ctypes.c_uint64, numbers))
    return made


def mem_pool(pool: Pool) -> Any:
    """A torch.cuda.MemPool whose memory comes from the pool, for torch.cuda.use_mem_pool.

    After install, its tensors are the pool's blocks. Otherwise PyTorch caches on top of the pool.
    """
    check_pool(pool)
    if _installed:
        return _region(_installed[0], pool)
    if pool.id not in _allocators:
        hook = native().torch_hook(len(_allocators), _forever(keep(pool)))
        if not hook:
            raise _unsupported(f"{len(_allocators)} pools are behind MemPools already; reuse one")
        _allocators[pool.id] = torch._C._cuda_customAllocator(hook, _hook("free"))
    return torch.cuda.MemPool(_allocators[pool.id])
