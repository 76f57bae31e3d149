"""cupool under PyTorch: as its global allocator, or behind a torch.cuda.MemPool."""

import ctypes
import os
from typing import Any

import torch

from . import raw
from ._errors import Error
from ._ffi.native import address_of, native
from ._frameworks import Routes, check_pool, keep
from ._pool import Pool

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

# PyTorch calls the hooks until the process ends, so these keep what the hooks use alive until then.
_installed: list[object] = []
_allocators: dict[int, tuple[Pool, Any]] = {}


def _hook(name: str) -> int | None:
    return address_of(native().library[f"cupool_python_torch_{name}"])


def _unsupported(message: str) -> Error:
    return Error(message, raw.CUPOOL_ERROR_NOT_SUPPORTED)


def _forever(pool: Pool) -> int:
    """Returns a handle to the pool that is never released."""
    handle = pool._share()
    value, handle.value = handle.value, 0
    return value


def install(*pools: Pool) -> None:
    """Makes cupool PyTorch's allocator, for good. Call it before PyTorch first uses CUDA.

    Each GPU gets the given pool that is on it, or else its default pool.
    """
    if _installed or torch.cuda.is_initialized():
        raise _unsupported("PyTorch has its allocator already; install before it first uses CUDA")
    if torch.version.cuda is None:
        raise _unsupported("this PyTorch was built without CUDA; install one that has it")
    if os.name == "nt":
        raise _unsupported("install works only on Linux; use mem_pool")
    routes = Routes(pools)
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
    allocator = torch._C._cuda_customAllocator(_hook("alloc"), _hook("free"))
    allocator.set_record_stream_fn(_hook("record_stream"))
    allocator.set_reset_fn(_hook("empty_cache"))
    torch._C._cuda_changeCurrentAllocator(allocator)
    _installed.extend((callback, allocator))


def mem_pool(pool: Pool) -> Any:
    """A torch.cuda.MemPool whose segments come from the pool, for torch.cuda.use_mem_pool."""
    check_pool(pool)
    if _installed:
        raise _unsupported("a MemPool needs PyTorch's own allocator; use it or install, not both")
    if pool.id not in _allocators:
        own = keep(pool)
        hook = native().torch_hook(len(_allocators), _forever(own))
        if not hook:
            raise _unsupported(f"{len(_allocators)} pools are behind MemPools already; reuse one")
        _allocators[pool.id] = own, torch._C._cuda_customAllocator(hook, _hook("free"))
    return torch.cuda.MemPool(_allocators[pool.id][1])
