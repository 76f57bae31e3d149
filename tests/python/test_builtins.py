"""The built-in functions: how they are called, what they keep, and when they hold the GIL."""

import contextlib
import dataclasses
import gc
import importlib.util
import inspect
import pickle
import sys
import threading
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cupool
from cupool._pool import SettingsByName

MIB = 1 << 20


def test_the_hot_calls_are_built_in_and_describe_themselves(on_host):
    pool, buffer, stream = on_host.pool, on_host.pool.buffer(1), on_host.a
    calls = [cupool.free, pool.alloc, pool.buffer, pool.upload, stream.copy, stream.fill]
    for call in (*calls, buffer.close, buffer.copy_from, buffer.copy_to, buffer.tobytes):
        assert inspect.isbuiltin(call) and call.__doc__[0].isupper()
    assert str(inspect.signature(pool.alloc)) == "(nbytes, stream=None, *, alignment=0, tag=None)"
    assert pickle.loads(pickle.dumps(cupool.free)) is cupool.free


def test_arguments_go_by_place_or_name_as_in_python(on_host):
    pool, stream = on_host.pool, on_host.a
    ptr = pool.alloc(**{"".join(("ta", "g")): "t", "stream": stream, "nbytes": np.int8(5)})
    assert [(each.nbytes, each.tag) for each in pool.live_blocks()] == [(5, "t")]
    cupool.free(stream=stream, ptr=ptr)
    for words, call in {
        "missing 1 required positional argument: 'nbytes'": lambda: pool.alloc(stream=stream),
        "takes from 2 to 3 positional arguments but 4": lambda: pool.buffer(1, stream, 512),
        "but 21 were given": lambda: pool.upload(*[b""] * 20),
        "multiple values for argument 'ptr'": lambda: cupool.free(0, ptr=0),
        "unexpected keyword argument 'size'": lambda: pool.alloc(1, size=1),
        "doesn't apply": lambda: cupool.Pool.alloc(stream, 1),
    }.items():
        with pytest.raises(TypeError, match=words):
            call()
    with pytest.raises(ValueError, match="ambiguous"):
        stream.copy(bytearray(1), b"a", wait=np.ones(2))
    assert pool.stats().alloc_count == 1


def test_a_subclass_and_a_closed_default_stream_work(rig):
    class Mine(cupool.Pool):
        def buffer(self, nbytes, stream=None, **options):
            return super().buffer(2 * nbytes, stream, **options)

    pool = Mine(rig.device)
    first = pool.buffer(2)
    first.stream.close()
    first.copy_from(b"abcd")
    cupool.free(pool.alloc(1))
    assert pool.upload(first).tobytes() == b"abcd" and not first.stream.closed


def test_calls_keep_no_reference_whether_or_not_they_fail(rig):
    pool, data, tag = cupool.Pool(rig.device, limit=100), bytearray(8), "".join(("ta", "g"))
    buffer, other = pool.buffer(8), pool.buffer(8, rig.b)

    def work():
        cupool.free(pool.alloc(8, rig.a, tag=tag), rig.a)
        pool.upload(data, rig.a.native).close(rig.b)
        pool.upload(other, tag=tag).tobytes(rig.a)
        buffer.copy_from(other, wait=False)
        rig.a.fill(data, 1)
        rig.a.copy(buffer.ptr, data)
        for fail in (
            pool.alloc,
            pool.buffer,
            buffer.copy_to,
            lambda n: rig.a.copy(buffer, data, n),
        ):
            for bad in (101, -1, tag, np.zeros(2, "M8[s]")):
                with pytest.raises((cupool.Error, TypeError)):
                    fail(bad)

    def counts():
        # Python's cache of attributes keeps the names that it has been asked for.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()
        watched = (pool, data, tag, buffer, other, rig.a, rig.b, buffer.stream)
        return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()

    for _ in range(20):
        work()
    references, blocks = counts()
    for _ in range(100):
        work()
    assert counts()[0] == references and counts()[1] < blocks + 80
    assert pool.stats().live_bytes == 16


def test_a_cycle_through_a_buffers_stream_is_collected(on_gpu):
    class Worker:
        cuda_stream = on_gpu.a.native

    worker = Worker()
    worker.scratch = on_gpu.pool.buffer(8, worker)
    alive = weakref.ref(worker.scratch)
    del worker
    gc.collect()
    assert alive() is None and on_gpu.pool.stats().live_bytes == 0


WAITS = {
    "alloc": lambda pool, buffer, stream: cupool.free(pool.alloc(40 * MIB, stream)),
    "buffer": lambda pool, buffer, stream: pool.buffer(40 * MIB, stream),
    "tagged": lambda pool, buffer, stream: pool.buffer(40 * MIB, stream, tag="t"),
    "upload": lambda pool, buffer, stream: pool.upload(b"a", buffer.stream),
    "copy_from": lambda pool, buffer, stream: buffer.copy_from(b"a"),
    "copy_to": lambda pool, buffer, stream: buffer.copy_to(bytearray(1)),
    "tobytes": lambda pool, buffer, stream: buffer.tobytes(),
    "copy": lambda pool, buffer, stream: buffer.stream.copy(buffer, b"a"),
    "fill": lambda pool, buffer, stream: buffer.fill(1),
}


@pytest.mark.parametrize("call", WAITS)
def test_other_threads_run_while_a_call_waits(on_gpu, gate, call):
    """The gate is opened by Python code, which could not run if the call held the GIL."""
    pool = cupool.Pool(on_gpu.device, max_reserved=64 * MIB)
    buffer, queued = pool.buffer(1, on_gpu.a), pool.buffer(40 * MIB, on_gpu.b)
    gate.hold(on_gpu.a)
    queued.close(on_gpu.a)
    gate.open_soon()
    WAITS[call](pool, buffer, on_gpu.b)
    assert gate.word[0] == 1


def test_a_warm_allocation_and_its_free_keep_the_gil(on_host):
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        pytest.skip("this Python has no GIL")
    pool, turns, done = on_host.pool, [0], threading.Event()
    pool.buffer(100).close()

    def take_turns():
        while not done.wait(1e-4):
            turns[0] += 1

    interval, thread = sys.getswitchinterval(), threading.Thread(target=take_turns)
    sys.setswitchinterval(100)
    thread.start()
    before = turns[0]
    for _ in range(100_000):
        cupool.free(pool.alloc(100))
        pool.buffer(100).close()
    after = turns[0]
    done.set()
    sys.setswitchinterval(interval)
    thread.join()
    assert after == before


def test_threads_share_a_pool_and_close_each_others_buffers(rig):
    pool, shared = rig.pool, [rig.pool.upload(bytes(64))]

    def work(thread):
        data = bytes([thread]) * 64
        for _ in range(300):
            cupool.free(pool.alloc(100))
            theirs, shared[0] = shared[0], pool.upload(data)
            with contextlib.suppress(cupool.ClosedError):
                assert len(set(theirs.tobytes())) == 1
            theirs.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    shared.clear()
    assert pool.stats().live_blocks == 0


def test_a_subinterpreter_is_refused_and_harms_nothing(child):
    if not importlib.util.find_spec("_testcapi"):
        pytest.skip("this Python lacks _testcapi, which makes a subinterpreter")
    code = """
        import _testcapi, cupool

        _testcapi.run_in_subinterp('''if True:
            try:
                import cupool
            except ImportError as error:
                print("subinterpreter" in str(error), flush=True)
        ''')
        pool = cupool.Pool(cupool.Device("host"), limit=100)
        cycle = [pool.buffer(100)]
        cycle.append(cycle)
        del cycle
        print(pool.buffer(100).nbytes)
    """
    assert child(code).split() == ["True", "100"]


@pytest.mark.parametrize("name", ["torch", "cupy", "numba"])
def test_a_missing_framework_is_a_missing_attribute(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert not hasattr(cupool, name)
    with pytest.raises(AttributeError, match=f"cupool.{name} needs {name}"):
        getattr(cupool, name)
    with pytest.raises(ImportError, match=name):
        importlib.import_module(f"cupool.{name}")


def test_a_type_checker_is_told_of_every_setting():
    fields = {each.name: each.type for each in dataclasses.fields(cupool.PoolSettings)}
    assert typing.get_type_hints(SettingsByName) == fields
