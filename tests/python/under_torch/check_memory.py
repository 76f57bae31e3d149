"""Statistics, limits, snapshots, MemPools, and what is refused."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.cuda import _gpu_trace

import cupool

MIB = 1 << 20


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("api", [torch.cuda, torch.accelerator], ids=["cuda", "accelerator"])
def test_allocated_and_reserved_with_their_peaks(api, quarantines):
    api.reset_peak_memory_stats()
    api.reset_accumulated_memory_stats()
    before, reserved = api.memory_allocated(), api.memory_reserved()
    small, large = empty(1000), empty(256 * MIB)
    assert api.memory_allocated() - before == 1024 + 256 * MIB
    assert api.memory_reserved() >= api.memory_allocated()
    del large
    stats = api.memory_stats()
    assert api.memory_allocated() - before == 1024
    assert api.max_memory_allocated() - before == 1024 + 256 * MIB
    held_back = stats["active_bytes.all.peak"] - api.max_memory_allocated()
    assert held_back >= 0 if quarantines else held_back == 0
    assert stats["requested_bytes.small_pool.allocated"] == 1000
    assert stats["allocation.large_pool.freed"] == 1 and stats["allocation.all.allocated"] == 2
    assert stats["segment.all.current"] and stats["inactive_split_bytes.small_pool.current"]
    assert stats["reserved_bytes.large_pool.current"] >= 256 * MIB
    api.empty_cache()
    assert api.memory_reserved() <= reserved + 32 * MIB < api.max_memory_reserved()
    api.reset_peak_memory_stats()
    assert api.max_memory_allocated() == api.memory_allocated() == before + 1024
    assert api.max_memory_reserved() == api.memory_reserved()
    assert "Allocated memory" in torch.cuda.memory_summary() and small.numel()


def test_the_peak_is_exact_over_several_streams():
    torch.cuda.reset_peak_memory_stats()
    for _ in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            empty(32 * MIB)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() == 32 * MIB


def test_a_fraction_bounds_what_is_reserved():
    cap = 2 << 30
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
    try:
        for stream in [torch.cuda.Stream() for _ in range(6)]:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)
                empty(1100 * MIB).zero_()
        assert torch.cuda.max_memory_reserved() <= cap
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_fraction_limits_the_process():
    total, seen = torch.cuda.mem_get_info()[1], []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures))
    torch.cuda.reset_accumulated_memory_stats()
    try:
        for fraction in (0.005, 0.0):
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(fraction)
            assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction, abs=1e-6)
            empty(int(total * fraction / 2))
            with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
                empty(int(total * 0.006))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    empty(int(total * 0.006))
    assert torch.cuda.memory_stats()["num_ooms"] == len(seen) == 2
    for nbytes in (2 * total, 1 << 62):
        with pytest.raises(torch.OutOfMemoryError):
            empty(nbytes)


def test_the_profiler_sees_allocations():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = empty(4 * MIB)
    (event,) = (each for each in profile.key_averages() if each.key == "aten::empty")
    assert event.device_memory_usage == kept.numel()


def test_a_snapshot_has_blocks_with_their_lines_and_a_history(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100)
    try:
        kept = empty(32 * MIB)
        empty(1000)
        torch.cuda.memory._dump_snapshot(str(tmp_path / "snapshot"))
    finally:
        torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    for segment in snapshot["segments"]:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (block,) = (each for each in blocks if each["address"] == kept.data_ptr())
    assert block["state"] == "active_allocated" and block["frames"][0]["name"] == "empty"
    events = [(each["action"], each["size"]) for each in snapshot["device_traces"][0]]
    assert {("alloc", 32 * MIB), ("alloc", 1000), ("free_completed", 1000)} <= set(events)
    assert torch.cuda._memory_viz.trace_plot(snapshot) and torch.cuda._memory_viz.segsum(snapshot)


def test_raw_allocations():
    before = torch.cuda.memory_allocated()
    ptr = torch.cuda.caching_allocator_alloc(4096, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + 4096
    torch.cuda.caching_allocator_delete(ptr)
    assert torch.cuda.memory_allocated() == before and empty(0).data_ptr() == 0


def test_a_plain_mem_pool_keeps_its_memory_to_itself():
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        assert private.use_count() == 2
        address = empty(64 * MIB).data_ptr()
    torch.cuda.empty_cache()
    assert empty(64 * MIB).data_ptr() != address
    assert address in [segment["address"] for segment in private.snapshot()]
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    del private
    assert torch.cuda.memory_reserved() <= reserved - 64 * MIB


def test_a_region_takes_its_blocks_from_its_pool(pool):
    other = cupool.Pool(pool.device, limit=64 * MIB)
    for region, owner in ((cupool.torch.mem_pool(each), each) for each in (other, pool)):
        with torch.cuda.use_mem_pool(region):
            inside = empty(1000)
        assert cupool.block_info(inside.data_ptr()).pool_id == owner.id
    assert torch.cuda.memory_reserved() == sum(
        each.stats().reserved_bytes for each in (pool, other)
    )
    with (
        torch.cuda.use_mem_pool(cupool.torch.mem_pool(other)),
        pytest.raises(torch.OutOfMemoryError),
    ):
        empty(65 * MIB)


def test_each_thread_enters_and_leaves_a_region_by_itself(pool):
    other = cupool.Pool(pool.device)
    first, region = cupool.torch.mem_pool(other), cupool.torch.mem_pool(other)
    mine, theirs = torch.cuda.use_mem_pool(region), torch.cuda.use_mem_pool(region)
    with ThreadPoolExecutor(1) as thread:
        with mine:
            thread.submit(theirs.__enter__).result()
        tensors = empty(8), thread.submit(empty, 8).result()
        thread.submit(theirs.__exit__, None, None, None).result()
    assert [cupool.block_info(each.data_ptr()).pool_id for each in tensors] == [pool.id, other.id]
    assert len(first.snapshot()) == len(region.snapshot()) == 1


def test_a_regions_id_outlives_its_mem_pool(pool):
    other = cupool.Pool(pool.device)
    region = cupool.torch.mem_pool(other).id
    torch._C._cuda_beginAllocateCurrentThreadToPool(0, region)
    inside = empty(8)
    torch._C._cuda_endAllocateToPool(0, region)
    torch._C._cuda_releasePool(0, region)
    assert cupool.block_info(inside.data_ptr()).pool_id == other.id


def test_the_end_of_an_unused_mem_pool_leaves_the_cache():
    empty(256 * MIB)
    reserved = torch.cuda.memory_reserved()
    torch.cuda.MemPool()
    assert torch.cuda.memory_reserved() == reserved


def test_what_is_left_out_says_so(pool):
    for attempt in (
        lambda: torch.cuda.memory.caching_allocator_enable(False),
        lambda: torch.cuda.MemPool(use_on_oom=True),
        lambda: torch.cuda.MemPool(no_split=True),
    ):
        with pytest.raises(RuntimeError, match=r"cupool does not support .*; "):
            attempt()
    with pytest.warns(RuntimeWarning, match="cupool does not read"):
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")


def test_the_sanitizer_hears_of_allocations():
    """Tracing cannot be turned off again, so this comes last."""
    made, freed = [], []
    _gpu_trace.register_callback_for_memory_allocation(made.append)
    _gpu_trace.register_callback_for_memory_deallocation(freed.append)
    torch._C._activate_gpu_trace()
    assert [empty(8).data_ptr()] == made == freed
