"""As much of CuPy as its allocator meets, for the simulated driver, where CuPy cannot run."""

import ctypes
import os
import threading
from types import SimpleNamespace

_driver = ctypes.CDLL(os.environ["CUPOOL_DRIVER"])
_context = ctypes.c_void_p()
assert not _driver.cuInit(0) and not _driver.cuDevicePrimaryCtxRetain(ctypes.byref(_context), 0)


class _Current(threading.local):
    def __init__(self):
        assert _driver.cuCtxSetCurrent(_context) == 0
        self.streams = []


_current = _Current()


class ExternalStream:
    def __init__(self, ptr):
        self.ptr = ptr

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *exception):
        _current.streams.pop()

    def synchronize(self):
        assert _driver.cuStreamSynchronize(ctypes.c_void_p(self.ptr)) == 0


class Stream(ExternalStream):
    def __init__(self, null=False, non_blocking=False):
        made = ctypes.c_void_p()
        assert null or _driver.cuStreamCreate(ctypes.byref(made), int(non_blocking)) == 0
        super().__init__(made.value or 0)
        self._foreign_stream_ref = None

    def __del__(self):
        assert not self.ptr or _driver.cuStreamDestroy(ctypes.c_void_p(self.ptr)) == 0


class OutOfMemoryError(MemoryError):
    pass


def _set_allocator(allocator):
    cuda.alloc = allocator


_null = Stream(null=True)
cuda = SimpleNamespace(
    ExternalStream=ExternalStream,
    Stream=Stream,
    MemoryPointer=lambda mem, offset: SimpleNamespace(mem=mem, ptr=mem.ptr + offset),
    UnownedMemory=lambda ptr, size, owner, gpu: SimpleNamespace(
        ptr=ptr, size=size, owner=owner, device_id=gpu
    ),
    get_current_stream=lambda: [_null, *_current.streams][-1],
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(getDevice=lambda: 0),
    set_allocator=_set_allocator,
)
