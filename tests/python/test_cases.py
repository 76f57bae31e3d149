"""Known ways in which GPU allocators fail, where Python's own objects and threads have a part."""

import asyncio
import ctypes
import gc
import itertools
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import cupool
from cupool import raw

MIB = 1 << 20


def on_threads(count, work):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def made_natively(gate, name, version, *arguments):
    made = ctypes.c_uint64()
    gate.call(name, version, ctypes.addressof(made), *arguments)
    return made.value


@pytest.mark.parametrize("close", [True, False], ids=["closed", "dropped"])
def test_every_order_of_release_is_right(rig, close):
    for order in itertools.permutations(["device", "pool", "stream", "buffer", "view"]):
        live = {"device": cupool.Device(rig.device.ordinal)}
        live["pool"], live["stream"] = cupool.Pool(live["device"]), cupool.Stream(live["device"])
        live["buffer"] = live["pool"].upload(b"abcd", live["stream"])
        live["view"] = live["buffer"][2:]
        ptr = live["buffer"].ptr
        for name in order:
            if close:
                live[name].close()
            del live[name]
            for reader in {"buffer", "view"} & live.keys():
                assert live[reader].tobytes()[-2:] == b"cd", order
        with pytest.raises(cupool.ArgumentError):
            cupool.block_info(ptr)


def test_threads_drop_buffers_and_close_their_pools_during_collections(rig, monkeypatch):
    unraisable, barrier, blocks = [], threading.Barrier(9), []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)

    def work(thread):
        barrier.wait()
        if thread == 8:
            deadline = time.monotonic() + 60
            while len(blocks) < 8 and time.monotonic() < deadline:
                gc.collect(1)
                time.sleep(0.001)
            return
        with cupool.Device(rig.device.ordinal) as device, cupool.Pool(device) as pool:
            block = pool.alloc(1)
            for i in range(500):
                cycle = [pool.buffer(4000, None if i % 100 else cupool.Stream(device))[1:]]
                cycle.append(cycle)
        blocks.append(block)

    on_threads(9, work)
    gc.collect()
    for block in blocks:
        pool = cupool.Pool.of(block)
        cupool.free(block)
        pool.trim()
        left = pool.stats()
        assert (left.free_count, left.live_bytes, left.reserved_bytes) == (501, 0, 0)
    assert not unraisable


def test_buffers_outlive_a_borrowed_stream_whose_value_repeats(on_gpu, gate):
    dead = made_natively(gate, "cuStreamCreate", 2000, 1)
    buffer = on_gpu.pool.upload(bytes(MIB), dead)
    gate.call("cuStreamDestroy", 4000, dead)
    fresh = []
    while dead not in fresh and len(fresh) < 256:
        fresh.append(made_natively(gate, "cuStreamCreate", 2000, 1))
    # Whatever was sent to the dead stream would be a node of its successor's graph.
    gate.call("cuStreamBeginCapture", 10010, fresh[-1], 0)
    del buffer
    graph, nodes = ctypes.c_uint64(), ctypes.c_uint64(1)
    gate.call("cuStreamEndCapture", 10000, fresh[-1], ctypes.addressof(graph))
    gate.call("cuGraphGetNodes", 10000, graph.value, 0, ctypes.addressof(nodes))
    gate.call("cuGraphDestroy", 10000, graph.value)
    for stream in fresh:
        gate.call("cuStreamDestroy", 4000, stream)
    on_gpu.pool.trim()
    assert (nodes.value, on_gpu.pool.stats().reserved_bytes) == (0, 0)


def test_objects_outlive_a_borrowed_context(gpu, gate):
    context = made_natively(gate, "cuCtxCreate", 3020, 0, 0)
    device = cupool.Device.wrap(context, owned=False)
    pool, stream = cupool.Pool(device), cupool.Stream(device)
    buffer, scope = pool.upload(bytes(MIB), stream), pool.scope()
    others = [cupool.Event(device), buffer[1:], buffer.__dlpack__(), scope.alloc(1), scope]
    gate.call("cuCtxDestroy", 4000, context)
    gate.call("cuCtxSetCurrent", 4000, gpu.native)
    with pytest.raises(cupool.Error) as caught:
        pool.alloc(1, stream)
    assert caught.value.status == raw.CUPOOL_ERROR_DEVICE_LOST
    del others, scope
    for each in (device, stream, buffer):
        each.close()
    assert pool.stats().live_blocks == 0


def test_a_consumer_may_end_an_export_after_python_has_ended(gpu, child):
    code = """
        import ctypes, sys, cupool
        versioned = int(sys.argv[1])
        capsule = cupool.Device(0).pool.buffer(8).__dlpack__(max_version=(versioned, 0))
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name = b"dltensor_versioned" if versioned else b"dltensor"
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), None)
        deleter = ctypes.c_void_p.from_address(tensor + (16 if versioned else 56))
        print(ctypes.CDLL(None)["__cxa_atexit"](deleter, ctypes.c_void_p(tensor), None))
    """
    assert [child(code, versioned) for versioned in "01"] == ["0\n"] * 2


def test_a_sticky_error_is_not_taken_for_running_out(gpu, child):
    code = """
        import ctypes, sys, cupool
        sys.path.insert(0, sys.argv[1])
        from conftest import Gate

        gpu = cupool.Device(0)
        pool, call = cupool.Pool(gpu, limit=8, spill=1 << 20), Gate(gpu).call
        buffers = [pool.buffer(7), pool.buffer(1)]
        text, name = map(ctypes.create_string_buffer, (
            b".version 7.0\\n.target sm_50\\n.address_size 64\\n.visible .entry fault() "
            b"{ .reg .b64 %a; mov.u64 %a, 16; st.global.u64 [%a], %a; ret; }", b"fault"))
        module, kernel, at = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.addressof
        call("cuModuleLoadData", 2000, at(module), at(text))
        call("cuModuleGetFunction", 2000, at(kernel), module.value, at(name))
        call("cuLaunchKernel", 4000, kernel.value, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
        try:
            call("cuCtxSynchronize", 2000)
        except AssertionError:
            buffers.pop().close()
        try:
            pool.buffer(8)
        except cupool.Error as error:
            print(isinstance(error, MemoryError), error.driver_error, pool.stats().spill_count)
        del buffers
        print(pool.stats().live_bytes)
    """
    assert child(code, os.path.dirname(__file__)).split() == ["False", "700", "0", "0"]


def test_a_dropped_pinned_source_arrives_intact_behind_a_held_stream(on_gpu, gate):
    pinned = cupool.Pool(on_gpu.device, kind="pinned")
    target = on_gpu.pool.buffer(4096, on_gpu.a)
    source = pinned.upload(bytes([1]) * 4096, on_gpu.b)
    gate.hold(on_gpu.a)
    target.copy_from(source, on_gpu.a, wait=False)
    del source
    gate.open_soon()
    on_gpu.b.synchronize()
    for _ in range(20):
        ctypes.memset(kept := pinned.buffer(4096, on_gpu.b), 2, kept.nbytes)
    assert target.tobytes() == bytes([1]) * 4096


def test_a_callback_frees_reads_statistics_and_waits_for_a_thread_that_frees(rig):
    pool = cupool.Pool(rig.device, limit=200)
    cache, seen = [pool.buffer(100), pool.buffer(100)], []

    def relieve(nbytes, turn):
        cache.pop().close()
        seen.append((nbytes, turn, pool.stats().live_bytes))
        on_threads(1, lambda _: cache.pop().close())

    pool.pressure_callbacks.append(relieve)
    assert pool.buffer(200).nbytes == 200 and seen == [(200, 0, 100)]


def test_threads_that_fail_at_once_each_get_their_own_message(rig, monkeypatch):
    both_failed, read = threading.Barrier(2), raw.cupool_last_error
    monkeypatch.setattr(raw, "cupool_last_error", lambda: (both_failed.wait(60), read())[1])

    def fail(thread):
        with pytest.raises(cupool.Error) as caught:
            rig.pool.alloc((1 << 62) + thread)
        return str((1 << 62) + thread) in str(caught.value)

    assert on_threads(2, fail) == [True, True]


def test_a_device_without_pools_works_if_the_caller_opts_in(simulator, child, monkeypatch):
    monkeypatch.setenv("CUPOOL_SIM_POOLS", "0")
    code = """
        import cupool
        gpu = cupool.Device(0)
        try:
            gpu.pool
        except cupool.Error as error:
            print("plain" in str(error).lower())
        print(cupool.Pool(gpu, plain=True).upload(b"ab").format())
    """
    assert child(code) == "True\n97, 98\n"


def test_zero_bytes_are_exported_in_every_way(on_gpu):
    for kind in ("device", "pinned", "managed"):
        empty = cupool.Pool(on_gpu.device, kind=kind).empty((2, 0), "float32")
        for load in (cupool.from_dlpack, cupool.from_cuda_array):
            with load(empty) as back:
                assert (back.shape, back.tobytes()) == ((2, 0), b"")


def test_scopes_close_in_any_order_and_after_an_await(rig):
    async def work():
        outer, inner = rig.pool.scope("outer", rig.a), rig.pool.scope("inner", rig.a)
        moved = [outer.detach_buffer(outer.upload(b"ab"))]
        members = [outer.alloc(1000), inner.upload(b"cde"), inner.alloc(1000)]
        outer.close()
        assert rig.pool.stats().live_bytes == 1005
        moved.append(await asyncio.to_thread(inner.detach_buffer, members[1]))
        await asyncio.to_thread(inner.close)
        return moved

    moved = asyncio.run(work())
    assert (b"".join(map(bytes, moved)), rig.pool.stats().live_bytes) == (b"abcde", 5)


def test_bad_descriptors_are_refused_and_no_file_leaks(on_gpu):
    pool = cupool.Pool(on_gpu.device, shareable=True)
    buffer = pool.buffer(8)
    descriptor, file = cupool.export_pool(pool)
    imported, block = cupool.import_pool(on_gpu.device, descriptor, file), buffer.ptr
    gc.collect()
    on_gpu.a.synchronize()
    files = len(os.listdir("/proc/self/fd"))
    for good, load in {
        descriptor: lambda bad: cupool.import_pool(on_gpu.device, bad, file),
        cupool.export_block(block): lambda bad: cupool.import_buffer(imported, bad),
    }.items():
        for at in range(len(good)):
            for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
                with pytest.raises(cupool.ArgumentError, match="descriptor is"):
                    load(bad)
    assert len(os.listdir("/proc/self/fd")) == files
    os.close(file)


def test_an_array_that_contradicts_itself_is_refused(on_gpu, on_host):
    on_cpu, on_device = on_host.pool.buffer(8), on_gpu.pool.buffer(8)
    for words, buffer, place in [
        ("its capsule says", on_device, (1, 0)),
        ("its capsule says", on_cpu, (2, 0)),
        ("GPU -1", on_cpu, (2, -1)),
    ]:
        array = SimpleNamespace(__dlpack__=buffer.__dlpack__, __dlpack_device__=lambda p=place: p)
        with pytest.raises(cupool.ArgumentError, match=words):
            cupool.from_dlpack(array)
    interface = on_device.__cuda_array_interface__ | {"strides": (8, 1)}
    with pytest.raises(cupool.ArgumentError, match="strides"):
        cupool.from_cuda_array(SimpleNamespace(__cuda_array_interface__=interface))


def test_the_promises_name_only_tests_that_exist():
    tests = Path(__file__).parents[1]
    known = set()
    for files, pattern, separator in [
        ("**/*.c", r"^(?:Test|\w+_TEST)\((\w+),\s+(\w+)", "/"),
        ("python/**/*.py", r"^def (test)_(\w+)", "_"),
    ]:
        for path in tests.glob(files):
            known.update(map(separator.join, re.findall(pattern, path.read_text(), re.MULTILINE)))
    for path in tests.glob("dotnet/Tests/*Tests.cs"):
        marked = r"\[(?:Fact|Theory).*(?:\s+\[.*)*\s+public [\w ]+ (\w+)\("
        methods = re.findall(marked, path.read_text())
        known.update(f"{path.stem}.{name}" for name in methods)

    page = tests / "promises.md"
    tables = "".join(re.findall(r"^\|.*", text := page.read_text(), re.MULTILINE))
    named = set(re.findall(r"`(\w+/\w+|test_\w+|\w+Tests\.\w+)`", tables))
    assert len(named) > 50 and not named - known
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link
