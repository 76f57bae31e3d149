"""A consumer uses an exported buffer on a stream of its own, with the GPU behind the host."""

import ctypes

import numpy
import pytest

import cupool

WAYS = {
    "__cuda_array_interface__": lambda buffer: buffer.__cuda_array_interface__,
    "DLPack on the default stream": lambda buffer: buffer.__dlpack__(),
    "DLPack with no stream": lambda buffer: buffer.__dlpack__(stream=-1),
    "DLPack of a slice": lambda buffer: buffer[8:].__dlpack__(max_version=(1, 0)),
    "DLPack of an import": lambda buffer: cupool.Buffer.wrap(
        buffer.ptr, 8, buffer.stream, owned=False
    ).__dlpack__(),
    "mark_exported": cupool.Buffer.mark_exported,
}
HOST_WAYS = {"view": cupool.Buffer.view, "numpy": numpy.asarray}
CASES = [
    *((kind, way) for kind in ("device", "pinned", "managed") for way in WAYS),
    *((kind, way) for kind in ("pinned", "managed") for way in HOST_WAYS),
]


@pytest.fixture
def unknown_stream(gate):
    made = ctypes.c_uint64()
    gate.call("cuStreamCreate", 2000, ctypes.addressof(made), 1)
    yield made.value
    gate.call("cuStreamDestroy", 4000, made.value)


@pytest.mark.parametrize(("kind", "way"), CASES)
def test_the_consumer_reads_its_own_bytes(on_gpu, gate, unknown_stream, kind, way):
    pool, result = cupool.Pool(on_gpu.device, kind=kind), on_gpu.pool.buffer(64, on_gpu.b)
    buffer = pool.upload(bytes([7]) * 64, on_gpu.a)
    on_gpu.b.synchronize()
    export = (WAYS | HOST_WAYS)[way](buffer)
    gate.call("cuStreamWaitValue32", 11070, unknown_stream, gate.flag.ptr, 1, 0)
    gate.call("cuMemcpyAsync", 4000, result.ptr, buffer.ptr, 64, unknown_stream)
    del buffer, export
    others = []
    for _ in range(40):
        on_gpu.device.stream.query()
        on_gpu.a.synchronize()
        others.append(pool.upload(bytes([9]) * 64, on_gpu.a))
    gate.open()
    gate.call("cuStreamSynchronize", 2000, unknown_stream)
    assert result.tobytes() == bytes([7]) * 64
    del others
    pool.trim()
    assert pool.stats().reserved_bytes == 0


def test_an_announced_capture_survives_growth_past_an_export(on_gpu, gate, unknown_stream):
    graph = ctypes.c_uint64()
    on_gpu.pool.buffer(64 << 20, on_gpu.a).mark_exported()
    with on_gpu.device.announce_capture() as announcement:
        gate.call("cuStreamBeginCapture", 10010, unknown_stream, 0)
        on_gpu.pool.buffer(256 << 20, on_gpu.a)
        gate.call("cuStreamEndCapture", 10000, unknown_stream, ctypes.addressof(graph))
    gate.call("cuGraphDestroy", 10000, graph.value)
    assert announcement.closed and on_gpu.pool.stats().queued_bytes == 64 << 20


def test_unmarked_streams_stays_set(rig):
    rig.pool.configure(unmarked_streams=True)
    rig.pool.configure(unmarked_streams=False)
    assert rig.pool.settings.unmarked_streams
