"""A stream that was wrapped with outlives_pool keeps that promise when it is passed as it is."""

import ctypes
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import pytest

import cupool
from cupool._ffi.native import native

NON_BLOCKING = 1


@pytest.fixture
def promised(on_gpu: Any, gate: Any) -> Iterator[cupool.Stream]:
    """A stream of the driver's, borrowed with the promise."""
    made = ctypes.c_uint64()
    gate.call("cuStreamCreate", 2000, ctypes.addressof(made), NON_BLOCKING)
    yield cupool.Stream.wrap(on_gpu.device, made.value, owned=False, outlives_pool=True)
    # The pool is still alive, so the promise is withdrawn before the stream is destroyed.
    gate.open()
    cupool.Stream.wrap(on_gpu.device, made.value, owned=False).synchronize()
    gate.call("cuStreamDestroy", 4000, made.value)


def use_a_block_elsewhere(rig: Any, gate: Any, home: cupool.Stream) -> cupool.Buffer:
    """Stream b waits for home alone if it is promised, and otherwise for the held stream a too."""
    buffer: cupool.Buffer = rig.pool.buffer(1, home)
    gate.hold(rig.a)
    buffer.mark_used(rig.b)
    return buffer


def call_torch_hook(rig: Any, stream: int) -> None:
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    cupool.free(allocate(native().torch_hook(14, rig.pool.handle))(1, 0, stream))


def import_from_producer(rig: Any, stream: int) -> None:
    buffer = rig.pool.buffer(1, rig.b)
    interface = {**buffer.__cuda_array_interface__, "stream": stream}
    cupool.from_cuda_array(SimpleNamespace(__cuda_array_interface__=interface, keep=buffer), rig.b)


IMPLICIT_WRAPS: dict[str, Callable[[Any, int], object]] = {
    "alloc": lambda rig, stream: cupool.free(rig.pool.alloc(1, stream), stream),
    "stream object": lambda rig, stream: rig.pool.buffer(1, SimpleNamespace(cuda_stream=stream)),
    "event": lambda rig, stream: cupool.Event(rig.device).record(stream),
    "DLPack export": lambda rig, stream: rig.pool.buffer(1, rig.b).__dlpack__(stream=stream),
    "DLPack import": lambda rig, stream: cupool.from_dlpack(rig.pool.buffer(1, rig.b), stream),
    "array interface": import_from_producer,
    "PyTorch's hook": call_torch_hook,
}


@pytest.mark.parametrize("way", IMPLICIT_WRAPS)
def test_an_implicit_wrap_keeps_the_promise(
    on_gpu: Any, gate: Any, promised: cupool.Stream, way: str
) -> None:
    IMPLICIT_WRAPS[way](on_gpu, promised.native)
    with use_a_block_elsewhere(on_gpu, gate, promised):
        on_gpu.b.synchronize()
        assert not on_gpu.a.query()


def test_an_explicit_wrap_withdraws_the_promise_and_an_implicit_one_makes_none(
    on_gpu: Any, gate: Any, promised: cupool.Stream
) -> None:
    cupool.Stream.wrap(on_gpu.device, promised.native, owned=False)
    cupool.Event(on_gpu.device).record(promised.native)
    with use_a_block_elsewhere(on_gpu, gate, promised):
        assert not on_gpu.b.query()
