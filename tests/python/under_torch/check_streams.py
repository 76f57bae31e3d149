"""record_stream, graphs and pauses."""

import ctypes
import gc
import threading
import time

import pytest
import torch
from torch import nn

import cupool

MIB = 1 << 20


def ones(mib):
    return torch.ones(mib * MIB // 4, device="cuda")


def settles(condition):
    """The driver reports a graph's death, and the GPU an event, a moment later."""
    end = time.monotonic() + 20
    while not condition() and time.monotonic() < end:
        time.sleep(0.01)
    return condition()


def test_record_stream_delays_reuse_and_nothing_else(quarantines):
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    home, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    wait_for_flag = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2

    def hold(stream):
        arguments = map(ctypes.c_uint64, (stream.cuda_stream, flag.data_ptr(), 1, 0))
        assert wait_for_flag(*arguments) == 0

    with torch.cuda.stream(home):
        batch, spare = ones(4).add_(0), ones(4)
        del spare
    torch.cuda.synchronize()
    try:
        hold(home)
        batch.record_stream(consumer)
        with torch.cuda.stream(consumer):
            batch.add_(1)
        assert settles(consumer.record_event().query)
        hold(consumer)
        address = batch.data_ptr()
        del batch
        with torch.cuda.stream(home):
            assert torch.empty(MIB, device="cuda").data_ptr() != address
        stats = torch.cuda.memory_stats()
        held_back = stats["active_bytes.all.current"] - stats["allocated_bytes.all.current"]
        assert held_back > 4 * MIB if quarantines else held_back == 4 * MIB
    finally:
        flag[0] = 1


def test_record_stream_spares_another_threads_capture():
    side, graph, given = torch.cuda.Stream(), torch.cuda.CUDAGraph(), ones(1)
    held = [ones(1) * 2]

    def record():
        held.pop().record_stream(side)

    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = given * 2
        thread = threading.Thread(target=record)
        thread.start()
        thread.join()
    graph.replay()
    assert not held and result.mean().item() == 2


def chain(value, steps=20):
    for _ in range(steps):
        value = value + 1
    return value


def test_a_capture_reuses_its_temporaries_and_gives_them_back():
    given, graph = ones(64), torch.cuda.CUDAGraph()
    before = torch.cuda.memory_reserved()
    with torch.cuda.graph(graph):
        result = chain(given)
    assert torch.cuda.memory_reserved() - before <= 4 * 64 * MIB
    for value in (1, 5):
        others = [ones(64) for _ in range(3)]
        given.fill_(value)
        graph.replay()
        assert result[-1].item() == value + 20 and all(each.min() == 1 for each in others)
    del graph, result, others
    assert settles(
        lambda: torch.cuda.empty_cache() or torch.cuda.memory_reserved() <= before + 32 * MIB
    )


def test_graphs_that_share_a_pool_take_the_memory_of_one():
    given, shared, graphs = ones(64), torch.cuda.graph_pool_handle(), []
    before = torch.cuda.memory_reserved()
    for steps in range(3, 9):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=shared if steps % 2 else graphs[0][0].pool()):
            graphs.append((graph, chain(given, steps).max(), steps))
    assert torch.cuda.memory_reserved() - before <= 4 * 64 * MIB
    for graph, result, steps in graphs:
        graph.replay()
        assert result.item() == 1 + steps


def test_a_capture_that_forks_keeps_what_the_branch_reads():
    given, side, graph = ones(16), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda._sleep(1)
    with torch.cuda.graph(graph):
        shared = given + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1 << 24)
            branch = chain(shared)
        shared.record_stream(side)
        del shared
        trunk = chain(given + 100)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert branch.min() == branch.max() == 22 and trunk.max() == 121


def test_the_collector_may_run_during_and_after_a_capture():
    given, graph = ones(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = given
        for step in range(10):
            cycle = [result + 1]
            cycle.append(cycle)
            result = cycle[0] + 1
            if step % 3 == 0:
                gc.collect()
    del cycle
    gc.collect()
    others = [ones(4) for _ in range(20)]
    graph.replay()
    assert result.max() == 21 and all(each.max() == 1 for each in others)


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()


def test_graphed_callables_train_as_eager_ones_do(train):
    samples = [(torch.randn(64, 256, device="cuda", requires_grad=each),) for each in (False, True)]
    graphed = torch.cuda.make_graphed_callables((new_model(), new_model()), tuple(samples))
    expected = train(nn.Sequential(new_model(), new_model()))
    assert train(nn.Sequential(*graphed)) == pytest.approx(expected, rel=1e-4)


def test_a_model_and_its_graph_survive_a_pause_of_the_whole_pool(pool):
    if not pool.settings.expandable:
        pytest.skip("only an expandable pool pauses")
    model, given, graph = new_model(), torch.randn(64, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(given).cpu()
        with torch.cuda.graph(graph):
            result = model(given)
    pool.pause()
    try:
        assert torch.cuda.memory_reserved() == 0
        with pytest.raises(RuntimeError, match="is paused"):
            ones(1)
    finally:
        pool.resume()
    graph.replay()
    assert torch.allclose(result.cpu(), expected) and torch.equal(model(given).cpu(), expected)


def test_a_region_pauses_while_the_rest_runs(pool):
    weights = cupool.Pool(pool.device, expandable=True)
    with torch.cuda.use_mem_pool(cupool.torch.mem_pool(weights)):
        model, cache = new_model(), ones(256)
    given = torch.randn(64, 256, device="cuda")
    expected, reserved = model(given), torch.cuda.memory_reserved()
    weights.pause()
    assert torch.cuda.memory_reserved() <= reserved - 256 * MIB and chain(ones(1)).max() == 21
    weights.resume()
    assert torch.equal(model(given), expected) and cache.min() == 1
