"""What CuPy's and Numba's allocators must do. test_allocators.py runs this with a framework's name.

Each framework's cases share a process, since starting one is slow and installing may be for good.
"""

import contextlib
import ctypes
import gc
import sys
import threading
import warnings
import weakref

import pytest
from conftest import Gate

import cupool

MIB = 1 << 20
NON_BLOCKING = 1


@contextlib.contextmanager
def native_stream(gate):
    made = ctypes.c_uint64()
    gate.call("cuStreamCreate", 2000, ctypes.addressof(made), NON_BLOCKING)
    yield made.value
    gate.call("cuStreamDestroy", 4000, made.value)


@contextlib.contextmanager
def capturing(gate, stream):
    """Checks that the capture stays valid."""
    graph = ctypes.c_uint64()
    gate.call("cuStreamBeginCapture", 10010, stream, 0)
    yield
    gate.call("cuStreamEndCapture", 10000, stream, ctypes.addressof(graph))
    gate.call("cuGraphDestroy", 10000, graph.value)


# ---- CuPy ----


def cupy_allocates_on_its_current_stream(cuda, pool, gate):
    stream = cuda.Stream(non_blocking=True)
    with cupool.tag("mine"), stream:
        on_stream = cuda.alloc(200)
    plain, empty = cuda.alloc(100), cuda.alloc(0)
    ids = [cupool.Stream.wrap(pool.device, each, owned=False).id for each in (0, stream.ptr)]
    blocks = sorted(
        (each.nbytes, each.ptr, each.stream_id, each.tag) for each in pool.live_blocks()
    )
    assert blocks == [(100, plain.ptr, ids[0], ""), (200, on_stream.ptr, ids[1], "mine")]
    assert (empty.ptr, plain.mem.size, plain.mem.device_id) == (0, 100, 0)
    with pytest.raises(cupool.Error, match="a buffer owns"):
        cupool.free(plain.ptr)


def cupy_gets_its_own_error_when_the_pool_is_full(cuda, pool, gate):
    pool.configure(limit=MIB)
    with pytest.raises(cuda.memory.OutOfMemoryError) as caught:
        cuda.alloc(MIB + 1)
    assert isinstance(caught.value.__cause__, cupool.OutOfMemoryError)
    with pytest.raises(cupool.ArgumentError, match="nbytes is -1"):
        cuda.alloc(-1)
    assert cuda.alloc(MIB).ptr


def cupy_streams_that_are_dropped_leave_no_memory(cuda, pool, gate):
    for _ in range(100):
        with cuda.Stream(non_blocking=True) as stream:
            memory = cuda.alloc(MIB)
            stream.synchronize()
        alive = weakref.ref(stream)
        del stream, memory
        assert alive() is None
    assert pool.stats().peak_reserved_bytes <= 64 * MIB


def cupy_blocks_never_reach_a_stream_that_is_gone(cuda, pool, gate):
    with native_stream(gate) as native, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        with cuda.ExternalStream(native):
            memory = cuda.alloc(MIB)
    del memory
    # The collector finalizes the stream, which destroys it, before it frees the block.
    with cuda.Stream() as stream:
        stream.scratch = cuda.alloc(MIB)
    del stream
    gc.collect()


def cupy_blocks_may_be_dropped_in_a_capture_on_any_thread(cuda, pool, gate):
    with cuda.Stream(non_blocking=True) as stream:
        older = [cuda.alloc(MIB), cuda.alloc(MIB)]
        with capturing(gate, stream.ptr):
            cuda.alloc(100)
            older.pop()
            thread = threading.Thread(target=older.clear)
            thread.start()
            thread.join()


def cupy_arrays_that_another_stream_reads_go_to_no_third_one(cuda, pool, gate):
    """Nothing tells the allocator of that read, as in a prefetcher."""
    home, reader, third = (cuda.Stream(non_blocking=True) for _ in range(3))
    result = cuda.alloc(4)
    with home:
        memory = cuda.alloc(2048 * MIB)
    gate.call("cuMemsetD8Async", 3020, memory.ptr, 7, 4, home.ptr)
    gate.call("cuCtxSynchronize", 2000)
    gate.call("cuStreamWaitValue32", 11070, reader.ptr, gate.flag.ptr, 1, 0)
    gate.call("cuMemcpyAsync", 4000, result.ptr, memory.ptr, 4, reader.ptr)
    del memory
    with third:
        others = []
        for _ in range(4):
            others.append(cuda.alloc(1024 * MIB))
            gate.call("cuMemsetD8Async", 3020, others[-1].ptr, 9, 4, third.ptr)
            third.synchronize()
            home.synchronize()
    gate.open()
    reader.synchronize()
    assert pool.device.stream.format(result.ptr, "uint8", 4) == "7, 7, 7, 7"


def cupy_graphs_that_are_captured_in_turn_take_about_ones_memory(cuda, pool, gate):
    with cuda.Stream(non_blocking=True) as stream:
        for _ in range(30):
            stream.begin_capture()
            memory = cuda.alloc(256 * MIB)
            gate.call("cuMemsetD8Async", 3020, memory.ptr, 1, 4, stream.ptr)
            del memory
            stream.end_capture().launch(stream)
            stream.synchronize()
    assert pool.stats().peak_reserved_bytes <= 3 * 256 * MIB


def cupy_captures_that_allocate_nothing_survive_another_streams_growth(cuda, pool, gate):
    capturer, first, second = (cuda.Stream(non_blocking=True) for _ in range(3))
    with first:
        target = cuda.alloc(4)
        cuda.alloc(256 * MIB)
    capturer.begin_capture()
    gate.call("cuMemsetD8Async", 3020, target.ptr, 1, 4, capturer.ptr)
    with second:
        cuda.alloc(256 * MIB)
    capturer.end_capture().launch(capturer)
    capturer.synchronize()


def cupy_works_on_each_threads_own_default_stream(cuda, pool, gate):
    stream, ids = cuda.Stream(ptds=True), []

    def work():
        cuda.runtime.setDevice(0)
        with stream:
            memory = cuda.alloc(100)
        gate.call("cuMemsetD8Async", 3020, memory.ptr, 7, 2, stream.ptr)
        gate.call("cuStreamSynchronize", 2000, stream.ptr)
        assert pool.device.stream.format(memory.ptr, "uint8", 2) == "7, 7"
        ids.extend(each.stream_id for each in pool.live_blocks())

    work()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert len(set(ids)) == 2


# ---- Numba ----


def block_from(cuda, nbytes):
    memory = cuda.current_context().memalloc(nbytes)
    return memory, memory.device_pointer_value


def numba_drops_a_block_that_a_held_stream_will_write(cuda, pool, gate):
    other = cupool.Stream(pool.device, non_blocking=True)
    with native_stream(gate) as held:
        block_from(cuda, 4)
        memory, ptr = block_from(cuda, 4)
        gate.hold(cupool.Stream.wrap(pool.device, held, owned=False))
        gate.call("cuMemsetD8Async", 3020, ptr, 0xEE, 4, held)
        del memory
        later = []
        for _ in range(100):
            later.append(block_from(cuda, 4))
            # Dropping the others gives cupool its chances to notice frees that have finished.
            if later[-1][1] != ptr:
                later.pop()
        own = [pool.upload(bytes(4), stream) for stream in (None, other)]
        later += [(each, each.ptr) for each in own]
        for _, ptr in later:
            gate.call("cuMemsetD8Async", 3020, ptr, 7, 4, other.native)
        gate.call("cuStreamSynchronize", 2000, other.native)
        gate.open()
        gate.call("cuStreamSynchronize", 2000, held)
    assert {other.format(ptr, "uint8", 4) for _, ptr in later} == {"7, 7, 7, 7"}


def numba_gets_no_block_that_the_default_stream_has_yet_to_write(cuda, pool, gate):
    other = cupool.Stream(pool.device, non_blocking=True)
    block_from(cuda, 4)
    with pool.buffer(4) as earlier:
        gate.hold(earlier.stream)
        earlier.fill(0xEE, wait=False)
    gate.open_soon()
    _memory, ptr = block_from(cuda, 4)
    gate.call("cuMemsetD8Async", 3020, ptr, 7, 4, other.native)
    gate.call("cuCtxSynchronize", 2000)
    assert other.format(ptr, "uint8", 4) == "7, 7, 7, 7"


def numba_blocks_are_freed_when_they_are_dropped(cuda, pool, gate):
    fenced = pool.device.info.driver_version >= (12, 5)
    block_from(cuda, 8 * MIB)
    assert pool.stats().live_bytes == 0
    pool.device.stream.synchronize()
    assert pool.stats().queued_bytes == 0 or not fenced
    for _ in range(200):
        block_from(cuda, 8 * MIB)
        gate.call("cuCtxSynchronize", 2000)
    assert pool.stats().peak_reserved_bytes <= (256 if fenced else 1024) * MIB


def numba_frees_everything_when_it_resets_its_context(cuda, pool, gate):
    _memory = block_from(cuda, 8 * MIB)
    cuda.current_context().reset()
    assert pool.stats().reserved_bytes == 0


def numba_blocks_may_be_dropped_in_a_capture(cuda, pool, gate):
    older = [block_from(cuda, 100), block_from(cuda, 100)]
    with native_stream(gate) as stream:
        with capturing(gate, stream):
            older.pop()
        with cuda.defer_cleanup(), capturing(gate, stream):
            older.pop()
            block_from(cuda, 100)


def main(name):
    gpu = cupool.Device(0)
    pool, cuda = cupool.Pool(gpu), __import__(name, fromlist=["cuda"]).cuda
    cases = [each for title, each in globals().items() if title.startswith(f"{name}_")]
    if name == "numba":
        cupool.numba.install(pool)
    for case in cases:
        if name == "cupy":
            cupool.cupy.install(pool := cupool.Pool(gpu))
        pool.configure(limit=None)
        case(cuda, pool, Gate(gpu))
        pool.trim()
        assert pool.stats().live_bytes == 0, case.__name__
    print(len(cases), "done")


if __name__ == "__main__":
    main(sys.argv[1])
