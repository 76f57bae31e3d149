"""What the plain hooks give, and each loss that the manual lists for them."""

import pytest
import torch

MIB = 1 << 20


def unsupported():
    return pytest.raises(RuntimeError, match="does not yet support")


def test_tensors_streams_and_a_graph_work(pool):
    ones = torch.ones(MIB, device="cuda")
    ones.record_stream(torch.cuda.Stream())
    assert pool.stats().live_bytes == 4 * MIB and ones.sum() == MIB
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ones + 1 + 1 + 1 + 1
    graph.replay()
    assert result.max() == 5 and pool.stats().graph_bytes <= 12 * MIB


def test_graphs_that_share_a_pool_run_but_share_no_memory(pool):
    given, shared = torch.ones(16 * MIB, device="cuda"), torch.cuda.graph_pool_handle()
    graphs = [torch.cuda.CUDAGraph() for _ in range(3)]
    for graph in graphs:
        with torch.cuda.graph(graph, pool=shared):
            given.copy_(given + 1)
    for graph in graphs:
        graph.replay()
    assert given.mean() == 4 and pool.stats().graph_bytes >= 3 * given.nbytes


def test_nccl_works_with_unregistered_tensors(one_rank):
    ones = torch.ones(MIB, device="cuda")
    torch.distributed.all_reduce(ones)
    assert ones.sum() == MIB


def test_the_memory_fraction_has_no_effect():
    torch.cuda.set_per_process_memory_fraction(0.0)
    assert torch.ones(16 * MIB, device="cuda").all()


def test_statistics_snapshots_and_mem_pools_raise():
    for lost in (torch.cuda.memory_allocated, torch.cuda.memory_snapshot, torch.cuda.MemPool):
        with unsupported():
            lost()


def test_cudnn_benchmark_raises():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True), unsupported():
        torch.nn.Conv2d(16, 64, 3).cuda()(torch.randn(8, 16, 64, 64, device="cuda"))


def test_device_map_raises(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=512, n_embd=128, n_layer=2, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    with unsupported():
        transformers.GPT2LMHeadModel.from_pretrained(tmp_path, device_map="cuda")


def test_reduce_overhead_raises():
    doubled = torch.compile(lambda value: value * 2, mode="reduce-overhead")
    with unsupported():
        for _ in range(3):
            doubled(torch.ones(8, device="cuda"))
