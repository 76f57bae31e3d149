"""Measures tensors that cross to another process, on cupool and on PyTorch's allocators.

It prints a table. Each allocator has two processes of its own, which this program starts.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import time

ALLOCATORS = {
    "PyTorch": "",
    "expandable_segments": "expandable_segments:True",
    "cupool": "",
}
WORK = ("a 1 GiB bucket, again and again", "the 314 tensors of a 2 GiB model, the first time")
# A transformer's layer has these sizes of bfloat16 tensors, in elements, for a width of 1,792.
LAYER = [1792 * each for each in (1, 1, 3 * 1792, 3, 1792, 1, 1, 1, 4 * 1792, 4, 4 * 1792, 1)]
MODEL = [32000 * 1792, 2048 * 1792, *LAYER * 26]


def start(allocator):
    import torch

    if allocator == "cupool":
        importlib.import_module("cupool.torch").install()
    torch.ones(1, dtype=torch.bfloat16, device="cuda")[-1].item()
    return torch


def receive(allocator, inbox, outbox):
    """Answers each list of tensors with the time of its first read, once it has dropped them."""
    start(allocator)
    while True:
        try:
            tensors = inbox.get()
            right, read_at = tensors[-1][-1].item() == 1, time.monotonic()
            del tensors
        except RuntimeError:
            right, read_at = False, 0
        outbox.put(read_at if right else None)


def send(allocator):
    torch = start(allocator)
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    context.Process(target=receive, args=(allocator, inbox, outbox), daemon=True).start()

    def milliseconds(sizes, rounds):
        tensors = [torch.ones(each, dtype=torch.bfloat16, device="cuda") for each in sizes]
        times = []
        for _ in range(rounds):
            torch.cuda.synchronize()
            began = time.monotonic()
            inbox.put(tensors)
            if not (read_at := outbox.get(timeout=120)):
                return "refused"
            times.append(1000 * (read_at - began))
        return f"{statistics.median(times):.2f}"

    milliseconds([1], 1)
    bucket = milliseconds([1 << 29], 21)
    torch.cuda.empty_cache()
    print(bucket, milliseconds(MODEL, 1))


def main():
    if not importlib.util.find_spec("torch"):
        print("\nSharing was not measured, since PyTorch is not installed")
        return
    columns = []
    for allocator, settings in ALLOCATORS.items():
        environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": settings}
        command = [sys.executable, __file__, allocator]
        result = subprocess.run(command, env=environment, stdout=-1, text=True, check=False)
        columns.append(result.stdout.split() or ["failed"] * len(WORK))
    print("\n| from put to the receiver's first read, ms |", " | ".join(ALLOCATORS), "|")
    print("|---|--:|--:|--:|")
    for row in zip(WORK, *columns, strict=True):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    send(sys.argv[1]) if sys.argv[1:] else main()
