"""Makes a green context's stream, on the driver that CUPOOL_DRIVER names or else the real one."""

import contextlib
import ctypes
import os
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

FIRST_VERSION = 12050
RESOURCE_SM = DEFAULT_STREAM = NON_BLOCKING = 1


def call(name, version, *arguments):
    library = ctypes.CDLL(os.environ.get("CUPOOL_DRIVER") or "libcuda.so.1")
    function = ctypes.CFUNCTYPE(c_int)()
    found = library.cuGetProcAddress_v2(name.encode(), byref(function), version, c_uint64(1), None)
    assert found == 0 and function(*arguments) == 0, name


def driver_version():
    version = c_int()
    call("cuDriverGetVersion", 2020, byref(version))
    return version.value


@contextlib.contextmanager
def stream_on(device):
    """Yields the CUstream of a green context that has a few of the device's multiprocessors."""
    # Each is larger than any version of CUdevResource.
    whole, part = (c_uint64 * 512)(), (c_uint64 * 512)()
    description, context, stream = c_void_p(), c_void_p(), c_void_p()
    call("cuCtxSetCurrent", 4000, c_void_p(device.native))
    call("cuDeviceGetDevResource", 12040, device.ordinal, whole, RESOURCE_SM)
    call("cuDevSmResourceSplitByCount", 12040, part, byref(c_uint(1)), whole, None, 0, 16)
    call("cuDevResourceGenerateDesc", 12040, byref(description), part, 1)
    call("cuGreenCtxCreate", 12040, byref(context), description, device.ordinal, DEFAULT_STREAM)
    call("cuGreenCtxStreamCreate", 12050, byref(stream), context, NON_BLOCKING, 0)
    try:
        yield stream.value
    finally:
        call("cuStreamDestroy", 4000, stream)
        call("cuGreenCtxDestroy", 12040, context)
