"""The work that torch_bench.py measures, on the allocator that its argument names.

It reads names of work from its input, and answers each with a line of JSON. Each runs in a process
of its own, which is forked so that the slow imports are done once.
"""

import json
import os
import sys
import time
import timeit
import traceback
import warnings

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
# Otherwise an import may start CUDA, which does not survive a fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import cupool

BATCH, STEPS = 8, 30


class Meter:
    """The most that the device has reported in use, beyond what starting CUDA took."""

    def __init__(self):
        self.free = self.least_free = torch.cuda.mem_get_info()[0]

    def sample(self):
        self.least_free = min(self.least_free, torch.cuda.mem_get_info()[0])
        return self.free - self.least_free


def gpt2():
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    config = GPT2Config(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    with torch.device("cuda"):
        return GPT2LMHeadModel(config)


def tokens_of(batch, length):
    return torch.randint(1000, (batch, length), device="cuda")


def step(model, optimizer, tokens):
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        logits = model(tokens, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())
    del logits
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def timed(function, inputs, meter):
    """Returns the seconds for all of the inputs, and the results."""
    torch.cuda.synchronize()
    start, results = time.perf_counter(), []
    for each in inputs:
        results.append(function(each))
        meter.sample()
    torch.cuda.synchronize()
    return time.perf_counter() - start, [each.double().sum().item() for each in results]


def train(meter, shortest, longest):
    model = gpt2()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    lengths = torch.randint(shortest, longest + 1, (STEPS,)).tolist()
    # This loads the kernels.
    step(model, optimizer, tokens_of(BATCH, 16))
    return timed(lambda length: step(model, optimizer, tokens_of(BATCH, length)), lengths, meter)


def generate(meter, *lengths):
    model = gpt2().eval()

    def answer(length, new=48):
        prompt = tokens_of(32, length)
        options = {"min_new_tokens": new, "max_new_tokens": new, "pad_token_id": 50256}
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)

    answer(16, 2)
    return timed(answer, lengths, meter)


def captured(function, pool=None):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    with torch.cuda.graph(graph, pool=pool):
        result = function()
    return lambda: graph.replay() or result.clone()


def one_graph(meter):
    model, tokens = gpt2(), tokens_of(BATCH, 512)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, capturable=True)
    replay = captured(lambda: step(model, optimizer, tokens))
    torch.cuda.empty_cache()
    return timed(lambda _: replay(), range(10), meter)


@torch.no_grad()
def six_graphs(meter):
    model, pool = gpt2().eval(), torch.cuda.graph_pool_handle()
    inputs = [tokens_of(batch, 256) for batch in (32, 16, 8, 4, 2, 1)]
    replays = [
        captured(lambda each=each: model(each, use_cache=False).logits.argmax(-1), pool)
        for each in inputs
    ]
    torch.cuda.empty_cache()
    return timed(lambda replay: replay(), replays * 2, meter)


def three_streams(meter):
    """Each step uploads 64 MiB, multiplies it, and downloads it."""
    up, compute, down = (torch.cuda.Stream() for _ in range(3))
    source, target = (torch.ones(4096, 4096).pin_memory() for _ in range(2))
    weights = torch.eye(4096, device="cuda")

    def one_step(_):
        with torch.cuda.stream(up):
            batch = source.to("cuda", non_blocking=True)
        compute.wait_stream(up)
        batch.record_stream(compute)
        with torch.cuda.stream(compute):
            result = batch @ weights
        down.wait_stream(compute)
        result.record_stream(down)
        with torch.cuda.stream(down):
            target.copy_(result, non_blocking=True)
        return target[0]

    timed(one_step, range(50), meter)
    return timed(one_step, range(100), meter)


@torch.no_grad()
def requests(meter):
    """Each request has a new stream. PyTorch hands out 32 in turn."""
    model = gpt2().eval()

    def answer(length):
        with torch.cuda.stream(torch.cuda.Stream()):
            return model(tokens_of(BATCH, length), use_cache=False).logits.argmax(-1).cpu()

    torch.cuda.synchronize()
    answer(16)
    return timed(answer, torch.randint(64, 513, (128,)).tolist(), meter)


def small_tensors(meter):
    """The seconds are for a million."""
    device = torch.device("cuda")
    best = min(timeit.repeat(lambda: torch.empty(256, device=device), number=20_000, repeat=10))
    return best * 50, []


def run(work, allocator):
    """The work is a function's name, and then any numbers that it takes."""
    name, *numbers = work.split(":")
    if allocator.startswith("cupool"):
        cupool.torch.install()
        assert torch.cuda.get_allocator_backend() == "cupool"
    meter = Meter()
    seconds, results = globals()[name](meter, *map(int, numbers))
    return {"seconds": seconds, "bytes": meter.sample(), "results": results}


def main():
    # The imports leave idle threads behind, which the forks do not need.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    print("ready", flush=True)
    for line in sys.stdin:
        if os.fork() == 0:
            try:
                print(json.dumps(run(line.strip(), sys.argv[1])), flush=True)
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.wait()[1]:
            print("null", flush=True)


if __name__ == "__main__":
    main()
