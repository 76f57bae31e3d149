"""Exit, fork, Ctrl-C, and sharing with other processes."""

import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cupool


def test_exit_with_everything_live_is_silent(gpu, child):
    code = """
        import atexit, sys

        def late():
            cupool.free(ptr)
            buffer.close()

        if sys.argv[1] == "1":
            atexit.register(late)
        import cupool
        gpu = cupool.Device(0)
        pool, stream = cupool.Pool(gpu), cupool.Stream(gpu)
        buffer, ptr = pool.upload(bytes(8 << 20), stream), pool.alloc(8)
        exports = [buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))]
        imports = [cupool.from_dlpack(pool.buffer(8)), cupool.from_cuda_array(buffer)]
        view = gpu.pinned_pool.buffer(8).view()
        registered = cupool.Buffer.register(bytearray(4096), stream, on_release=lambda: None)
        cycle = [pool.buffer(8), pool.scope()]
        cycle.append(cycle)
    """
    # A real driver takes a second or two to start in each child.
    count = 50 if os.environ.get("CUPOOL_DRIVER") else 10
    with ThreadPoolExecutor(4) as runs:
        assert list(runs.map(lambda run: child(code, str(run % 2)), range(count))) == [""] * count


def test_a_child_forked_mid_call_drops_everything(gpu, child):
    code = """
        import gc, os, threading, warnings, cupool
        warnings.simplefilter("ignore", DeprecationWarning)
        pool = cupool.Pool(cupool.Device(0))
        buffer, ptr, done = pool.upload(b"intact"), pool.alloc(8), threading.Event()
        others = [buffer.__dlpack__(), cupool.from_dlpack(buffer), pool.scope()]

        def churn():
            while not done.is_set():
                pool.buffer(100)

        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(20):
            if os.fork() == 0:
                try:
                    pool.alloc(1)
                except cupool.Error as error:
                    cupool.free(ptr)
                    buffer.close()
                    del others, pool
                    gc.collect()
                    works = cupool.Device("host").pool.upload(b"a").tobytes() == b"a"
                    os._exit(0 if works and "spawn" in str(error) else 1)
                os._exit(2)
            print(os.wait()[1])
        done.set()
        thread.join()
        print(buffer.tobytes().decode())
    """
    assert child(code).split() == ["0"] * 20 + ["intact"]


def test_an_interrupt_at_any_moment_leaks_nothing(rig, child):
    code = """
        import gc, signal, sys, cupool
        pool = cupool.Pool(cupool.Device(int(sys.argv[1])))
        # Python only reports one that lands in a finalizer.
        sys.unraisablehook = lambda unraisable: None
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def work():
            with pool.upload(b"12345678") as buffer, pool.scope() as scope:
                scope.upload(buffer)
                cupool.from_dlpack(buffer[2:6])
            pool.buffer(1)

        work()
        interrupts = 0
        for turn in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + turn % 500))
                for _ in range(10):
                    work()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
        gc.collect()
        pool.device.stream.synchronize()
        print(interrupts > 1000, pool.stats().live_blocks)
    """
    assert child(code, str(rig.device.ordinal)).split() == ["True", "0"]


def negate(first, pool, queue):
    second = queue.get()
    assert pool.id == cupool.Pool.of(first.ptr).id
    for buffer in (first, second):
        values = np.empty(buffer.shape, buffer.dtype)
        buffer.copy_to(values)
        buffer.copy_from(-values)
        buffer.close()
    pool.device.stream.synchronize()


def test_buffers_cross_through_multiprocessing(on_gpu):
    pool = cupool.Pool(on_gpu.device, shareable=True)
    whole = pool.upload(np.arange(1, 5, dtype="i4"))
    other = pool.upload(np.ones((1, 2), "f4"))
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    process = context.Process(target=negate, args=(whole[4:12].cast("int32"), pool, queue))
    process.start()
    queue.put(other)
    process.join()
    assert (process.exitcode, whole.format(), other.format()) == (0, "1, -2, -3, 4", "-1, -1")
    with pytest.raises(cupool.Error, match="shareable"):
        queue.put(on_gpu.pool.buffer(1))
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(whole)


def test_descriptors_cross_by_hand(on_gpu):
    pool = cupool.Pool(on_gpu.device, shareable=True)
    buffer = pool.upload(b"shared")
    descriptor, file = cupool.export_pool(pool)
    with pytest.raises(ValueError, match="cut short"):
        cupool.import_pool(on_gpu.device, descriptor[:-1], file)
    imported = cupool.import_pool(on_gpu.device, descriptor, file)
    os.close(file)
    assert cupool.import_buffer(imported, cupool.export_block(buffer.ptr)).tobytes() == b"shared"
    on_gpu.device.stream.synchronize()
