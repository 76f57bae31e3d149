"""What a region takes and what it leaves, and MemPools that have another allocator."""

import contextlib
import ctypes

import pytest
import torch
from torch import nn
from torch.distributed import _symmetric_memory

import cupool

MIB = 1 << 20


@pytest.fixture
def other(pool):
    made = cupool.Pool(pool.device, expandable=True)
    torch._C._cuda_clearCublasWorkspaces()
    return made


@contextlib.contextmanager
def paused(pool):
    pool.pause()
    try:
        yield
    finally:
        pool.resume()


def by_mem_pool(pool):
    return torch.cuda.use_mem_pool(cupool.torch.mem_pool(pool))


either_way = pytest.mark.parametrize("enter", [cupool.torch.region, by_mem_pool])


@either_way
def test_cublas_works_while_the_region_that_warmed_it_up_is_paused(other, enter):
    with torch.no_grad(), enter(other):
        model = nn.Linear(1024, 1024, device="cuda")
        model(torch.ones(8, 1024, device="cuda"))
        model.weight @ model.weight
    assert other.stats().live_bytes == sum(each.nbytes for each in model.parameters())
    with paused(other):
        for dtype in (torch.float32, torch.bfloat16):
            wide = torch.ones(64, 65536, device="cuda", dtype=dtype)
            assert (wide @ wide.T == 65536).all()


@either_way
def test_the_generator_works_in_a_graph_while_the_region_of_the_first_is_paused(other, enter):
    inner, outer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    total = torch.zeros(1024, device="cuda")
    with enter(other):
        torch.zeros(1, dtype=torch.int64, device="cuda")
        with torch.cuda.graph(inner):
            total += 1
    with torch.cuda.graph(outer):
        total.copy_(torch.rand(1024, device="cuda"))
    with paused(other):
        outer.replay()
        assert 0.4 < total.mean() < 0.6


def test_a_graph_multiplies_while_the_region_of_an_earlier_one_is_paused(other):
    wide, region = torch.ones(64, 65536, device="cuda"), cupool.torch.mem_pool(other)
    wide @ wide.T
    inner, outer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(inner, pool=region.id):
        first = wide @ wide.T
    with torch.cuda.graph(outer):
        second = wide @ wide.T
    assert other.stats().live_bytes == first.nbytes
    with paused(other):
        outer.replay()
        assert (second == 65536).all()
    inner.replay()
    assert (first == 65536).all()


def test_cudnns_state_for_dropout_stays_outside(other):
    with torch.no_grad(), cupool.torch.region(other):
        nn.LSTM(8, 8, 2, dropout=0.5).cuda()(torch.ones(4, 2, 8, device="cuda"))
    assert other.stats().live_bytes == 0


def test_one_block_takes_a_whole_trainer_and_its_graph(pool, other, train):
    def new_model():
        torch.manual_seed(0)
        return nn.Sequential(*(nn.Linear(2048, 2048, device="cuda") for _ in range(4)))

    def step():
        optimizer.zero_grad()
        model(torch.ones(64, 2048, device="cuda")).square().mean().backward()
        optimizer.step()

    expected = train(new_model(), shape=(64, 2048))
    with cupool.torch.region(other):
        assert train(new_model(), shape=(64, 2048)) == expected
        model, graph = new_model(), torch.cuda.CUDAGraph()
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        with torch.cuda.graph(graph):
            step()
    state = [each for values in optimizer.state.values() for each in values.values()]
    tensors = [*model.parameters(), *(each.grad for each in model.parameters()), *state]
    assert {cupool.block_info(each.data_ptr()).pool_id for each in tensors} == {other.id}
    with paused(other):
        assert other.stats().reserved_bytes == 0
    graph.replay()
    assert state[0] == 2


def test_symmetric_memory_works():
    tensor = _symmetric_memory.empty(MIB, dtype=torch.float32, device="cuda:0").fill_(2)
    assert tensor.sum() == 2 * MIB


DRIVER = ctypes.CDLL("libcuda.so.1")


@ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_size_t)
def plain_alloc(nbytes):
    address = ctypes.c_uint64()
    DRIVER.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(nbytes))
    return address.value


@ctypes.CFUNCTYPE(None, ctypes.c_uint64)
def plain_free(address):
    DRIVER.cuMemFree_v2(ctypes.c_uint64(address))


def test_a_mem_pool_with_another_allocator_is_cached_recorded_and_registered(one_rank):
    """NCCL's own allocator needs a GPU with multicast, so a plain one stands in for it."""
    hooks = (ctypes.cast(each, ctypes.c_void_p).value for each in (plain_alloc, plain_free))
    allocator, side = torch._C._cuda_customAllocator(*hooks), torch.cuda.Stream()
    theirs = torch.cuda.MemPool(allocator)
    with torch.cuda.use_mem_pool(theirs):
        address = torch.ones(4 * MIB, device="cuda").data_ptr()
        tensor = torch.ones(4 * MIB, device="cuda")
    assert [address] == [tensor.data_ptr()] == [each["address"] for each in theirs.snapshot()]
    one_rank.register_mem_pool(theirs)
    torch.distributed.all_reduce(tensor)
    one_rank.deregister_mem_pool(theirs)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        copy = tensor.clone()
    tensor.record_stream(side)
    del tensor
    with torch.cuda.use_mem_pool(theirs):
        torch.zeros(4 * MIB, device="cuda")
    side.synchronize()
    assert copy.min() == 1
    del theirs
    assert address not in [each["address"] for each in torch.cuda.memory_snapshot()]


def test_registering_cupools_own_memory_with_nccl_is_refused(pool, one_rank):
    ours = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(ours):
        tensor = torch.ones(8, device="cuda")
    with pytest.raises(RuntimeError, match="cupool does not support registering"):
        one_rank.register_mem_pool(ours)
    assert tensor.sum() == 8
