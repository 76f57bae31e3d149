"""The streams of PyTorch, CuPy, Numba and cuda.core."""

from typing import Any

from .._errors import integer

# A cupool.Stream, a CUstream as an int, or a stream of one of those libraries.
AnyStream = Any

# DLPack and the CUDA Array Interface name CUDA's two default streams by the driver's own values.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


def native_of(stream: AnyStream) -> int:
    """Returns the CUstream inside a library's stream object."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):
        stream = stream.ptr
    return integer(stream, "stream")
