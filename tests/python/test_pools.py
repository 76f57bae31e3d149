"""Pools, raw blocks, scopes and running out."""

import gc
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import cupool
from cupool import raw

MIB = 1 << 20


def test_the_manuals_second_example_runs(rig):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    names = {"cupool": cupool, "gpu": rig.device}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["pool"].settings.limit == 1 << 30
    assert names["pool"].stats().live_bytes == MIB


def test_importing_starts_nothing(child):
    code = """
        import sys, cupool
        print([name for name in ("torch", "cupy", "numba", "numpy") if name in sys.modules])
        print("libcuda" in open("/proc/self/maps").read(), cupool.__version__.count("."))
    """
    assert child(code).split() == ["[]", "False", "2"]


def test_a_raw_block_is_an_int_that_the_collector_leaves(rig):
    ptr = rig.pool.alloc(100, rig.a, alignment=4096)
    gc.collect()
    info = cupool.block_info(ptr + 5)
    assert (type(ptr), ptr % 4096, info.ptr, info.nbytes) == (int, 0, ptr, 100)
    assert cupool.Pool.of(ptr).id == rig.pool.id == info.pool_id
    cupool.mark_used(ptr, rig.b.native)
    cupool.free(np.uint64(ptr), rig.b.native)
    with pytest.raises(cupool.ArgumentError, match="already freed"):
        cupool.free(ptr)


@pytest.mark.parametrize("bad", [-1, 1 << 64, (1 << 64) + 8, -(1 << 64), 10**5000], ids=range(5))
def test_an_integer_that_does_not_fit_is_refused_by_name(rig, bad):
    buffer = rig.pool.buffer(8)
    for name, call in {
        "nbytes": rig.pool.alloc,
        "nbytes ": rig.pool.buffer,
        "nbytes is": lambda n: rig.a.copy(buffer, buffer, n),
        "ptr": cupool.free,
        "keep": rig.pool.trim,
        "limit": lambda n: cupool.Pool(rig.device, limit=n),
        "alignment": lambda n: rig.pool.alloc(1, alignment=n),
        "value": buffer.fill,
        "shape": lambda n: rig.pool.empty((n,), "int8"),
        "stream": lambda n: rig.pool.alloc(1, n),
        "source": lambda n: rig.a.copy(buffer, n, 1),
    }.items():
        with pytest.raises(ValueError, match=name):
            call(bad)
    with pytest.raises(TypeError, match="nbytes must be an integer"):
        rig.pool.alloc(1.0)
    assert rig.pool.stats().alloc_count == 1


def test_errors_carry_the_status_and_survive_pickling(rig):
    with pytest.raises(MemoryError, match="no room for") as caught:
        rig.pool.alloc(1 << 50)
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, cupool.OutOfMemoryError) and str(again) == str(caught.value)
    assert (again.status, again.driver_error) == (raw.CUPOOL_ERROR_OUT_OF_MEMORY, 0)
    with pytest.raises(cupool.Error, match="'cuda'"):
        cupool.Device("cuda")
    with pytest.raises(ValueError, match="kind is 'gpu'"):
        cupool.Pool(rig.device, kind="gpu")
    with pytest.raises(TypeError, match="limits"):
        cupool.Pool(rig.device, limits=1)


def test_settings_read_back_and_change_one_at_a_time(rig):
    given = {"name": "größe", "limit": 5 << 32, "spill": 6, "max_idle": 0, "event_reuse": False}
    pool = cupool.Pool(rig.device, headroom_fraction=0.5, direct=True, **given)
    pool.configure(headroom_fraction=0.25, max_queued=9)
    now = pool.settings
    assert {name: getattr(now, name) for name in given} == given
    assert (now.headroom_fraction, now.max_queued, now.release_threshold) == (0.25, 9, None)
    assert pool.get_access(rig.device) and now.direct
    pool.configure(limit=None)
    assert pool.settings.limit is None


def test_objects_close_in_any_order_and_say_so(rig):
    pool, default = rig.pool, rig.device.pool
    buffer = pool.upload(b"abc", rig.a)
    for each in (rig.device, rig.a, pool, pool):
        each.close()
    assert buffer.tobytes() == b"abc" and default.closed
    with pytest.raises(cupool.ClosedError, match="the pool is closed"):
        pool.alloc(1)
    with pytest.raises(cupool.ClosedError, match="the stream is closed"):
        buffer.fill(0, rig.a)
    with pytest.raises(cupool.ClosedError, match="the device is closed"):
        cupool.Pool(rig.device)


def test_garbage_in_cycles_is_collected_at_the_limit(rig, no_collector):
    pool = cupool.Pool(rig.device, limit=256 * MIB)
    gc.freeze()
    for _ in range(10_000):
        cycle = [pool.buffer(16 * MIB)]
        cycle.append(cycle)
    gc.unfreeze()
    assert pool.stats().alloc_count == 10_000
    pool.collect_on_pressure = False
    with pytest.raises(cupool.OutOfMemoryError, match="limit"):
        pool.alloc(256 * MIB)


def test_another_collection_follows_only_one_that_found_garbage(rig, no_collector, monkeypatch):
    pool, found, collections = cupool.Pool(rig.device, limit=8, spill=64), [], []

    def collect():
        collections.append(None)
        return found.pop() if found else 0

    monkeypatch.setattr(gc, "collect", collect)
    kept = [pool.buffer(8), pool.buffer(8)]
    assert len(collections) == 1 and pool.stats().spilled_blocks == 1
    found.append(5)
    kept.append(pool.buffer(8))
    assert len(collections) == 3


def test_a_cap_on_reserved_bytes(rig):
    pool = cupool.Pool(rig.device, max_reserved=128 * MIB)
    assert pool.settings.max_reserved == 128 * MIB
    with pool.buffer(100 * MIB), pytest.raises(cupool.OutOfMemoryError, match="max_reserved"):
        pool.alloc(100 * MIB)
    pool.configure(max_reserved=None)
    assert pool.settings.max_reserved is None and pool.buffer(200 * MIB)
    with pytest.raises(ValueError, match="max_reserved"):
        pool.configure(max_reserved=0)


def test_callbacks_come_first_and_then_a_spill(rig):
    pool = cupool.Pool(rig.device, limit=8, spill=8)
    cache, seen = [pool.buffer(8)], []
    pool.pressure_callbacks.append(lambda *shortage: (seen.append(shortage), cache.clear()))
    first = pool.upload(b"12345678")
    assert seen == [(8, 0)]
    second = pool.upload(first)
    assert cupool.block_info(second.ptr).spilled and second.tobytes() == b"12345678"
    assert pool.stats().spilled_bytes == 8


def test_only_what_leaves_a_scope_survives(rig):
    with rig.pool.scope("conv", rig.a) as scope:
        parts = scope.upload_batch([b"ab", np.arange(2, dtype="u1"), b""])
        joined, kept = scope.upload(None, 4), scope.upload(b"xyz")
        rig.a.copy_batch([(joined, parts[0], 2), (joined + 2, parts[1], 2)], wait=False)
        scope.free(scope.alloc(1))
        with pytest.raises(cupool.Error, match='scope "conv"'):
            scope.detach(parts[0])
        buffer = scope.detach_buffer(joined)
        scope.detach(kept)
        scope.synchronize()
    assert (rig.pool.stats().live_bytes, buffer.tobytes()) == (7, b"ab\0\1")
    cupool.free(kept)

    with rig.pool.scope(workspace=rig.pool.buffer(256)) as scope:
        scope.alloc(200)
        with pytest.raises(MemoryError, match="workspace"):
            scope.alloc(1)


def test_managed_memory_is_prefetched_and_advised(rig):
    buffer = cupool.Pool(rig.device, kind="managed").upload(np.arange(1000))
    cupool.advise(buffer, "read_mostly", rig.device)
    buffer.stream.prefetch(buffer, "host")
    assert np.asarray(buffer)[999] == 999
    with pytest.raises(ValueError, match="advice is 'hot'"):
        cupool.advise(buffer, "hot")


def test_native_objects_are_wrapped_with_stated_ownership(on_gpu, gate):
    device = cupool.Device.wrap(on_gpu.device.native, owned=False)
    pool = cupool.Pool.wrap(device, on_gpu.pool.native, owned=False)
    stream = cupool.Stream.wrap(device, on_gpu.b, owned=False, outlives_pool=True)
    own = cupool.Event(device)
    event = cupool.Event.wrap(device, own.native, owned=False)
    with pytest.raises(TypeError, match="owned"):
        cupool.Event.wrap(device, own.native, owned=None)
    cupool.free(pool.alloc(1, stream))
    assert pool.settings.direct and on_gpu.pool.stats().reserved_bytes
    gate.hold(on_gpu.a)
    own.record(on_gpu.a)
    stream.wait_event(own)
    stream.flush()
    assert not event.query() and not on_gpu.b.query()
    gate.open()
    event.synchronize()


def test_workers_can_be_turned_off():
    cupool.set_copy_workers(0)
    assert cupool.get_copy_workers() == 0
    cupool.set_copy_workers(99)
