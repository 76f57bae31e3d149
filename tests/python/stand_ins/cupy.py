"""As much of CuPy as its allocator meets, for the simulated driver, where CuPy cannot run."""

import ctypes
import functools
import os
import threading
from types import SimpleNamespace

PER_THREAD = RELAXED = 2

_driver = ctypes.CDLL(os.environ["CUPOOL_DRIVER"])
_count = ctypes.c_int()
assert not _driver.cuInit(0) and not _driver.cuDeviceGetCount(ctypes.byref(_count))


@functools.cache
def _context(ordinal):
    context = ctypes.c_uint64()
    assert _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal) == 0
    return context.value


def _call(name, *numbers):
    if result := getattr(_driver, name)(*map(ctypes.c_uint64, numbers)):
        raise RuntimeError(f"{name} gave {result}")


class _Current(threading.local):
    def __init__(self):
        self.streams = []
        self.use(0)

    def use(self, ordinal):
        _call("cuCtxSetCurrent", _context(ordinal))
        self.ordinal = ordinal


_current = _Current()


class Graph:
    def __init__(self, graph):
        self.executable = ctypes.c_uint64()
        _call("cuGraphInstantiateWithFlags", ctypes.addressof(self.executable), graph, 0)
        _call("cuGraphDestroy", graph)

    def launch(self, stream):
        _call("cuGraphLaunch", self.executable.value, stream.ptr)

    def __del__(self):
        _call("cuGraphExecDestroy", self.executable.value)


class _BaseStream:
    def __init__(self, ptr):
        self.ptr = ptr

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *exception):
        _current.streams.pop()

    def synchronize(self):
        assert _driver.cuStreamSynchronize(ctypes.c_void_p(self.ptr)) == 0

    def begin_capture(self):
        _call("cuStreamBeginCapture", self.ptr, RELAXED)

    def end_capture(self):
        graph = ctypes.c_uint64()
        _call("cuStreamEndCapture", self.ptr, ctypes.addressof(graph))
        return Graph(graph.value)


class ExternalStream(_BaseStream):
    pass


class Stream(_BaseStream):
    def __init__(self, null=False, non_blocking=False, ptds=False):
        made = ctypes.c_void_p(PER_THREAD if ptds else 0)
        assert null or ptds or _driver.cuStreamCreate(ctypes.byref(made), int(non_blocking)) == 0
        super().__init__(made.value or 0)
        self._foreign_stream_ref = None

    def __del__(self):
        assert self.ptr <= PER_THREAD or _driver.cuStreamDestroy(ctypes.c_void_p(self.ptr)) == 0


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_device(self, src, size):
        _call("cuMemcpyAsync", self.ptr, src.ptr, size, 0)

    def copy_from_device_async(self, src, size, stream=None):
        _call("cuMemcpyAsync", self.ptr, src.ptr, size, (stream or cuda.get_current_stream()).ptr)


def _copy_peer(dst, to, src, source, size, stream=0):
    _call("cuMemcpyPeerAsync", dst, _context(to), src, _context(source), size, stream)


def _can_access_peer(ordinal, peer):
    can = ctypes.c_int()
    assert _driver.cuDeviceCanAccessPeer(ctypes.byref(can), ordinal, peer) == 0
    return can.value


class OutOfMemoryError(MemoryError):
    pass


def _set_allocator(allocator):
    cuda.alloc = allocator


_null = Stream(null=True)
cuda = SimpleNamespace(
    ExternalStream=ExternalStream,
    Stream=Stream,
    MemoryPointer=MemoryPointer,
    UnownedMemory=lambda ptr, size, owner, gpu: SimpleNamespace(
        ptr=ptr, size=size, owner=owner, device_id=gpu
    ),
    get_current_stream=lambda: [_null, *_current.streams][-1],
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        deviceCanAccessPeer=_can_access_peer,
        getDevice=lambda: _current.ordinal,
        getDeviceCount=lambda: _count.value,
        memcpyPeer=_copy_peer,
        memcpyPeerAsync=_copy_peer,
        setDevice=_current.use,
    ),
    set_allocator=_set_allocator,
)
