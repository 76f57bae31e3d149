"""Ordinary PyTorch programs, with the GPU several steps behind the host.

test_torch_behind.py runs this once on each allocator, and compares what the programs print. A sync
at each step would hide every race, so none has one, and a third stream keeps allocating meanwhile.

usage: behind.py ALLOCATOR FOLDER [RANK]   ALLOCATOR is "pytorch", "default" or "expandable"
"""

import hashlib
import json
import subprocess
import sys
import threading
import time
import traceback

import torch
from torch import distributed, nn

import cupool

MIB = 1 << 20
FLOATS = 32 * MIB
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def fall_behind():
    """Keeps the current stream busy for about a third of a second."""
    torch.cuda._sleep(600_000_000)


def full(value):
    return torch.full((FLOATS,), float(value), device="cuda")


def extremes(tensor):
    torch.cuda.synchronize()
    return [tensor.min().item(), tensor.max().item()]


def digest(tensors):
    torch.cuda.synchronize()
    joined = torch.cat([each.detach().flatten() for each in tensors])
    return hashlib.sha256(joined.cpu().numpy().tobytes()).hexdigest()


class Prefetcher:
    """Fills new tensors with nines on a stream that is never behind, and keeps them."""

    def __init__(self, stream=None):
        self.stream, self.kept = stream or torch.cuda.Stream(), []

    def fetch(self, count=4, idle=()):
        for _ in range(count):
            with torch.cuda.stream(self.stream):
                self.kept.append(full(9))
            for stream in (self.stream, *idle):
                stream.synchronize()


# ---- A tensor is read on another stream, and dropped with no record_stream ----


def read_on_another_stream(then):
    result, side = full(0), torch.cuda.Stream()
    with torch.cuda.stream(side):
        sevens = full(7)
    side.synchronize()
    fall_behind()
    result.copy_(sevens)
    del sevens
    kept = then(side)
    found = extremes(result)
    del kept
    return found


@program
def a_third_stream_allocates():
    return read_on_another_stream(lambda side: Prefetcher().fetch(6, [side]))


@program
def the_reader_allocates():
    return read_on_another_stream(lambda side: [(full(9), side.synchronize()) for _ in range(6)])


@program
def its_own_stream_outgrows_it():
    def outgrow(side):
        with torch.cuda.stream(side):
            larger = torch.empty(4 * FLOATS, device="cuda")
        Prefetcher().fetch(6, [side])
        return larger

    return read_on_another_stream(outgrow)


@program
def the_cache_is_emptied():
    return read_on_another_stream(lambda _: (torch.cuda.empty_cache(), Prefetcher().fetch()))


def new_region():
    if sys.argv[1] == "pytorch":
        return torch.cuda.MemPool()
    pool = cupool.Pool(cupool.Device(0), expandable=sys.argv[1] == "expandable")
    return cupool.torch.mem_pool(pool)


@program
def it_lies_in_a_region():
    region = new_region()
    with torch.cuda.use_mem_pool(region):
        return read_on_another_stream(lambda side: Prefetcher().fetch(6, [side]))


@program
def its_region_ends():
    result, side, region = full(0), torch.cuda.Stream(), new_region()
    with torch.cuda.stream(side), torch.cuda.use_mem_pool(region):
        sevens = full(7)
    side.synchronize()
    fall_behind()
    result.copy_(sevens)
    del sevens, region
    Prefetcher().fetch(6, [side])
    return extremes(result)


# ---- Graphs ----


def use_and_drop_a_graph(then):
    ones, stream = full(1), torch.cuda.Stream()

    def compute():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            output = ones * 3
        graph.replay()
        fall_behind()
        return output + 1

    result = compute()
    time.sleep(0.05)  # for the driver to report the graph's death
    then(stream)
    return extremes(result)


@program
def a_graph_is_dropped_and_the_cache_emptied():
    return use_and_drop_a_graph(lambda _: (torch.cuda.empty_cache(), Prefetcher().fetch()))


@program
def a_graph_is_dropped_and_another_stream_allocates():
    return use_and_drop_a_graph(lambda _: Prefetcher().fetch(6))


@program
def a_graph_is_dropped_and_its_own_stream_allocates():
    return use_and_drop_a_graph(lambda stream: Prefetcher(stream).fetch(6))


@program
def graphs_share_a_temporary_that_a_branch_records():
    side, source = torch.cuda.Stream(), torch.ones(16 * MIB, device="cuda")
    total, pool, graphs = torch.zeros_like(source), torch.cuda.graph_pool_handle(), []
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in range(40):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool):
            part = source * 2
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                total.add_(part)
            part.record_stream(side)
            torch.cuda.current_stream().wait_stream(side)
            del part
        graphs[-1].replay()
    return extremes(total), torch.cuda.memory_reserved() - before <= 2 * source.nbytes


@program
def a_capture_survives_another_threads_growth():
    given, graph, side = full(1), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):

        def grow():
            for stream in (side, torch.cuda.Stream()):
                with torch.cuda.stream(stream):
                    full(9)

        thread = threading.Thread(target=grow)
        thread.start()
        thread.join()
        given.add_(1)
    graph.replay()
    return extremes(given)


@program
def each_thread_uses_its_own_default_stream():
    sums = []

    def work():
        with torch.cuda.stream(torch.cuda.get_stream_from_external(2, 0)):
            sums.append((torch.ones(MIB, device="cuda") * 2).sum().item())

    work()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return sums


# ---- Training ----


def new_model(width):
    torch.manual_seed(0)
    layers = [each for _ in range(2) for each in (nn.Linear(width, width, bias=False), nn.Tanh())]
    return nn.Sequential(*layers).cuda()


def train(model, width, seed=1):
    """The GPU falls behind just before the optimizer reads the gradients."""
    optimizer, prefetcher = torch.optim.SGD(model.parameters(), 0.5), Prefetcher()
    torch.manual_seed(seed)
    for _ in range(3):
        model(torch.randn(16, width, device="cuda")).square().sum().backward()
        torch.cuda.current_stream().synchronize()
        fall_behind()
        optimizer.step()
        optimizer.zero_grad()
        prefetcher.fetch()
    return model


@program
def one_rank_of_fsdp2():
    from torch.distributed.fsdp import fully_shard

    store, gpu = f"file://{sys.argv[2]}/nccl", torch.device("cuda:0")
    distributed.init_process_group("nccl", store, rank=0, world_size=1, device_id=gpu)
    model = train(fully_shard(new_model(6144)), 6144)
    weights = digest(each.full_tensor() for each in model.parameters())
    distributed.destroy_process_group()
    return weights


def one_of_two_ranks(rank):
    distributed.init_process_group("gloo", f"file://{sys.argv[2]}/gloo", rank=rank, world_size=2)
    model = train(nn.parallel.DistributedDataParallel(new_model(4096)), 4096, seed=rank)
    print(digest(model.parameters()), flush=True)
    distributed.destroy_process_group()


@program
def two_ranks_of_ddp_over_gloo():
    commands = [[sys.executable, *sys.argv, str(rank)] for rank in range(2)]
    ranks = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
    weights = [each.communicate()[0].split()[-1] for each in ranks]
    assert weights[0] == weights[1] and not any(each.returncode for each in ranks)
    return weights[0]


@program
def stream_0_of_a_green_context():
    from torch.cuda.green_contexts import GreenContext

    result, green = full(0), GreenContext.create(num_sms=16, device_id=0)
    green.set_context()
    warm_up()
    sevens = full(7)
    fall_behind()
    result.copy_(sevens)
    del sevens
    torch.cuda.empty_cache()
    green.pop_context()
    return extremes(result)


def warm_up():
    """Loading a kernel may wait for the GPU, which would hide a race."""
    torch.cuda._sleep(1)
    extremes(full(0).copy_(full(1) * 3 + 1))


def main(allocator, _folder, rank=None):
    if allocator != "pytorch":
        cupool.torch.install(cupool.Pool(cupool.Device(0), expandable=allocator == "expandable"))
    warm_up()
    if rank:
        one_of_two_ranks(int(rank))
        return
    for each in PROGRAMS:
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            print(json.dumps({each.__name__: each()}), flush=True)
        except Exception:
            traceback.print_exc()


if __name__ == "__main__":
    main(*sys.argv[1:])
