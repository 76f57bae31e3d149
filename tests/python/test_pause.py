"""Expandable pools, and pausing them."""

import ctypes
import gc
import itertools
import threading

import pytest

import cupool

MIB = 1 << 20
PATTERN = bytes(range(251)) * 20_000


@pytest.fixture
def pool(rig):
    return cupool.Pool(rig.device, expandable=True, name="job")


def test_a_resume_brings_back_the_same_bytes_at_the_same_address(pool):
    buffer = pool.upload(PATTERN)
    address = buffer.ptr
    for step in (pool.resume, pool.pause, pool.pause, pool.resume, pool.resume):
        step()
    assert (buffer.ptr, buffer.tobytes()) == (address, PATTERN)


@pytest.mark.parametrize("keep", [True, False])
def test_statistics_show_what_is_paused(gpu, keep):
    pool = cupool.Pool(gpu, expandable=True)
    with pool.buffer(8 * MIB):
        pool.pause(keep=keep)
        stats = pool.stats()
        assert (stats.paused, stats.paused_bytes, stats.reserved_bytes) == (True, 8 * MIB, 0)
        assert stats.backup_bytes == (8 * MIB if keep else 0)
        pool.resume()
        stats = pool.stats()
        assert (stats.paused, stats.paused_bytes, stats.backup_bytes) == (False, 0, 0)


def test_a_paused_pool_refuses_work_with_the_remedy(pool):
    buffer = pool.upload(b"kept")
    pool.pause()
    for work in (
        lambda: pool.alloc(4),
        lambda: pool.buffer(4),
        lambda: pool.upload(b"more"),
        lambda: pool.scope().upload(b"more"),
        lambda: buffer.fill(0),
        lambda: buffer.copy_from(b"lost"),
        buffer.tobytes,
    ):
        with pytest.raises(cupool.PausedError, match=r'"job".*resume'):
            work()
    pool.resume()
    assert buffer.tobytes() == b"kept"
    assert pool.stats().live_blocks == 1


def test_a_paused_buffer_is_handed_to_nobody(gpu):
    pool = cupool.Pool(gpu, expandable=True)
    whole = pool.upload(PATTERN)
    buffers, address = (whole, whole[512:], cupool.from_dlpack(whole)), whole.ptr
    exports = (
        lambda buffer: buffer.__dlpack__(),
        lambda buffer: buffer.__cuda_array_interface__,
        lambda buffer: buffer._as_parameter_,
    )
    pool.pause()
    for buffer, export in itertools.product(buffers, exports):
        with pytest.raises(cupool.PausedError, match="resume"):
            export(buffer)
    with pytest.raises((ctypes.ArgumentError, TypeError, cupool.PausedError)):
        ctypes.cast(whole, ctypes.c_void_p)
    assert whole.ptr == address and cupool.block_info(address).paused
    pool.resume()
    assert all(export(buffer) for buffer, export in itertools.product(buffers, exports))
    assert ctypes.cast(whole, ctypes.c_void_p).value == address
    assert not cupool.block_info(address).paused


def test_what_a_collector_frees_during_a_pause_is_not_restored(gpu, no_collector):
    pool = cupool.Pool(gpu, expandable=True)
    kept, cycle = pool.upload(b"kept"), [pool.buffer(32 * MIB)]
    cycle.append(cycle)
    del cycle
    pool.pause()
    collector = threading.Thread(target=gc.collect)
    collector.start()
    collector.join()
    pool.resume()
    assert pool.stats().reserved_bytes == 2 * MIB
    assert kept.tobytes() == b"kept"


def test_a_resume_with_no_room_asks_for_some_and_loses_nothing(gpu):
    pool = cupool.Pool(gpu, expandable=True)
    buffer = pool.upload(PATTERN)
    pool.pause()
    pool.configure(headroom_fraction=1)
    with pytest.raises(cupool.OutOfMemoryError, match="stays paused"):
        pool.resume()
    pool.pressure_callbacks.append(lambda nbytes, attempt: pool.configure(headroom_fraction=0))
    pool.resume()
    assert buffer.tobytes() == PATTERN


def test_the_setting_is_reported_and_fixed(pool):
    pool.configure(limit=MIB)
    assert pool.settings.expandable
    assert not cupool.Pool(pool.device).settings.expandable


@pytest.mark.parametrize("setting", [{"plain": True}, {"kind": "pinned"}])
def test_a_setting_that_cannot_go_with_it_is_refused(gpu, setting):
    with pytest.raises(cupool.Error, match=r"(?i)expandable"):
        cupool.Pool(gpu, expandable=True, **setting)


def test_another_kind_of_pool_cannot_be_paused(rig):
    with pytest.raises(cupool.Error, match="not expandable"):
        rig.pool.pause()


def test_a_program_may_exit_with_its_default_pool_paused(gpu, child, monkeypatch):
    monkeypatch.setenv("CUPOOL_EXPANDABLE", "1")
    code = """
        import cupool
        pool = cupool.Device(0).pool
        buffer = pool.upload(b"kept")
        pool.pause()
        print(pool.stats().paused_bytes)
    """
    assert child(code) == "4\n"
