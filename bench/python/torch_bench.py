"""Measures PyTorch programs on cupool and on PyTorch's three allocators, and prints a table.

Its arguments choose the work. With none it does all.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ALLOCATORS = {
    "PyTorch": {},
    "expandable_segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    "cupool": {},
    "cupool, not expandable": {"CUPOOL_EXPANDABLE": "0"},
    "cupool, checked": {"CUPOOL_CHECK": "1"},
}
# One short work is also run under this tool, to compare with a checked pool. The tool gives up if
# CUDA does not start within its launch timeout, and the imports can outlast the default.
SANITIZER = ["compute-sanitizer", "--launch-timeout=300", "--report-api-errors=no"]
SANITIZED_WORK = "train:32:384"
# Each work's label and how many times it runs. The allocators take turns, and the best time counts.
WORK = {
    "train:128:1024": ("GPT-2, 30 training steps of 128 to 1,024 tokens", 3),
    "train:32:384": ("the same, of 32 to 384", 1),
    "train:768:1024": ("the same, of 768 to 1,024", 1),
    "generate:100:500:300": ("GPT-2, generate from 100, 500 and 300 tokens", 2),
    "generate:900:40:650": ("the same, from 900, 40 and 650", 1),
    "one_graph": ("a training step in one graph, 10 times", 1),
    "six_graphs": ("six graphs that share a pool, twice", 1),
    "three_streams": ("100 steps on three streams", 1),
    "requests": ("128 requests, on a new stream each", 1),
    "small_tensors": ("a million small tensors", 3),
}


def start(allocator, *tool):
    command = [*tool, sys.executable, Path(__file__).with_name("torch_work.py"), allocator]
    plain = {"PYTORCH_CUDA_ALLOC_CONF": "", "CUPOOL_EXPANDABLE": "", "CUPOOL_CHECK": ""}
    environment = os.environ | plain | ALLOCATORS[allocator]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def measure(worker, name):
    print(name, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def print_rows(name, workers):
    label, rounds = WORK[name]
    turns = [[measure(worker, name) for worker in workers.values()] for _ in range(rounds)]
    expected = (turns[0][0] or {}).get("results")
    for allocator, runs in zip(workers, zip(*turns, strict=True), strict=True):
        if None in runs:
            print(f"| {label} | {allocator} | failed | | |", flush=True)
            continue
        seconds, most = min(each["seconds"] for each in runs), max(each["bytes"] for each in runs)
        same = "yes" if all(each["results"] == expected for each in runs) else "no"
        cells = label, allocator, f"{seconds:.3f}", most >> 20, same if expected else ""
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_sanitized(baseline):
    with tempfile.NamedTemporaryFile("r") as log:
        sanitized = start("cupool, checked", *SANITIZER, f"--log-file={log.name}")
        sanitized.stdout.readline()
        print_rows(SANITIZED_WORK, {"PyTorch": baseline, SANITIZER[0]: sanitized})
        sanitized.communicate()
        print("\n" + "".join(log.readlines()[:20]))


def main():
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        print("\nPyTorch was not measured, since it or Transformers is not installed")
        return
    workers = {allocator: start(allocator) for allocator in ALLOCATORS}
    for worker in workers.values():
        worker.stdout.readline()
    print("\n| work | allocator | seconds | device memory, MiB | PyTorch's results |")
    print("|---|---|--:|--:|---|")
    for name in sys.argv[1:] or WORK:
        print_rows(name, workers)
    if SANITIZED_WORK in (sys.argv[1:] or WORK) and shutil.which(SANITIZER[0]):
        print_sanitized(workers["PyTorch"])
    for worker in workers.values():
        worker.communicate()


if __name__ == "__main__":
    main()
